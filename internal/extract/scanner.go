package extract

import (
	"io"
	"math/bits"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/relay/relay/hop"
)

const (
	maxDepth = 1000
	// maxKept is enough for the longest id with every character escaped.
	maxKept = 8 << 10
	end     = -1
)

// A scanner checks JSON and keeps only the values at its pointers. Go's decoders hold each string
// whole, and a large payload is usually one long string.
type scanner struct {
	pointers []string
	paths    [][]string
	values   []Value

	window    []byte // read, and not yet scanned
	source    io.Reader
	buffer    []byte
	sourceErr error
	offset    int64

	keeping bool
	kept    []byte
}

// A pointerSet has bit i set while pointer i leads through the present value.
type pointerSet uint64

func (p pointerSet) first() int { return bits.TrailingZeros64(uint64(p)) }

func (s *scanner) document() error {
	if err := s.value(0, 1<<len(s.paths)-1); err != nil {
		return err
	}
	if s.skipSpace() != end {
		return s.unexpected("the end of the payload")
	}
	return nil
}

func (s *scanner) value(depth int, live pointerSet) error {
	if depth > maxDepth {
		return hop.Errorf(hop.InvalidRequest, "the payload is nested more than %d deep", maxDepth)
	}
	var arrived pointerSet
	for rest := live; rest != 0; rest &= rest - 1 {
		if i := rest.first(); len(s.paths[i]) == depth {
			arrived |= 1 << i
			s.values[i].Kind = Other
		}
	}
	switch s.skipSpace() {
	case '{':
		return s.object(depth, live&^arrived)
	case '[':
		return s.array(depth, live&^arrived)
	case 't':
		return s.literal("true")
	case 'f':
		return s.literal("false")
	case 'n':
		return s.literal("null")
	}
	if err := s.scalar(arrived != 0); err != nil || arrived == 0 {
		return err
	}
	text, ok := s.keptText()
	if !ok {
		return hop.Errorf(hop.InvalidRequest, "the value at %s is too long, or is not valid Unicode", s.pointers[arrived.first()])
	}
	for ; arrived != 0; arrived &= arrived - 1 {
		s.values[arrived.first()] = Value{Scalar, string(text)}
	}
	return nil
}

func (s *scanner) object(depth int, live pointerSet) error {
	var seen pointerSet
	return s.members('}', func(int) error {
		if s.skipSpace() != '"' {
			return s.unexpected("a key in double quotes")
		}
		if err := s.scalar(live != 0); err != nil {
			return err
		}
		var following pointerSet
		if key, ok := s.keptText(); ok {
			following = s.follow(live, depth, key)
		}
		if twice := following & seen; twice != 0 {
			return hop.Errorf(hop.InvalidRequest, "the payload repeats a key of %s, so the value there is ambiguous", s.pointers[twice.first()])
		}
		seen |= following
		if s.skipSpace(); !s.take(":") {
			return s.unexpected("a colon")
		}
		return s.value(depth+1, following)
	})
}

func (s *scanner) array(depth int, live pointerSet) error {
	return s.members(']', func(index int) error {
		var digits [20]byte
		return s.value(depth+1, s.follow(live, depth, strconv.AppendInt(digits[:0], int64(index), 10)))
	})
}

// members reads from an opening bracket to its closing one.
func (s *scanner) members(closing int, member func(index int) error) error {
	s.advance(1)
	for index := 0; s.skipSpace() != closing; index++ {
		if index > 0 && !s.take(",") {
			return s.unexpected("a comma or a closing bracket")
		}
		if err := member(index); err != nil {
			return err
		}
	}
	s.advance(1)
	return nil
}

func (s *scanner) follow(live pointerSet, depth int, step []byte) (following pointerSet) {
	for ; live != 0; live &= live - 1 {
		if i := live.first(); s.paths[i][depth] == string(step) {
			following |= 1 << i
		}
	}
	return following
}

func (s *scanner) literal(word string) error {
	for i := range len(word) {
		if !s.take(word[i : i+1]) {
			return s.unexpected(word)
		}
	}
	return nil
}

// scalar reads a string or a number, and keeps its spelling if asked to.
func (s *scanner) scalar(keep bool) (err error) {
	s.keeping, s.kept = keep, s.kept[:0]
	if s.take(`"`) {
		err = s.restOfString()
	} else {
		err = s.number()
	}
	s.keeping = false
	return err
}

func (s *scanner) keptText() ([]byte, bool) {
	if len(s.kept) == 0 || len(s.kept) > maxKept {
		return nil, false
	}
	if s.kept[0] != '"' {
		return s.kept, true
	}
	unquoted, err := jsontext.AppendUnquote(s.kept[len(s.kept):], s.kept)
	return unquoted, err == nil
}

func (s *scanner) restOfString() error {
	for {
		plain := 0
		for plain < len(s.window) && s.window[plain] >= ' ' && s.window[plain] != '"' && s.window[plain] != '\\' {
			plain++
		}
		s.advance(plain)
		switch {
		case s.peek() < ' ':
			return s.unexpected("the rest of a string")
		case s.take(`"`):
			return nil
		case !s.take(`\`), s.take(`"\/bfnrt`):
		case !s.take("u"):
			return s.unexpected("an escape")
		default:
			for range 4 {
				if !s.take("0123456789abcdefABCDEF") {
					return s.unexpected("a hexadecimal digit")
				}
			}
		}
	}
}

func (s *scanner) number() error {
	s.take("-")
	if !s.take("0") && !s.digits() {
		return s.unexpected("a value")
	}
	if s.take(".") && !s.digits() {
		return s.unexpected("a digit")
	}
	if s.take("eE") {
		if s.take("+-"); !s.digits() {
			return s.unexpected("a digit")
		}
	}
	return nil
}

func (s *scanner) digits() (found bool) {
	for c := s.peek(); '0' <= c && c <= '9'; c = s.peek() {
		s.advance(1)
		found = true
	}
	return found
}

func (s *scanner) skipSpace() (next int) {
	for next = s.peek(); next == ' ' || next == '\n' || next == '\r' || next == '\t'; next = s.peek() {
		s.advance(1)
	}
	return next
}

// take passes the next byte if it is one of choices.
func (s *scanner) take(choices string) bool {
	if c := s.peek(); c == end || strings.IndexByte(choices, byte(c)) < 0 {
		return false
	}
	s.advance(1)
	return true
}

func (s *scanner) peek() int {
	for len(s.window) == 0 {
		if s.source == nil || s.sourceErr != nil {
			return end
		}
		var n int
		n, s.sourceErr = s.source.Read(s.buffer)
		s.window = s.buffer[:n]
	}
	return int(s.window[0])
}

func (s *scanner) advance(n int) {
	if s.keeping {
		s.kept = append(s.kept, s.window[:min(n, maxKept+1-len(s.kept))]...)
	}
	s.window = s.window[n:]
	s.offset += int64(n)
}

// unexpected quotes nothing, since a payload must not reach a log.
func (s *scanner) unexpected(wanted string) error {
	if s.peek() == end {
		return hop.Errorf(hop.InvalidRequest, "the payload is not JSON: it ends after %d bytes, where %s should follow", s.offset, wanted)
	}
	return hop.Errorf(hop.InvalidRequest, "the payload is not JSON: expected %s at byte %d", wanted, s.offset+1)
}
