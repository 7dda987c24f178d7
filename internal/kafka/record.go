package kafka

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// The headers that links write and sources read.
const (
	headerID              = "relay-id"
	headerFrom            = "relay-from"
	headerConversation    = "relay-conversation"
	headerInReplyTo       = "relay-in-reply-to"
	headerType            = "relay-type"
	headerContentType     = "content-type"
	headerContentEncoding = "content-encoding"
	headerTraceParent     = "traceparent"
	headerTraceState      = "tracestate"
	propertyPrefix        = "relay-property-"
	cloudEventPrefix      = "ce_"
)

// eachHeader visits the headers that carry an envelope, always in the same order.
func eachHeader(e *hop.Envelope, visit func(name, value string)) {
	text := func(name, value string) {
		if value != "" {
			visit(name, value)
		}
	}
	flag := func(name string, set bool) {
		if set {
			visit(name, "true")
		}
	}
	attributes := func(prefix string, values map[string]string) {
		if len(values) == 0 {
			return
		}
		for _, name := range slices.Sorted(maps.Keys(values)) {
			visit(prefix+name, values[name])
		}
	}
	text(headerID, e.ID)
	text(headerFrom, e.From)
	text("relay-to", e.To)
	text("relay-group", e.Group)
	if e.Sequence != 0 {
		visit("relay-sequence", strconv.FormatUint(e.Sequence, 10))
	}
	flag("relay-last", e.Last)
	text(headerConversation, e.Conversation)
	text(headerInReplyTo, e.InReplyTo)
	flag("relay-reply-wanted", e.ReplyWanted)
	text(headerType, e.Type)
	flag("relay-idempotent", e.Idempotent)
	if !e.Expires.IsZero() {
		visit("relay-expires", e.Expires.UTC().Format(time.RFC3339Nano))
	}
	text("relay-derived", string(e.Derived))
	text("relay-original", e.Original)
	if e.Subscription != "" {
		visit("relay-subscription", e.Subscription)
		visit("relay-subscription-version", strconv.FormatUint(e.SubscriptionVersion, 10))
	}
	text(headerContentType, e.ContentType)
	text(headerContentEncoding, e.ContentEncoding)
	text(headerTraceParent, e.TraceParent)
	text(headerTraceState, e.TraceState)
	attributes(propertyPrefix, e.Properties)
	attributes(cloudEventPrefix, e.CloudEvent)
}

// recordBytes is at least the size of a batch that holds only this message, which is what Kafka limits.
func recordBytes(e *hop.Envelope, payloadSize int64) int64 {
	const batchOverhead, headerOverhead = 100, 5
	size := batchOverhead + len(e.Group)
	eachHeader(e, func(name, value string) { size += headerOverhead + len(name) + len(value) })
	return int64(size) + payloadSize
}

// newRecord returns a message as a record that has no topic or partition yet.
func newRecord(m *link.Message) (*kgo.Record, error) {
	value, err := link.ReadAll(m.Payload)
	if err != nil {
		return nil, err
	}
	if value == nil {
		value = []byte{} // A null value would delete its key from a compacted topic.
	}
	r := &kgo.Record{Value: value, Headers: make([]kgo.RecordHeader, 0, 6)}
	// The key and the headers' values share one allocation, unless they are unusually long.
	buffer := make([]byte, 0, 160)
	keep := func(text string) []byte {
		buffer = append(buffer, text...)
		return buffer[len(buffer)-len(text):]
	}
	if m.Group != "" {
		r.Key = keep(m.Group)
	}
	eachHeader(&m.Envelope, func(name, value string) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: keep(value)})
	})
	return r, nil
}
