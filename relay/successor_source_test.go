package relay_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestLaterPartyGetsNoRecordThatASourceHadLeftInKafka(t *testing.T) {
	for clock, ahead := range map[string]time.Duration{"right clock": 0, "clock ahead": 30 * time.Minute} {
		t.Run(clock, func(t *testing.T) {
			inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
				passOnWithDeferredRecords(t, l, passOn, ahead)
			})
		})
	}
}

func passOnWithDeferredRecords(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string), ahead time.Duration) {
	l.Kafka(kfake.SeedTopics(1, "events"))
	forAcme := func(value string) *kgo.Record {
		return &kgo.Record{
			Topic: "events", Key: []byte(value), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "to", Value: []byte("acme")}},
			Timestamp: time.Now().Add(ahead),
		}
	}
	const earlier = 30
	for i := range earlier {
		produce(t, l, forAcme(fmt.Sprint("earlier ", i)))
	}
	hub := l.Start("hub", partiesOf("acme")+`  erp: {quota: 4KiB}
kafka: {brokers: '127.0.0.1:9092'}
sources: [{kafka: {topic: events}, from: erp, to: {header: to}, may_send_to: ['*']}]`)
	awaitDeferred(l, hub)
	time.Sleep(time.Second)
	passOn(hub, "acme")
	produce(t, l, forAcme("own"))
	// It joins the earlier party's records, if any still wait.
	time.Sleep(time.Second)

	erp := hub.Config.Parties["erp"]
	erp.Quota = nil
	hub.Config.Parties["erp"] = erp
	hub.Restart()
	if got, dead := hub.As("acme").Collect(1), hub.DeadLetters(); len(got) != 1 || string(got[0].Body) != "own" || len(dead) != earlier {
		t.Errorf("the later party got %d records, and %d are dead letters", len(got), len(dead))
	}
}

func TestLaterPartyGetsNoUnreadRecordThatIsDatedAhead(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		l.Kafka(kfake.SeedTopics(1, "events"))
		write := func(to, value string) {
			produce(t, l, &kgo.Record{
				Topic: "events", Key: []byte(value), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "to", Value: []byte(to)}},
				Timestamp: time.Now().Add(30 * time.Minute),
			})
		}
		hub := l.Start("hub", partiesOf("acme", "globex", "initech")+withKafka+`
sources: [{kafka: {topic: events}, from: erp, to: {header: to}, may_send_to: ['*']}]`)
		hub.As("admin").Call(http.MethodPost, "/v1/admin/links/source/events/pause", "")
		write("acme", "earlier acme")
		write("initech", "own")
		passOn(hub, "acme")
		write("acme", "own")
		write("globex", "earlier globex")
		passOn(hub, "globex")
		write("globex", "own")

		// By now no timestamp is ahead any more.
		time.Sleep(time.Hour)
		hub.Restart()
		hub.As("admin").Call(http.MethodPost, "/v1/admin/links/source/events/resume", "")
		for _, name := range []string{"acme", "globex", "initech"} {
			if got := hub.As(name).Collect(1); len(got) != 1 || string(got[0].Body) != "own" {
				t.Errorf("%s got %d records, of which the first is %q", name, len(got), got[0].Body)
			}
		}
		if dead := hub.DeadLetters(); len(dead) != 2 {
			t.Errorf("%d records are dead letters", len(dead))
		}
	})
}

func TestNewSourceBelievesAFastClockLongAfterANamePassedOn(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "events"))
		hub := l.Start("hub", partiesOf("acme")+withKafka+"\nsources: [{kafka: {topic: events}, from: erp, to: acme}]")
		sources := hub.Config.Sources
		hub.Config.Sources = nil
		setGeneration(hub, "acme", 1)
		hub.Restart()
		time.Sleep(time.Hour)
		produce(t, l, &kgo.Record{Topic: "events", Value: []byte("own"), Timestamp: time.Now().Add(5 * time.Second)})
		hub.Config.Sources = sources
		hub.Restart()
		if got := hub.As("acme").Collect(1); len(got) != 1 {
			t.Errorf("acme got %v; the dead letters are %v", idsOf(got), hub.DeadLetters())
		}
	})
}
