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
