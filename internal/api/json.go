package api

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

// strictly is how requests are decoded. Unlike encoding/json, this decoder also refuses a repeated
// key and broken Unicode, where a guess would change a message.
var strictly = json.RejectUnknownMembers(true)

// readJSON decodes a request's body. form says what would be right.
func readJSON[T any](x *exchange, what string, limit int64, form string) (request T, err error) {
	body, err := x.readAll(what, limit)
	if err == nil {
		body, err = asUTF8(body)
	}
	if err != nil {
		return request, err
	}
	if hasMoreTokens(body, maxTokens) {
		return request, hop.Errorf(hop.TooLarge, "%s has more entries than it can use; %s", what, form)
	}
	if err := json.Unmarshal(body, &request, strictly); err != nil {
		return request, invalid("%s; %s", explainJSON(err), form)
	}
	return request, nil
}

// maxTokens is more than any request but a batch needs: the longest names 1,000 messages. A list of
// empty entries would take fifty times its size in memory.
const maxTokens = 32_000

// hasMoreTokens counts keys, values and brackets. It leaves faults for the decoder to explain.
func hasMoreTokens(text []byte, limit int) bool {
	if len(text) <= limit {
		return false
	}
	d := jsontext.NewDecoder(bytes.NewBuffer(text))
	for range limit + 1 {
		if _, err := d.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

// asUTF8 returns JSON text without its byte order mark, converting it if the mark says UTF-16.
func asUTF8(text []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(text, []byte("\xFF\xFE\x00\x00")), bytes.HasPrefix(text, []byte("\x00\x00\xFE\xFF")):
		return nil, invalid("the body is UTF-32; save it as UTF-8")
	case bytes.HasPrefix(text, []byte("\xFF\xFE")):
		return fromUTF16(text[2:], binary.LittleEndian)
	case bytes.HasPrefix(text, []byte("\xFE\xFF")):
		return fromUTF16(text[2:], binary.BigEndian)
	case len(text) >= 2 && (text[0] == 0) != (text[1] == 0):
		return nil, invalid("the body looks like UTF-16 without a byte order mark; save it as UTF-8")
	case bytes.HasPrefix(text, []byte("\x1F\x8B")):
		return nil, invalid("the body is gzip, not JSON; a batch may say so with Content-Encoding: gzip")
	}
	return bytes.TrimPrefix(text, []byte(byteOrderMark)), nil
}

const byteOrderMark = "\uFEFF"

// fromUTF16 refuses the broken text that x/text would mend with replacement characters.
func fromUTF16(text []byte, order binary.ByteOrder) ([]byte, error) {
	out := make([]byte, 0, len(text)/2)
	for ; len(text) >= 2; text = text[2:] {
		r := rune(order.Uint16(text))
		if utf16.IsSurrogate(r) {
			if len(text) < 4 {
				break
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(text[2:]))); r == utf8.RuneError {
				break
			}
			text = text[2:]
		}
		out = utf8.AppendRune(out, r)
	}
	if len(text) > 0 {
		return nil, invalid("the body is UTF-16 that is broken or cut off in line %d", 1+lineBreaks(out))
	}
	return out, nil
}

// lineBreaks counts LF, CRLF and CR alike.
func lineBreaks(text []byte) int {
	return bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n"))
}

// explainJSON words a decoder's error without Go's types.
func explainJSON(err error) string {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return "the JSON is cut off"
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return fmt.Sprintf("the key %.64q is given twice", syntax.JSONPointer.LastToken())
		}
		return fmt.Sprintf("the JSON is malformed: %v", syntax.Err)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok || semantic.GoType == nil:
		return "the JSON is malformed"
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Sprintf("the key %.64q is not known", semantic.JSONPointer.LastToken())
	case semantic.JSONPointer == "":
		return "a JSON object was expected"
	}
	return fmt.Sprintf("%.64q must be %s", strings.TrimPrefix(string(semantic.JSONPointer), "/"), describeType(semantic.GoType))
}

func describeType(t reflect.Type) string {
	if t == reflect.TypeFor[time.Time]() {
		return "a time such as 2030-01-31T09:00:00Z"
	}
	if t == reflect.TypeFor[engine.Duration]() {
		return `a duration such as "30s" or "72h"`
	}
	switch t.Kind() {
	case reflect.Float64:
		return "a number"
	case reflect.Int, reflect.Int32, reflect.Int64, reflect.Uint64:
		return "a whole number"
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "an array"
	default:
		return "an object"
	}
}

// A scalar is a string, or a number with its spelling kept. Null leaves it empty.
type scalar string

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (s *scalar) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	token, err := d.ReadToken()
	switch kind := token.Kind(); {
	case err != nil, kind == 'n':
		return err
	case kind != '"' && kind != '0':
		return errors.New("neither a string nor a number")
	}
	*s = scalar(token.String())
	return nil
}
