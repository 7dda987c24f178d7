// Package extract finds values in a JSON payload without changing it or holding it in memory.
package extract

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A Kind says what a pointer led to.
type Kind uint8

// The kinds of value. Only a Scalar has text.
const (
	Missing Kind = iota
	Scalar       // a string or a number
	Other        // null, a boolean, an array or an object
)

// A Value is what stands at a pointer.
type Value struct {
	Kind Kind
	// Text is a string's text, or a number as it was spelled.
	Text string
}

// maxPointers is the width of the scanner's set of pointers.
const maxPointers = 64

// CheckPointer reports whether pointer is a JSON Pointer (RFC 6901).
func CheckPointer(pointer string) error {
	if pointer != "" && pointer[0] != '/' {
		return fmt.Errorf("the JSON Pointer %q must begin with /, as in /order/id", pointer)
	}
	if strings.Count(pointer, "~") != strings.Count(pointer, "~0")+strings.Count(pointer, "~1") {
		return fmt.Errorf("in the JSON Pointer %q, ~ must be written ~0", pointer)
	}
	return nil
}

// Values returns what stands at each pointer. The payload may be UTF-8 or, after a byte order mark,
// UTF-16. It is read to its end: one that is not a single JSON value, or that repeats a key on a
// pointer's way, fails with hop.InvalidRequest.
func Values(p link.Payload, pointers ...string) ([]Value, error) {
	if len(pointers) > maxPointers {
		return nil, errors.New("too many JSON Pointers")
	}
	s := scanner{pointers: pointers, paths: make([][]string, len(pointers)), values: make([]Value, len(pointers))}
	for i, pointer := range pointers {
		if err := CheckPointer(pointer); err != nil {
			return nil, err
		}
		s.paths[i] = split(pointer)
	}
	if data, inMemory := p.Bytes(); inMemory && !mayHaveMark(data) {
		s.window = data
	} else {
		r, err := p.Open(0)
		if err != nil {
			return nil, err
		}
		defer r.Close()
		s.source = transform.NewReader(r, unicode.BOMOverride(transform.Nop))
		s.buffer = make([]byte, min(2*p.Size()+1, 32<<10))
	}
	err := s.document()
	if s.sourceErr != nil && !errors.Is(s.sourceErr, io.EOF) {
		return nil, s.sourceErr
	}
	if err != nil {
		return nil, err
	}
	return s.values, nil
}

func mayHaveMark(data []byte) bool {
	return len(data) > 0 && bytes.IndexByte([]byte{0xEF, 0xFE, 0xFF}, data[0]) >= 0
}

func split(pointer string) []string {
	path := strings.Split(pointer, "/")[1:]
	for i, step := range path {
		path[i] = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
	}
	return path
}

// Required is Values for pointers that must each lead to a number or to a string that is not empty.
func Required(p link.Payload, pointers ...string) ([]string, error) {
	values, err := Values(p, pointers...)
	if err != nil {
		return nil, err
	}
	texts := make([]string, len(values))
	for i, value := range values {
		switch {
		case value.Kind == Missing:
			return nil, hop.Errorf(hop.InvalidRequest, "the payload has nothing at %s", pointers[i])
		case value.Text == "":
			return nil, hop.Errorf(hop.InvalidRequest, "the value at %s must be a number, or a string that is not empty", pointers[i])
		}
		texts[i] = value.Text
	}
	return texts, nil
}
