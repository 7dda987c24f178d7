package envelope

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/relay/relay/hop"
)

// IsStructuredEvent reports whether a payload of this type is one CloudEvent in the JSON format.
func IsStructuredEvent(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), "application/cloudevents+json")
}

var sourceEscaper = strings.NewReplacer("%", "%25", " ", "%20")

// EventID returns the id of the message that carries a CloudEvent: its source, a space and its id.
// The source is escaped, so that no two events share one.
func EventID(source, id string) string { return sourceEscaper.Replace(source) + " " + id }

// readEvent returns the attributes of a CloudEvent in binary mode, or nil.
func readEvent(h http.Header) (map[string]string, error) {
	var attributes map[string]string
	for name, values := range h {
		attribute, ok := strings.CutPrefix(name, EventPrefix)
		if !ok {
			continue
		}
		value, err := single(name, values)
		if err != nil {
			return nil, err
		}
		if unquoted, ok := unquote(value); ok {
			value = unquoted
		}
		// Widely used clients encode nothing, so a % that begins no escape stands for itself.
		if decoded, err := url.PathUnescape(value); err == nil {
			value = decoded
		}
		if !utf8.ValidString(value) {
			return nil, hop.Errorf(hop.InvalidEnvelope, "%.64s is not percent-encoded UTF-8", name)
		}
		if attributes == nil {
			attributes = map[string]string{}
		}
		attributes[strings.ToLower(attribute)] = value
	}
	return attributes, CheckEvent(attributes)
}

// CheckEvent reports whether the attributes, if there are any, make a CloudEvent in binary mode.
func CheckEvent(attributes map[string]string) error {
	if len(attributes) == 0 {
		return nil
	}
	for _, required := range [...]string{"specversion", "id", "source", "type"} {
		if attributes[required] == "" {
			return hop.Errorf(hop.InvalidEnvelope, "the CloudEvent lacks its attribute %s (the header ce-%[1]s)", required)
		}
	}
	if _, given := attributes["datacontenttype"]; given {
		return hop.Errorf(hop.InvalidEnvelope, "a CloudEvent in binary mode gives its content type as Content-Type, not as ce-datacontenttype")
	}
	return nil
}

// escapeAttribute encodes as the HTTP binding of CloudEvents asks.
func escapeAttribute(value string) string {
	var out strings.Builder
	for _, c := range []byte(value) {
		if c <= ' ' || c > '~' || c == '"' || c == '%' {
			fmt.Fprintf(&out, "%%%02X", c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}
