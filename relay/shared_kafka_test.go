package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

const sharedKafka = "kafka: {brokers: ['127.0.0.1:9092']}\n"

// expectRunToPassAtOnce queues a run of messages for "bad" that are to fail, with one for "good" behind it.
// Each time that a link takes a batch back costs all who wait two syncs, and often a new producer.
func expectRunToPassAtOnce(t *testing.T, hub *lab.Node, line string, meanwhile func()) {
	const run, mostSyncs = 300, 100
	admin := hub.As("admin")
	admin.Call(http.MethodPost, "/v1/admin/links/kafka/all/pause", "")
	hub.As("a").Call(http.MethodPost, "/v1/batch", strings.Repeat(line+"\n", run), "Content-Type", "application/x-ndjson")
	hub.As("b").Send("good", "good", "")
	meanwhile()
	syncs := func() (count int) {
		_, rest, _ := strings.Cut(string(admin.Call(http.MethodGet, "/metrics", "")), "relay_journal_sync_duration_seconds_count ")
		if _, err := fmt.Sscan(rest, &count); err != nil {
			t.Fatal(err)
		}
		return count
	}
	before, began := syncs(), time.Now()
	admin.Call(http.MethodPost, "/v1/admin/links/kafka/all/resume", "")
	hub.As("b").Await("good", hop.Delivered)
	if used := syncs() - before; used > mostSyncs {
		t.Errorf("the good message waited for %d syncs and %s", used, time.Since(began))
	}
	if dead := lab.Get[struct {
		Count int `json:"dead_letters"`
	}](admin, "/v1/admin/summary").Count; dead != run {
		t.Errorf("there are %d dead letters", dead)
	}
}

func TestRunOfMessagesThatKafkaCannotTakeDelaysNoOtherRecipient(t *testing.T) {
	const route, plain = `routes: [{name: all, to: "*", kafka: {}%s}]`, `{"to":"bad","body_base64":""}`
	start := func(t *testing.T, l *lab.Lab, more string) (*lab.Kafka, *lab.Node, func(setting, value string)) {
		broker := l.Kafka(kfake.SeedTopics(1, "bad", "good"))
		hub := l.Start("hub", partiesOf("a", "b")+sharedKafka+fmt.Sprintf(route, more))
		return broker, hub, func(setting, value string) {
			client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial))
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			if _, err := kadm.NewClient(client).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: setting, Value: &value}}, "bad"); err != nil {
				t.Fatal(err)
			}
		}
	}
	t.Run("no key for a compacted topic", func(t *testing.T) {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			broker, hub, set := start(t, l, "")
			set("cleanup.policy", "compact")
			broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "bad", Err: kerr.InvalidRecord, Count: -1})
			expectRunToPassAtOnce(t, hub, plain, func() {})
		})
	})
	t.Run("too large for the topic", func(t *testing.T) {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			_, hub, set := start(t, l, "")
			expectRunToPassAtOnce(t, hub, `{"to":"bad","body_base64":"`+strings.Repeat("eHh4", 700)+`"}`, func() { set("max.message.bytes", "2000") })
		})
	})
	t.Run("not gzip", func(t *testing.T) {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			_, hub, _ := start(t, l, ", convert: {gunzip: true}")
			expectRunToPassAtOnce(t, hub, `{"to":"bad","content_encoding":"gzip","body_base64":"eHh4"}`, func() {})
		})
	})
}
