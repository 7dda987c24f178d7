package relay_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

func produce(t *testing.T, l *lab.Lab, records ...*kgo.Record) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableClientMetrics())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func TestKeylessRecordsOfAPartitionReachAWebhookInOrderWithoutAGroup(t *testing.T) {
	const (
		source  = "kafka: {brokers: '127.0.0.1:9092'}\nsources: [{kafka: {topic: events}, from: erp, to: shop}]\n"
		webhook = "routes: [{to: shop, webhook: {url: 'http://shop/in', proxy: none}}]\n"
		rights  = "may_send_as: [erp], may_send_to: [shop]"
	)
	for name, configs := range map[string]map[string]string{
		"directly": {"hub": source + webhook + "parties: {erp: {}}"},
		"through a peer": {
			"edge": source + "routes: [{to: shop, peer: hub}]\npeers: {hub: {url: 'http://hub', token: edge-0123456789abcdef}}",
			"hub":  webhook + "peers: {edge: {token: edge-0123456789abcdef, " + rights + "}}",
		},
		"through a peer over Kafka": {
			"edge": source + "routes: [{to: shop, peer: hub}]\npeers: {hub: {kafka: {send: up, receive: down}}}",
			"hub":  webhook + "kafka: {brokers: '127.0.0.1:9092'}\npeers: {edge: {kafka: {send: down, receive: up}, " + rights + "}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				l.Kafka(kfake.SeedTopics(1, "events"))
				var mu sync.Mutex
				var got, want []string
				failed := false
				l.Serve("shop", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					body, _ := io.ReadAll(r.Body)
					time.Sleep(time.Duration(body[1]%3) * time.Millisecond)
					mu.Lock()
					defer mu.Unlock()
					if headers := fmt.Sprint(r.Header); strings.Contains(headers, "Group") || strings.Contains(headers, "events/0") {
						t.Errorf("the webhook was shown %s", headers)
					}
					if string(body) == "07" && !failed {
						failed = true
						w.WriteHeader(http.StatusInternalServerError)
						return
					}
					got = append(got, string(body))
				}))
				var records []*kgo.Record
				for i := range 40 {
					want = append(want, fmt.Sprintf("%02d", i))
					records = append(records, &kgo.Record{Topic: "events", Value: []byte(want[i])})
				}
				produce(t, l, records...)
				for node, config := range configs {
					l.Start(node, config)
				}
				l.Await("every record", func() bool {
					mu.Lock()
					defer mu.Unlock()
					return len(got) == len(want)
				})
				if !slices.Equal(got, want) {
					t.Errorf("the webhook got %v", got)
				}
			})
		})
	}
}

func TestSourceGoesOnBesideADeadRecipientAndShowsWhatItHasLeft(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		if err := l.Kafka().CreateTopic("events", 1, map[string]string{"retention.ms": "3600000"}); err != nil {
			t.Fatal(err)
		}
		n := l.Start("hub", `
kafka: {brokers: '127.0.0.1:9092'}
sources: [{kafka: {topic: events}, from: erp, to: {header: to}, may_send_to: [dead, live]}]
parties:
  erp: {quota: 100KiB}
  dead: {token: dead-0123456789abcdef}
  live: {token: live-0123456789abcdef}
`)
		record := func(to string) *kgo.Record {
			return &kgo.Record{Topic: "events", Value: make([]byte, 10<<10), Headers: []kgo.RecordHeader{{Key: "to", Value: []byte(to)}}}
		}
		for range 20 {
			produce(t, l, record("dead"))
		}
		time.Sleep(10 * time.Minute)
		produce(t, l, record("live"))
		n.As("live").Collect(1)

		metric := func(name string) (value float64) {
			_, line, _ := strings.Cut(string(n.As("admin").Call(http.MethodGet, "/metrics", "")), "\n"+name+" ")
			if _, err := fmt.Sscan(line, &value); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			return value
		}
		age, left := metric("relay_deferred_oldest_age_seconds"), metric("relay_deferred_time_left_seconds")
		if records := metric("relay_deferred_records"); records != 12 || age < 600 || left < 2900 || left > 3000 {
			t.Errorf("%v records are deferred, %v s old and with %v s left", records, age, left)
		}
		n.As("admin").Call(http.MethodPost, "/v1/admin/links/source/events/pause", "")
		n.Restart()
		l.Await("the paused source to show what it has left", func() bool {
			return slices.ContainsFunc(lab.Get[engine.Page[engine.LinkStatus]](n.As("admin"), "/v1/admin/links").Items, func(s engine.LinkStatus) bool {
				return len(s.Deferred) == 1 && s.Deferred[0].To == "dead" && s.Deferred[0].Records == 12
			})
		})
		n.As("admin").Call(http.MethodPost, "/v1/admin/links/source/events/resume", "")
		if got := len(n.As("dead").Collect(20)); got != 20 || metric("relay_deferred_records") != 0 {
			t.Errorf("the recipient got %d records, and %v are deferred", got, metric("relay_deferred_records"))
		}
	})
}

func TestRecordForAnotherRecipientIsNoRepeatOfADeadLetter(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "events"))
		n := l.Start("hub", twoParties+"kafka: {brokers: '127.0.0.1:9092'}\n"+
			"sources: [{kafka: {topic: events}, from: a, to: {header: to}, id: {header: id}, may_send_to: [b]}]")
		record := func(to string) *kgo.Record {
			return &kgo.Record{Topic: "events", Value: []byte("order"), Headers: []kgo.RecordHeader{{Key: "to", Value: []byte(to)}, {Key: "id", Value: []byte("1")}}}
		}
		produce(t, l, record("typo"), record("b"), record("typo"), record("b"))
		time.Sleep(time.Minute)
		var recipients []string
		for _, dead := range n.DeadLetters() {
			recipients = append(recipients, dead.To)
		}
		slices.Sort(recipients)
		if !slices.Equal(recipients, []string{"b", "typo"}) {
			t.Errorf("there are dead letters for %v, want one for each recipient", recipients)
		}
	})
}
