package extract

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A streamed payload is not in memory, and gives one byte at a time.
type streamed struct {
	link.Payload
	failure error
}

func (streamed) Bytes() ([]byte, bool) { return nil, false }

func (s streamed) Open(offset int64) (io.ReadCloser, error) {
	r, err := s.Payload.Open(offset)
	var source io.Reader = r
	if s.failure != nil {
		source = io.MultiReader(r, iotest.ErrReader(s.failure))
	}
	return io.NopCloser(iotest.OneByteReader(source)), err
}

func eachForm(t *testing.T, text string, check func(*testing.T, link.Payload)) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	for name, payload := range map[string]link.Payload{
		"memory": link.Bytes([]byte(text)),
		"file":   streamed{Payload: link.Bytes([]byte(text))},
		"BOM":    link.Bytes([]byte("\uFEFF" + text)),
		"UTF-16": link.Bytes(wide),
	} {
		t.Run(name, func(t *testing.T) { check(t, payload) })
	}
}

func TestPointersFindTextAndNumbersKeepTheirSpelling(t *testing.T) {
	text := `{"blob":"` + strings.Repeat(`x\"`, 20_000) + `", "decoy":{"id":"no"}, "i\u0064":"Zo\u00eb \"1\"",` + "\r\n" +
		`"big":12345678901234567890123, "exp":-1.50E+3, "a/b":{"~":[0,{"":"deep"}]}, "null":null, "~1":"tilde"}`
	pointers := []string{"/id", "/big", "/exp", "/a~1b/~0/1/", "/~01", "/id", "/null", "/decoy", "/decoy/id/x", "/a~1b/~0/01", "/ID"}
	want := []Value{
		{Scalar, `Zoë "1"`}, {Scalar, "12345678901234567890123"}, {Scalar, "-1.50E+3"}, {Scalar, "deep"}, {Scalar, "tilde"},
		{Scalar, `Zoë "1"`}, {Kind: Other}, {Kind: Other}, {}, {}, {},
	}
	eachForm(t, text, func(t *testing.T, p link.Payload) {
		if got, err := Values(p, pointers...); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	})
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{`{}`, "nothing at /id"},
		{`{"id":null}`, "must be a number, or a string"},
		{`{"id":""}`, "not empty"},
		{`{"id":1,"id":2}`, "repeats a key of /id"},
		{`{"id":"\ud800"}`, "not valid Unicode"},
		{`{"id":"` + strings.Repeat("x", maxKept) + `"}`, "too long"},
		{`{"id":1,"x":`, "ends after 12 bytes"},
		{"{\"id\":1}\n{\"id\":2}", "the end of the payload at byte 10"},
		{`<id>1</id>`, "not JSON"},
		{``, "not JSON"},
		{strings.Repeat("[", 5000), "nested"},
	} {
		eachForm(t, c.text, func(t *testing.T, p link.Payload) {
			if _, err := Required(p, "/id"); hop.CodeOf(err) != hop.InvalidRequest || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%.30s: got %v; want %q", c.text, err, c.want)
			}
		})
	}
}

func TestFaultOfTheDiskIsNotBlamedOnTheSender(t *testing.T) {
	failure := errors.New("disk")
	if _, err := Values(streamed{link.Bytes([]byte(`{"id":1}`)), failure}, "/id"); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}

func TestMalformedPointersAreRefused(t *testing.T) {
	for _, pointer := range []string{"id", "/a~", "/a~2"} {
		if CheckPointer(pointer) == nil {
			t.Errorf("%q was accepted", pointer)
		}
	}
}

func TestScannerAgreesWithEncodingJSONOnWhatIsValid(t *testing.T) {
	const alphabet = "{}[]\",:\\u0123-+.eE tfn\n\x00x"
	random := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		text := []byte(`{"a":[1,-0.5e+7,true,false,null,{},[]],"b":{"c":"\u00e9\n\\"}}`)
		for range 1 + random.IntN(2) {
			at, c := random.IntN(len(text)), alphabet[random.IntN(len(alphabet))]
			text = slices.Replace(text, at, at+random.IntN(2), bytes.Repeat([]byte{c}, random.IntN(2))...)
		}
		if _, err := Values(link.Bytes(text), "/a/5/z"); (err == nil) != json.Valid(text) {
			t.Fatalf("%q: got %v, but json.Valid says %t", text, err, json.Valid(text))
		}
	}
}
