package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestLaterPartyGetsNoRecordThatASourceHadLeftInKafka(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		l.Kafka(kfake.SeedTopics(1, "events"))
		forAcme := func(value string) *kgo.Record {
			return &kgo.Record{Topic: "events", Key: []byte(value), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "to", Value: []byte("acme")}}}
		}
		const earlier = 30
		for i := range earlier {
			produce(t, l, forAcme(fmt.Sprint("earlier ", i)))
		}
		hub := l.Start("hub", partiesOf("acme")+`  erp: {quota: 4KiB}
kafka: {brokers: '127.0.0.1:9092'}
sources: [{kafka: {topic: events}, from: erp, to: {header: to}, may_send_to: ['*']}]`)
		l.Await("records to be deferred", func() bool {
			return strings.Contains(string(hub.As("admin").Call(http.MethodGet, "/v1/admin/links", "")), `"deferred"`)
		})
		time.Sleep(time.Second)
		passOn(hub, "acme")
		produce(t, l, forAcme("own"))

		erp := hub.Config.Parties["erp"]
		erp.Quota = nil
		hub.Config.Parties["erp"] = erp
		hub.Restart()
		if got, dead := hub.As("acme").Collect(1), hub.DeadLetters(); len(got) != 1 || string(got[0].Body) != "own" || len(dead) != earlier {
			t.Errorf("the later party got %d records, and %d are dead letters", len(got), len(dead))
		}
	})
}
