package relay_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestKafkaLinksTakeTurnsWhenDescriptorsAreShort(t *testing.T) {
	const links, rounds = 12, 2
	for name, c := range map[string]struct {
		limit      uint64
		subscribed bool
	}{"subscriptions": {512, true}, "subscriptions at the lowest limit": {256, true}, "routes": {256, false}} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				var topics []string
				routes, recipients := "routes:\n- {to: erp, mailbox: {}}\n", []string{"erp"}
				for i := range links {
					topics = append(topics, fmt.Sprint("t", i))
					if !c.subscribed {
						routes += fmt.Sprintf("- {to: t%d, kafka: {}}\n", i)
						recipients = topics
					}
				}
				l.Kafka(kfake.SeedTopics(1, topics...))
				n := startRationed(t, l, c.limit, sharedKafka+"subscriptions: {topics: ['t*']}\n"+routes)
				for i := 0; c.subscribed && i < links; i++ {
					body := fmt.Sprintf(`{"recipient":"erp","consumer":{"kafka":{"topic":%q}}}`, topics[i])
					if status := n.ask(partnerAddress, "PUT /v1/subscriptions/"+topics[i], body); status != http.StatusCreated {
						t.Fatalf("subscribing got %d", status)
					}
				}
				client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial))
				if err != nil {
					t.Fatal(err)
				}
				defer client.Close()
				for round := range int64(rounds) {
					for _, to := range recipients {
						if _, err := n.Send(t.Context(), hop.Envelope{From: "a", To: to}, strings.NewReader("x")); err != nil {
							t.Fatal(err)
						}
					}
					// This is far less than a link keeps its connections when it is idle.
					time.Sleep(time.Minute)
					ends, err := kadm.NewClient(client).ListCommittedOffsets(t.Context(), topics...)
					for _, topic := range topics {
						// Each record is followed by its transaction's marker.
						if end := ends[topic][0].Offset; err != nil || end != 2*(round+1) {
							t.Fatalf("in round %d, topic %s ends at %d: %v", round, topic, end, err)
						}
					}
				}
			})
		})
	}
}

func TestBusyKafkaLinkGivesUpItsTurnAndRepeatsNothing(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		// Creating the state topic would take one more connection, for which the lowest limit makes a link start over.
		broker := l.Kafka(kfake.SeedTopics(1, "busy", "quiet", "relay-state"))
		// Each transaction takes so long that the next message is there before it ends.
		broker.ControlKey(kmsg.EndTxn.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			broker.SleepControl(func() { time.Sleep(300 * time.Millisecond) })
			return nil, nil, false
		})
		n := startRationed(t, l, 256, sharedKafka+"routes: [{to: busy, kafka: {}}, {to: quiet, kafka: {}}]")
		send := func(to string, number int) {
			if _, err := n.Send(t.Context(), hop.Envelope{From: "a", To: to, Group: "g"}, strings.NewReader(fmt.Sprint(number))); err != nil {
				t.Fatal(err)
			}
		}
		expect := func(topic string, count int, patience time.Duration) {
			client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			var records []*kgo.Record
			for ctx.Err() == nil {
				records = append(records, client.PollFetches(ctx).Records()...)
			}
			for i, r := range records {
				if string(r.Value) != fmt.Sprint(i) {
					t.Fatalf("record %d of %s is %s", i, topic, r.Value)
				}
			}
			if len(records) != count {
				t.Fatalf("%s has %d records, want %d", topic, len(records), count)
			}
		}
		const count = 100
		for i := range count {
			send("busy", i)
			if i == 10 {
				send("quiet", 0)
			}
			time.Sleep(100 * time.Millisecond)
		}
		expect("quiet", 1, 100*time.Millisecond)
		expect("busy", count, 10*time.Second)
	})
}
