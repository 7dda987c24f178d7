package envelope

import (
	"net/http"
	"strconv"
	"time"

	"github.com/relay/relay/hop"
)

// Write sets the headers that describe e, which must be valid. Text is written as it is, in UTF-8.
//
// It sets neither Content-Length nor Idempotency-Key: an id is unique only together with its
// sender, so a receiver that took it for a key could drop another sender's message.
func Write(h http.Header, e *hop.Envelope) {
	for _, field := range [...]struct{ name, value string }{
		{ID, e.ID},
		{From, e.From},
		{To, e.To},
		{Group, e.Group},
		{Conversation, e.Conversation},
		{InReplyTo, e.InReplyTo},
		{Type, e.Type},
		{Derived, string(e.Derived)},
		{Original, e.Original},
		{"Content-Type", e.ContentType},
		{"Content-Encoding", e.ContentEncoding},
		{traceParent, e.TraceParent},
		{traceState, e.TraceState},
	} {
		if field.value != "" {
			h[field.name] = []string{field.value}
		}
	}
	if e.Sequence != 0 {
		h.Set(Sequence, strconv.FormatUint(e.Sequence, 10))
	}
	if e.Subscription != "" {
		h.Set(Subscription, e.Subscription)
		h.Set(SubscriptionVersion, strconv.FormatUint(e.SubscriptionVersion, 10))
	}
	if e.Last {
		h.Set(Last, "true")
	}
	if e.Idempotent {
		h.Set(Idempotent, "true")
	}
	if e.ReplyWanted {
		h.Set(ReplyWanted, "true")
	}
	if !e.Expires.IsZero() {
		h.Set(Expires, e.Expires.UTC().Format(time.RFC3339Nano))
	}
	if e.Digest != (hop.Digest{}) {
		h.Set(ContentDigest, e.Digest.String())
	}
	for name, value := range e.Properties {
		h.Set(PropertyPrefix+name, value)
	}
	for name, value := range e.CloudEvent {
		h.Set(EventPrefix+name, escapeAttribute(value))
	}
}
