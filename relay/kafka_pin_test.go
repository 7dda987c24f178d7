package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestRoutesToOneTopicMustAgreeOnItsPin(t *testing.T) {
	const pinned = "kafka: {brokers: ['127.0.0.1:9092']}\nroutes:\n- {to: a, kafka: {topic: shared, pin_partitions: 8}}\n"
	for rest, refused := range map[string]bool{
		"- {to: b, kafka: {topic: shared}}":                    true,
		"- {to: b, kafka: {topic: shared, pin_partitions: 4}}": true,
		"- {to: shared, kafka: {}}":                            true,
		"- {to: '*', kafka: {}}":                               true,
		"- {to: b, kafka: {topic: shared, pin_partitions: 8}}": false,
		"- {to: b, kafka: {topic: other}}":                     false,
		// In these no recipient leads the last route to the topic.
		"- {to: shared, mailbox: {}}\n- {to: '*', kafka: {}}": false,
		"- {to: '*', kafka: {}}\n" + partiesOf("erp"):         false,
	} {
		_, err := loadKafkaConfig(t, pinned+rest)
		if refused != (err != nil) || refused && !strings.Contains(err.Error(), "pin_partitions") {
			t.Errorf("%s: %v", rest, err)
		}
	}
}

// Otherwise its groups would move whenever it next connects, long after the readers were let catch up.
func TestSubscriptionTakesItsTopicsNewPinWithTheReload(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "shared"))
		hub := l.Start("hub", partiesOf("erp")+`kafka: {brokers: ["127.0.0.1:9092"]}
subscriptions: {topics: [shared]}
routes: [{to: a, kafka: {topic: shared}}, {to: erp, mailbox: {}}]`)
		erp := hub.As("erp")
		erp.Call(http.MethodPut, "/v1/subscriptions/s", `{"recipient":"erp","consumer":{"kafka":{"topic":"shared"}}}`)
		client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		admin := kadm.NewClient(client)
		copyTwo := func(round string) {
			for i := range 2 {
				erp.Send("erp", fmt.Sprint(round, i), "hello")
			}
			l.Await("the copies", func() bool { return lab.Get[struct{ Backlog int }](erp, "/v1/subscriptions/s").Backlog == 0 })
		}
		copyTwo("before")
		if _, err := admin.UpdatePartitions(t.Context(), 2, "shared"); err != nil {
			t.Fatal(err)
		}
		hub.Config.Routes = []relay.Route{{To: "a", Kafka: &relay.KafkaLink{Topic: "shared", PinPartitions: 2}}, hub.Config.Routes[1]}
		waysToChange["reload"](t, hub)
		copyTwo("after")
		ends, err := admin.ListEndOffsets(t.Context(), "shared")
		if err != nil || ends["shared"][1].Offset <= 0 {
			t.Errorf("the new partition is unused: %v, %v", ends, err)
		}
	})
}

func TestTopicGetsTheSameSizeWhicheverLinkCreatesIt(t *testing.T) {
	for _, first := range []string{"small", "unsized", "erp"} {
		t.Run(first, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				l.Kafka()
				erp := l.Start("hub", partiesOf("erp")+sharedKafka+`subscriptions: {topics: [shared]}
routes:
- {to: large, kafka: {topic: shared, partitions: 5}}
- {to: small, kafka: {topic: shared, partitions: 2}}
- {to: unsized, kafka: {topic: shared}}
- {to: erp, mailbox: {}}`).As("erp")
				erp.Call(http.MethodPut, "/v1/subscriptions/s", `{"recipient":"erp","consumer":{"kafka":{"topic":"shared"}}}`)
				erp.Send(first, "m", "hello")
				client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial))
				if err != nil {
					t.Fatal(err)
				}
				defer client.Close()
				var partitions int
				l.Await("the topic", func() bool {
					topics, _ := kadm.NewClient(client).ListTopics(t.Context())
					partitions = len(topics["shared"].Partitions)
					return partitions > 0
				})
				if partitions != 5 {
					t.Errorf("it has %d partitions", partitions)
				}
			})
		})
	}
}
