package relay

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
)

const traceParent, traceState = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "shop=7"

func wantTrace(t *testing.T, where, parent, state string) {
	t.Helper()
	if parent != traceParent || state != traceState {
		t.Errorf("%s got traceparent %q and tracestate %q", where, parent, state)
	}
}

func TestTraceContextReachesEveryLastHopFromHTTPAndFromASource(t *testing.T) {
	called := make(chan http.Header, 2)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { called <- r.Header }))
	t.Cleanup(receiver.Close)
	node, client := serveWithKafka(t, fmt.Sprintf(`
routes: [{to: orders, kafka: {}}, {to: hook, webhook: {url: %q}}, {to: box, mailbox: {}}]
sources: [{kafka: {topic: answers}, from: erp, to: {header: relay-to}}]`, receiver.URL))
	for _, to := range []string{"orders", "hook", "box"} {
		node.post(t, "/v1/to/"+to, "x", http.StatusAccepted, "traceparent", traceParent, "tracestate", traceState)
		record := &kgo.Record{Topic: "answers", Headers: []kgo.RecordHeader{
			{Key: "relay-to", Value: []byte(to)}, {Key: "traceparent", Value: []byte(traceParent)}, {Key: "tracestate", Value: []byte(traceState)},
		}}
		if err := client.ProduceSync(t.Context(), record).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	var pulled []pulledMessage
	await(t, "both messages", func() bool {
		pulled = append(pulled, node.pull(t, "box")...)
		return len(pulled) == 2
	})
	for i, record := range consume(t, client, 2) {
		header := receive(t, called)
		wantTrace(t, "Kafka", string(headerOf(record, "traceparent")), string(headerOf(record, "tracestate")))
		wantTrace(t, "the webhook", header.Get("Traceparent"), header.Get("Tracestate"))
		wantTrace(t, "the mailbox", pulled[i].TraceParent, pulled[i].TraceState)
	}
}

func TestTraceContextCrossesEveryKindOfPeer(t *testing.T) {
	eachKindOfPeer(t, func(t *testing.T, p *pair) {
		if _, err := p.edge.Send(t.Context(), hop.Envelope{From: "a", To: "b", ID: "1", TraceParent: traceParent, TraceState: traceState}, nil); err != nil {
			t.Fatal(err)
		}
		got := p.deliver(t, "1")[0]
		wantTrace(t, "the hub", got.TraceParent, got.TraceState)
	})
}
