package api

import (
	"bytes"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/link"
)

// A line is one message of a batch, as its sender wrote it.
type line struct {
	From            string             `json:"from"`
	To              scalar             `json:"to"`
	ID              scalar             `json:"id"`
	Group           scalar             `json:"group"`
	Sequence        scalar             `json:"sequence"`
	Last            bool               `json:"last"`
	Conversation    scalar             `json:"conversation"`
	InReplyTo       scalar             `json:"in_reply_to"`
	Type            string             `json:"type"`
	ContentType     string             `json:"content_type"`
	ContentEncoding string             `json:"content_encoding"`
	Idempotent      *bool              `json:"idempotent"`
	Expires         string             `json:"expires"`
	Properties      attributes[scalar] `json:"properties"`
	CloudEvent      attributes[string] `json:"cloudevent"`
	Body            rawBody            `json:"body"`
	BodyBase64      *string            `json:"body_base64"`

	// offset is where the message begins in the batch.
	offset int
}

const lineKeys = "to, id, group, sequence, last, conversation, in_reply_to, type, content_type, " +
	"content_encoding, idempotent, expires, properties, cloudevent, from, and body or body_base64"

// parseBatch reads one JSON array of messages, or messages that follow each other.
func parseBatch(text []byte) ([]line, error) {
	b := batchParser{text: text, decoder: jsontext.NewDecoder(&bytes.Buffer{})}
	b.skipSpace()
	var err error
	if b.take('[') {
		err = b.array()
	} else {
		for b.offset < len(text) && err == nil {
			err = b.message()
		}
	}
	if err != nil {
		return nil, &placedError{place{1 + lineBreaks(text[:b.offset]), len(b.lines) + 1}, err}
	}
	if len(b.lines) == 0 {
		return nil, invalid("the batch holds no message")
	}
	return b.lines, nil
}

// A batchParser stands, after an error, at the start of the message that caused it.
type batchParser struct {
	text    []byte
	offset  int
	decoder *jsontext.Decoder
	lines   []line
}

func (b *batchParser) array() error {
	for !b.take(']') {
		if b.offset == len(b.text) {
			return invalid("the JSON is cut off: the array is not closed")
		}
		if len(b.lines) > 0 && !b.take(',') {
			return invalid("a comma or the end of the array was expected")
		}
		if bytes.HasPrefix(b.text[b.offset:], []byte("]")) {
			return invalid("JSON allows no comma after the last message")
		}
		if err := b.message(); err != nil {
			return err
		}
	}
	if b.offset < len(b.text) {
		return invalid("more follows the end of the array")
	}
	return nil
}

func (b *batchParser) message() error {
	if len(b.lines) == maxBatchMessages {
		return hop.Errorf(hop.TooLarge, "a batch may have at most %d messages", maxBatchMessages)
	}
	if b.offset < len(b.text) && b.text[b.offset] != '{' {
		return invalid(`a message was expected, as in {"to":"orders","body":"…"}`)
	}
	b.decoder.Reset(bytes.NewBuffer(b.text[b.offset:]))
	b.lines = append(b.lines, line{offset: b.offset})
	if err := json.UnmarshalDecode(b.decoder, &b.lines[len(b.lines)-1], strictly); err != nil {
		b.lines = b.lines[:len(b.lines)-1]
		if refusal, ok := errors.AsType[*hop.Error](err); ok {
			return refusal
		}
		if errors.Is(err, json.ErrUnknownName) {
			return invalid("%s; a message has %s", explainJSON(err), lineKeys)
		}
		return invalid("%s", explainJSON(err))
	}
	b.offset += int(b.decoder.InputOffset())
	b.skipSpace()
	return nil
}

func (b *batchParser) take(c byte) bool {
	if b.offset == len(b.text) || b.text[b.offset] != c {
		return false
	}
	b.offset++
	b.skipSpace()
	return true
}

// skipSpace passes byte order marks too, which joined files have between their lines.
func (b *batchParser) skipSpace() {
	b.offset = len(b.text) - len(bytes.TrimLeft(b.text[b.offset:], " \t\r\n"+byteOrderMark))
}

// maxAttributes is how many properties, and how many attributes of a CloudEvent, hop.Envelope.Validate allows.
const maxAttributes = 64

// attributes are names and values. Reading them stops at the first that is one too many.
type attributes[V ~string] map[string]V

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (a *attributes[V]) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '{' {
		return errors.ErrUnsupported // the decoder then treats it as any map
	}
	if _, err := d.ReadToken(); err != nil {
		return err
	}
	*a = attributes[V]{}
	for d.PeekKind() != '}' {
		token, err := d.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		if len(*a) == maxAttributes {
			return hop.Errorf(hop.InvalidEnvelope, "%q has too many names; the limit is %d", d.StackPointer().Parent().LastToken(), maxAttributes)
		}
		var value V
		if err := json.UnmarshalDecode(d, &value); err != nil {
			return err
		}
		(*a)[name] = value
	}
	_, err := d.ReadToken()
	return err
}

// A rawBody is a string's text, or any other JSON value's bytes as they were written.
type rawBody struct {
	kind jsontext.Kind
	data []byte
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (b *rawBody) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	value, err := d.ReadValue()
	if err != nil {
		return err
	}
	if b.kind = value.Kind(); b.kind == '"' {
		b.data, err = jsontext.AppendUnquote(make([]byte, 0, len(value)), value)
		return err
	}
	b.data = bytes.Clone(value)
	return nil
}

// into sets the envelope of s, and returns the payload.
func (l *line) into(s *link.Submission) (body []byte, err error) {
	if l.To == "" {
		return nil, hop.Errorf(hop.InvalidEnvelope, `the message lacks "to"`)
	}
	s.Envelope = hop.Envelope{
		To: string(l.To), ID: string(l.ID), Group: string(l.Group), Last: l.Last,
		Conversation: string(l.Conversation), InReplyTo: string(l.InReplyTo), Type: l.Type,
		ContentType: l.ContentType, ContentEncoding: l.ContentEncoding, CloudEvent: l.CloudEvent,
	}
	s.AskedIdempotent = l.Idempotent
	if l.Sequence != "" {
		if s.Sequence, err = envelope.ParseSequence("sequence", string(l.Sequence)); err != nil {
			return nil, err
		}
	}
	if l.Expires != "" {
		if s.Expires, err = envelope.ParseExpires("expires", l.Expires); err != nil {
			return nil, err
		}
	}
	if len(l.Properties) > 0 {
		s.Properties = make(map[string]string, len(l.Properties))
		for name, value := range l.Properties {
			s.Properties[strings.ToLower(name)] = string(value)
		}
		if len(s.Properties) < len(l.Properties) {
			return nil, hop.Errorf(hop.InvalidEnvelope, "two property names differ only in letter case")
		}
	}
	if err := envelope.CheckEvent(l.CloudEvent); err != nil {
		return nil, err
	}
	return l.payload(s)
}

func (l *line) payload(s *link.Submission) ([]byte, error) {
	kind := l.Body.kind
	if l.BodyBase64 == nil {
		if s.ContentType == "" && kind != 0 && kind != '"' {
			s.ContentType = "application/json"
		}
		return l.Body.data, nil
	}
	if kind != 0 && kind != 'n' {
		return nil, invalid("a message has body or body_base64, not both")
	}
	encoded, encoding := strings.TrimRight(*l.BodyBase64, "=\r\n"), base64.RawStdEncoding
	if strings.IndexByte(encoded, '-') >= 0 || strings.IndexByte(encoded, '_') >= 0 {
		encoding = base64.RawURLEncoding
	}
	body, err := encoding.DecodeString(encoded)
	if err != nil {
		return nil, invalid("body_base64 is not base64: %v", err)
	}
	return body, nil
}
