package filter

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/relay/relay/internal/link"
)

var errNotJSON = errors.New("the body is not JSON")

func decode(payload link.Payload) (body any, err error) {
	if payload.Size() > link.MaxInline {
		return nil, fmt.Errorf("the body has more than the %d bytes that a filter reads", link.MaxInline)
	}
	data, err := link.ReadAll(payload)
	if err != nil {
		return nil, errors.New("the body could not be read")
	}
	text := bytes.NewBuffer(bytes.TrimPrefix(data, []byte("\uFEFF")))
	decoder := jsontext.NewDecoder(text, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	body, err = readValue(decoder)
	if err != nil {
		return nil, errNotJSON
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errNotJSON
	}
	return body, nil
}

func readValue(d *jsontext.Decoder) (any, error) {
	token, err := d.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case '[':
		return readArray(d)
	case '{':
		return readObject(d)
	case '"':
		return token.String(), nil
	case '0':
		return numberOf(token.String()), nil
	case 't', 'f':
		return token.Bool(), nil
	default:
		return nil, nil
	}
}

func readArray(d *jsontext.Decoder) (any, error) {
	var elements []any
	for d.PeekKind() != ']' {
		element, err := readValue(d)
		if err != nil {
			return nil, err
		}
		elements = append(elements, element)
	}
	_, err := d.ReadToken()
	return elements, err
}

func readObject(d *jsontext.Decoder) (any, error) {
	var object members
	for d.PeekKind() != '}' {
		token, err := d.ReadToken()
		if err != nil {
			return nil, err
		}
		name := token.String()
		value, err := readValue(d)
		if err != nil {
			return nil, err
		}
		object = append(object, member{name, value})
	}
	_, err := d.ReadToken()
	if len(object) > fewMembers || d.StackDepth() == 0 {
		return object.asMap(), err
	}
	return object, err
}

// fewMembers is the size up to which an inner object is made a map only while a filter looks at it. The
// smallest map takes over 300 bytes, so a body of small objects would take sixty times its size.
const fewMembers = 4

type members []member

type member struct {
	name  string
	value any
}

func (object members) asMap() map[string]any {
	byName := make(map[string]any, len(object))
	for _, m := range object {
		byName[m.name] = m.value
	}
	return byName
}

// bodyAdapter shows CEL the values that decode makes.
type bodyAdapter struct{}

func (a bodyAdapter) NativeToValue(value any) ref.Val {
	switch v := value.(type) {
	case members:
		return types.NewStringInterfaceMap(a, v.asMap())
	case map[string]any:
		return types.NewStringInterfaceMap(a, v)
	case []any:
		return types.NewDynamicList(a, v)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

// exactInDouble is the size from which a double no longer tells whole numbers apart.
const exactInDouble = 1 << 53

// numberOf makes a number a double, as CEL does for JSON, except for those long ids that would then
// equal their neighbours.
func numberOf(text string) any {
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil && (whole >= exactInDouble || whole <= -exactInDouble) {
		return whole
	}
	if whole, err := strconv.ParseUint(text, 10, 64); err == nil && whole >= exactInDouble {
		return whole
	}
	double, _ := strconv.ParseFloat(text, 64) // one that is too large is infinite
	return double
}
