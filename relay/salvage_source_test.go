package relay_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

const withKafka = "kafka: {brokers: '127.0.0.1:9092'}\n"

// produceApart writes records so that the source stores each in a write of its own.
func produceApart(t *testing.T, l *lab.Lab, values ...string) {
	t.Helper()
	for _, value := range values {
		produce(t, l, &kgo.Record{Topic: "events", Key: fmt.Append(nil, len(value)), Value: []byte(value)})
		time.Sleep(2 * time.Second)
	}
}

// expectLetters checks all that a mailbox gives, in any order, by the payloads without their padding.
func expectLetters(t *testing.T, reader lab.Party, want ...string) {
	t.Helper()
	var got []string
	for _, letter := range reader.Collect(0) {
		got = append(got, strings.TrimSpace(string(letter.Body)))
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the mailbox gave %q, want %q", got, want)
	}
}

func resumeSalvaged(n *lab.Node, links ...string) {
	for _, link := range links {
		n.As("admin").Call(http.MethodPost, "/v1/admin/links/"+link+"/resume", "")
	}
}

func TestSourceReadsAgainWhatASalvageHasLost(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "events"))
		n := l.Start("edge", twoParties+withKafka+"defaults: {duplicate_window: 45s}\nroutes: [{to: b, mailbox: {}}]\n"+
			"sources: [{kafka: {topic: events}, from: a, to: b}]")
		produceApart(t, l, "its id is forgotten")
		n.As("b").Collect(1) // This takes a minute.
		produceApart(t, l, "before", "the lost one", "after")

		salvageWithout(t, n, "the lost one")
		n.Restart()
		resumeSalvaged(n, "source/events", "mailbox/b")
		expectLetters(t, n.As("b"), "before", "the lost one", "after")
		n.Restart()
		expectLetters(t, n.As("b"))
	})
}

func TestSourceThatIsNewerThanTheDamageReadsAgainFromItsOwnStart(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "events"))
		produceApart(t, l, "before its start")
		n := l.Start("edge", twoParties+withKafka+"routes: [{to: b, mailbox: {}}]\n"+
			"sources: [{kafka: {topic: events, start: latest}, from: a, to: b}]")
		time.Sleep(2 * time.Second)
		produceApart(t, l, "the lost one", "after")

		salvageWithout(t, n, "kafka/source/events", "the lost one")
		resumeSalvaged(n, "source/events", "mailbox/b")
		expectLetters(t, n.As("b"), "the lost one", "after")
	})
}

func TestDeferredRecordsThatASalvageHasLostAreReadAgain(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "events"))
		n := l.Start("edge", withKafka+"routes: [{to: b, mailbox: {}}]\n"+
			"sources: [{kafka: {topic: events}, from: a, to: {header: to, name: b}, may_send_to: [b, c]}]\n"+
			"parties: {a: {quota: 100KiB}, c: {}, b: {token: "+lab.Token("b")+"}}")
		var values []string
		for i := range 30 {
			values = append(values, fmt.Sprintf("record %02d", i))
			produce(t, l, &kgo.Record{Topic: "events", Value: []byte(values[i] + strings.Repeat(" ", 10<<10))})
		}
		time.Sleep(2 * time.Second)
		// This makes room for some of those that were deferred.
		lease := n.As("b").Pull(time.Second)
		n.As("b").Call(http.MethodPost, "/v1/mailboxes/b/ack", `{"lease":"`+lease.Lease+`"}`)
		taken := len(lease.Messages)
		time.Sleep(5 * time.Second)
		values = append(values, "after")
		produceApart(t, l, "after")

		salvageWithout(t, n, values[taken])
		resumeSalvaged(n, "source/events", "mailbox/b")
		expectLetters(t, n.As("b"), values[taken:]...)
	})
}

func TestPeerThroughKafkaSendsAgainWhatASalvageHasLost(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka()
		edge := l.Start("edge", twoParties+withKafka+"routes: [{to: b, peer: hub}]\npeers: {hub: {kafka: {send: up, receive: down}}}")
		hub := l.Start("hub", withKafka+"routes: [{to: b, mailbox: {}}]\nparties: {b: {token: "+lab.Token("b")+"}}\n"+
			"peers: {edge: {kafka: {send: down, receive: up}, may_send_as: [a], may_send_to: [b]}}")
		for _, id := range []string{"before", "the lost one", "after"} {
			edge.As("a").Send("b", id, id, "Relay-Group", id)
			edge.As("a").Await(id, hop.Forwarded)
			time.Sleep(2 * time.Second)
		}
		salvageWithout(t, hub, "the lost one")
		resumeSalvaged(hub, "mailbox/b")
		expectLetters(t, hub.As("b"), "before", "the lost one", "after")
		edge.As("a").Await("the lost one", hop.Delivered)
	})
}
