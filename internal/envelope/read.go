// Package envelope carries an envelope in HTTP headers, in both directions.
package envelope

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// Header names, in the canonical form of net/http.
const (
	IdempotencyKey      = "Idempotency-Key"
	ID                  = "Relay-Id"
	From                = "Relay-From"
	To                  = "Relay-To"
	Group               = "Relay-Group"
	Sequence            = "Relay-Sequence"
	Last                = "Relay-Last"
	Conversation        = "Relay-Conversation"
	InReplyTo           = "Relay-In-Reply-To"
	ReplyWanted         = "Relay-Reply-Wanted"
	Type                = "Relay-Type"
	Idempotent          = "Relay-Idempotent"
	Expires             = "Relay-Expires"
	Derived             = "Relay-Derived"
	Original            = "Relay-Original"
	Subscription        = "Relay-Subscription"
	SubscriptionVersion = "Relay-Subscription-Version"
	PropertyPrefix      = "Relay-Property-"

	// These belong to one request, not to the envelope.
	Wait        = "Relay-Wait"
	WaitTimeout = "Relay-Wait-Timeout"
	Attempt     = "Relay-Attempt"

	ContentDigest = "Content-Digest"
	// Hops is on a webhook's call. It lacks the Prefix, since the first release refuses such a header that it does not know.
	Hops = "Webhook-Hops"

	// Prefix begins every header of Relay's own, and EventPrefix every attribute of a CloudEvent.
	Prefix      = "Relay-"
	EventPrefix = "Ce-"

	traceParent = "Traceparent"
	traceState  = "Tracestate"
)

// Read returns what the headers of a sender's request say about its message. From is only a claim.
// It leaves alone what a sender cannot set, and refuses a Relay header that it does not know,
// since a misspelled group would cost the sender its order.
func Read(h http.Header) (link.Submission, error) {
	var s link.Submission
	for name, values := range h {
		if strings.HasPrefix(name, Prefix) {
			if err := readField(&s, name, values); err != nil {
				return s, err
			}
		}
	}
	if h[Subscription] != nil {
		s.CopyID = s.ID
	}
	key, err := Key(h)
	if err != nil {
		return s, err
	}
	if key != "" {
		s.ID = key
	}
	if s.ContentType, err = Single(h, "Content-Type"); err != nil {
		return s, err
	}
	if hops := h[Hops]; hops != nil {
		count, _ := strconv.ParseUint(hops[0], 10, 8) // what is no number counts as none
		s.Hops = int(count)
	}
	s.ContentEncoding = strings.Join(h["Content-Encoding"], ", ")
	s.TraceParent, s.TraceState = Trace(h)
	if !IsStructuredEvent(s.ContentType) {
		s.CloudEvent, err = readEvent(h)
	}
	return s, err
}

func readField(s *link.Submission, name string, values []string) error {
	value, err := single(name, values)
	if err != nil {
		return err
	}
	if property, ok := strings.CutPrefix(name, PropertyPrefix); ok {
		if s.Properties == nil {
			s.Properties = map[string]string{}
		}
		s.Properties[strings.ToLower(property)] = value
		return nil
	}
	if value == "" {
		return nil
	}
	switch name {
	case ID:
		s.ID = value
	case From:
		s.From = value
	case Group:
		s.Group = value
	case Conversation:
		s.Conversation = value
	case InReplyTo:
		s.InReplyTo = value
	case Type:
		s.Type = value
	case Sequence:
		s.Sequence, err = ParseSequence(name, value)
	case Last:
		s.Last, err = parseBool(name, value)
	case Expires:
		s.Expires, err = ParseExpires(name, value)
	case Idempotent:
		s.AskedIdempotent = new(bool)
		*s.AskedIdempotent, err = parseBool(name, value)
	case Wait, WaitTimeout, Attempt, To, ReplyWanted, Derived, Original, Subscription, SubscriptionVersion:
	default:
		err = hop.Errorf(hop.InvalidRequest, "the header %.64s is not known; a header of your own is written %sNAME", name, PropertyPrefix)
	}
	return err
}

// Single returns the value of a header that may be repeated only with that same value.
func Single(h http.Header, name string) (string, error) { return single(name, h[name]) }

func single(name string, values []string) (string, error) {
	if len(values) == 0 {
		return "", nil
	}
	for _, value := range values[1:] {
		if value != values[0] {
			return "", hop.Errorf(hop.InvalidRequest, "%.64s is given more than once, with different values", name)
		}
	}
	return values[0], nil
}

// Key returns the Idempotency-Key, which may be bare or a quoted string (RFC 8941), or "" if there is none.
func Key(h http.Header) (string, error) {
	values := h[IdempotencyKey]
	key, err := single(IdempotencyKey, values)
	if err != nil || len(values) == 0 {
		return "", err
	}
	if strings.HasPrefix(key, `"`) {
		var ok bool
		if key, ok = unquote(key); !ok {
			return "", hop.Errorf(hop.InvalidRequest, `%s opens a quote, so it must end with one, and write " and \ inside as \" and \\`, IdempotencyKey)
		}
	}
	if key == "" {
		return "", hop.Errorf(hop.InvalidRequest, "%s is empty, so a retry could not be recognised", IdempotencyKey)
	}
	return key, nil
}

// Trace returns the W3C trace context. As its standard asks, an invalid one is dropped, not refused.
func Trace(h http.Header) (parent, state string) {
	parents := h[traceParent]
	if len(parents) != 1 || !validTraceParent(parents[0]) {
		return "", ""
	}
	state = strings.Join(h[traceState], ",")
	const maxState = 1024
	if len(state) > maxState || strings.ContainsFunc(state, func(r rune) bool { return r > '~' }) {
		state = ""
	}
	return parents[0], state
}

func validTraceParent(text string) bool {
	const length, maxLength = 55, 255
	if len(text) < length || len(text) > maxLength || text[2] != '-' || text[35] != '-' || text[52] != '-' {
		return false
	}
	version, trace, span, flags := text[:2], text[3:35], text[36:52], text[53:length]
	for _, field := range [...]string{version, trace, span, flags} {
		if strings.Trim(field, "0123456789abcdef") != "" {
			return false
		}
	}
	// Only a later version may have more fields.
	ends := len(text) == length || version != "00" && text[length] == '-'
	return ends && version != "ff" && strings.Trim(trace, "0") != "" && strings.Trim(span, "0") != ""
}
