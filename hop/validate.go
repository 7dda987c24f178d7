package hop

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on an envelope, in bytes. They let every field fit in an HTTP or Kafka header.
const (
	maxName       = 255
	maxText       = 1024
	maxProperties = 64
	maxAttributes = 8 << 10
)

// Validate reports the first field that no node would accept, as an *Error.
// ID may be empty, since the first hop fills it in.
func (e *Envelope) Validate() error {
	if e.From == "" || e.To == "" {
		return Errorf(InvalidEnvelope, "a message needs a sender and a recipient")
	}
	for _, field := range [...]struct {
		name, value string
		limit       int
	}{
		{"id", e.ID, maxText},
		{"from", e.From, maxName},
		{"to", e.To, maxName},
		{"group", e.Group, maxName},
		{"lane", e.Lane, maxName},
		{"conversation", e.Conversation, maxName},
		{"in_reply_to", e.InReplyTo, maxText},
		{"type", e.Type, maxName},
		{"content_type", e.ContentType, maxText},
		{"content_encoding", e.ContentEncoding, maxName},
		{"traceparent", e.TraceParent, maxName},
		{"tracestate", e.TraceState, maxText},
		{"derived", string(e.Derived), maxName},
		{"original", e.Original, maxText},
	} {
		if field.value == "" {
			continue
		}
		if err := validateText(field.name, field.value, field.limit); err != nil {
			return err
		}
		if strings.Trim(field.value, " \t") != field.value {
			return Errorf(InvalidEnvelope, "%s begins or ends with a space, which a header cannot carry", field.name)
		}
	}
	switch {
	case e.Sequence != 0 && e.Group == "":
		return Errorf(InvalidEnvelope, "a sequence number needs a group")
	case e.Sequence >= 1<<63:
		return Errorf(InvalidEnvelope, "sequence %d is not below 2^63", e.Sequence)
	case e.Last && e.Sequence == 0:
		return Errorf(InvalidEnvelope, "only a numbered message can be the last of its group")
	case e.Size < 0 || e.Hops < 0:
		return Errorf(InvalidEnvelope, "size and hops cannot be negative")
	case e.Expires.UTC().Year() > 9999 || e.Expires.UTC().Year() < 1:
		return Errorf(InvalidEnvelope, "expires is not between the years 1 and 9999")
	}
	if err := validateAttributes("property", e.Properties); err != nil {
		return err
	}
	return validateAttributes("CloudEvent attribute", e.CloudEvent)
}

func validateText(name, value string, limit int) error {
	switch {
	case len(value) > limit:
		return Errorf(InvalidEnvelope, "%s has %d bytes; the limit is %d", name, len(value), limit)
	case !utf8.ValidString(value):
		return Errorf(InvalidEnvelope, "%s is not UTF-8", name)
	case strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		return Errorf(InvalidEnvelope, "%s has a control character", name)
	}
	return nil
}

func validateAttributes(kind string, attributes map[string]string) error {
	if len(attributes) > maxProperties {
		return Errorf(InvalidEnvelope, "%d %s names; the limit is %d", len(attributes), kind, maxProperties)
	}
	total := 0
	for name, value := range attributes {
		if name == "" || len(name) > maxName || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
			return Errorf(InvalidEnvelope, "%s name %.64q must be made of a-z, 0-9, '-', '_' and '.'", kind, name)
		}
		if err := validateText(kind+" "+name, value, maxAttributes); err != nil {
			return err
		}
		total += len(name) + len(value)
	}
	if total > maxAttributes {
		return Errorf(InvalidEnvelope, "%s names and values take %d bytes; the limit is %d", kind, total, maxAttributes)
	}
	return nil
}
