package relay_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func awaitDeferred(l *lab.Lab, n *lab.Node) {
	l.Await("records to be deferred", func() bool {
		return strings.Contains(string(n.As("admin").Call(http.MethodGet, "/v1/admin/links", "")), `"deferred"`)
	})
}

func TestSourceStaysUntilItsDeferredRecordsAreRead(t *testing.T) {
	for name, change := range map[string]func(*relay.Config){
		"removed":       func(c *relay.Config) { c.Sources = nil },
		"renamed":       func(c *relay.Config) { c.Sources[0].Name = "another" },
		"another topic": func(c *relay.Config) { c.Sources[0].Kafka.Topic = "another" },
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				l.Kafka(kfake.SeedTopics(1, "events"))
				const count = 30
				for i := range count {
					produce(t, l, &kgo.Record{Topic: "events", Value: fmt.Append(nil, i)})
				}
				hub := l.Start("hub", partiesOf("acme")+"  erp: {quota: 4KiB}\n"+withKafka+
					"sources: [{name: in, kafka: {topic: events}, from: erp, to: {header: to, name: acme}, may_send_to: ['*']}]")
				awaitDeferred(l, hub)
				kept, changed := hub.Config, hub.Config
				changed.Sources = slices.Clone(kept.Sources)
				change(&changed)
				expectRefusal := func(err error) {
					t.Helper()
					if err == nil || !strings.Contains(err.Error(), `source "in" has deferred records in topic "events"`) {
						t.Fatalf("got %v, want a refusal", err)
					}
				}

				_, err := hub.Reconfigure(t.Context(), changed)
				expectRefusal(err)
				hub.Stop()
				hub.Config = changed
				expectRefusal(hub.TryStart())

				hub.Config = kept
				hub.Restart()
				hub.As("acme").Collect(count)
				if _, err := hub.Reconfigure(t.Context(), changed); err != nil {
					t.Fatal(err)
				}
			})
		})
	}
}
