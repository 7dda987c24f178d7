package relay_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestSourcesThatAreTooManyTakeTurnsAndLeaveOneForARoute(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const sources = 24
		l.Kafka(kfake.SeedTopics(1, "orders"))
		config := partiesOf("a", "b") + "routes: [{to: orders, kafka: {topic: orders}}, {to: b, mailbox: {}}]\nkafka: {brokers: ['127.0.0.1:9092']}\nsources:\n"
		for i := range sources {
			config += fmt.Sprintf("- {name: s%d, kafka: {topic: orders}, from: s%[1]d, to: b}\n", i)
		}
		n := startRationed(t, l, 512, config)
		time.Sleep(10 * time.Second)
		n.call("a", http.MethodPost, "/v1/to/orders", "order")
		time.Sleep(3 * time.Minute)
		pulled := n.call("b", http.MethodPost, "/v1/mailboxes/b/pull?max=100", "")
		for i := range sources {
			if count := strings.Count(pulled, fmt.Sprintf(`"from":"s%d"`, i)); count != 1 {
				t.Errorf("source %d has brought the record %d times", i, count)
			}
		}
	})
}

func TestKafkaPeersThatAreTooManyTakeTurns(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const absent = "0123456789ABCDEFGHIJ"
		l.Kafka(kfake.SeedTopics(1, "there", "back"), kfake.SeedTopics(1, strings.Split(absent, "")...))
		const brokers = "kafka: {brokers: ['127.0.0.1:9092']}\n"
		config := "node: hub\n" + brokers + partiesOf("a") + "routes: [{to: b, peer: edge}]\npeers:\n"
		for _, name := range absent {
			config += fmt.Sprintf("  p%c: {kafka: {send: to%[1]c, receive: '%[1]c'}}\n", name)
		}
		hub := startRationed(t, l, 512, config+"  edge: {kafka: {send: there, receive: back}}\n")
		edge := startRationed(t, l, 4096, "node: edge\n"+brokers+partiesOf("b")+
			"routes: [{to: b, mailbox: {}}]\npeers: {hub: {kafka: {send: back, receive: there}, may_send_as: [a], may_send_to: [b]}}\n")
		var want []string
		for i := range 20 {
			want = append(want, fmt.Sprint("m", i))
			hub.call("a", http.MethodPost, "/v1/to/b?group=g&id="+want[i], "order")
			time.Sleep(3 * time.Second)
		}
		time.Sleep(2 * time.Minute)
		pulled := edge.call("b", http.MethodPost, "/v1/mailboxes/b/pull?max=100", "")
		if got := regexp.MustCompile(`\bm\d+\b`).FindAllString(pulled, -1); !slices.Equal(got, want) {
			t.Errorf("the edge has got %q", got)
		}
	})
}
