package relay_test

import (
	"fmt"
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
