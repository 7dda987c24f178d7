package filter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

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
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\uFEFF"))))
	decoder.UseNumber()
	if decoder.Decode(&body) != nil {
		return nil, errNotJSON
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errNotJSON
	}
	return withNumbers(body), nil
}

// exactInDouble is the size from which a double no longer tells whole numbers apart.
const exactInDouble = 1 << 53

// withNumbers makes numbers doubles, as CEL does for JSON, except for those long ids that would then
// equal their neighbours.
func withNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		if whole, err := v.Int64(); err == nil && (whole >= exactInDouble || whole <= -exactInDouble) {
			return whole
		}
		double, _ := v.Float64() // one that is too large is infinite
		return double
	case []any:
		for i := range v {
			v[i] = withNumbers(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = withNumbers(v[name])
		}
	}
	return value
}
