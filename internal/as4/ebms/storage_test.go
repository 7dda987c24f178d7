package ebms_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/link"
)

// A shelf is storage that counts, and whose payloads can only be streamed.
type shelf struct {
	calls, held, bytes atomic.Int64
	// before can hold up or fail a call.
	before func(call, size int64) error
	// wrap changes how payloads are read.
	wrap func(io.Reader) io.Reader
}

func (s *shelf) spool(_ context.Context, r io.Reader, size int64) (link.Payload, func(), error) {
	if call := s.calls.Add(1); s.before != nil {
		if err := s.before(call, size); err != nil {
			return nil, nil, err
		}
	}
	data, err := io.ReadAll(r)
	if s.bytes.Add(int64(len(data))); err != nil {
		return nil, nil, fmt.Errorf("spooling: %w", err)
	}
	s.held.Add(1)
	return streamed{link.Bytes(data), s.wrap}, func() { s.held.Add(-1) }, nil
}

type streamed struct {
	link.Payload
	wrap func(io.Reader) io.Reader
}

func (streamed) Bytes() ([]byte, bool) { return nil, false }

func (s streamed) Open(offset int64) (io.ReadCloser, error) {
	r, err := s.Payload.Open(offset)
	if s.wrap != nil {
		r = io.NopCloser(s.wrap(r))
	}
	return r, err
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func TestStorageFailuresAreTemporaryAndLeaveNothingHeld(t *testing.T) {
	m := invoice(zipped(part("a@x", "a/b", "first")), part("b@x", "text/xml", "<second/>"), inBody("<third/>"))
	w := pack(t, m, sealed())
	broken := errors.New("broken disk")
	for name, step := range map[string]func(ebms.Storage) (interface{ Close() }, error){
		"pack": func(s ebms.Storage) (interface{ Close() }, error) { return ebms.Pack(t.Context(), m, sealed(), s) },
		"read": func(s ebms.Storage) (interface{ Close() }, error) { return w.open(mustBeSealed(), s) },
	} {
		var sound shelf
		result, err := step(ebms.Storage{Spool: sound.spool})
		if err != nil || sound.held.Load() == 0 {
			t.Fatalf("%s: %v", name, err)
		}
		if result.Close(); sound.held.Load() != 0 {
			t.Errorf("%s: %d payloads are held after Close", name, sound.held.Load())
		}
		shelves := []*shelf{{wrap: func(io.Reader) io.Reader { return iotest.ErrReader(broken) }}}
		for failing := range sound.calls.Load() {
			shelves = append(shelves, &shelf{before: func(call, _ int64) error { return map[int64]error{failing + 1: broken}[call] }})
		}
		for i, s := range shelves {
			if _, err := step(ebms.Storage{Spool: s.spool}); codeOf(err) != ebms.Other || !errors.Is(err, broken) || s.held.Load() != 0 {
				t.Errorf("%s, failure %d: got %v with %d payloads held", name, i, err, s.held.Load())
			}
		}
	}
	full := shelf{before: func(int64, int64) error { return hop.Errorf(hop.TooLarge, "too much") }}
	_, err := w.open(mustBeSealed(), ebms.Storage{Spool: full.spool})
	wantCode(t, err, ebms.ProcessingModeMismatch, "too large")
}

func TestBrokenConnectionIsNotBlamedOnTheMessage(t *testing.T) {
	w := pack(t, invoice(part("a@x", "a/b", noise(20_000))), ebms.Security{})
	for _, length := range []int{0, 300, len(w.body) - 10_000} {
		body := io.MultiReader(strings.NewReader(w.body[:length]), iotest.ErrReader(io.ErrUnexpectedEOF))
		r, err := ebms.Read(t.Context(), w.contentType, body, ebms.Storage{Spool: new(shelf).spool})
		if err == nil {
			err = r.Verify(t.Context(), ebms.Policy{})
		}
		wantCode(t, err, ebms.ConnectionFailure, "broke off")
	}
}

func TestForgedHeaderCostsNoStorage(t *testing.T) {
	var s shelf
	_, err := pack(t, invoice(part("a@x", "a/b", "first")), sealed()).with(t, ">Invoice<", ">Credit<").open(mustBeSealed(), ebms.Storage{Spool: s.spool})
	if wantCode(t, err, ebms.FailedAuthentication, ""); s.calls.Load() != 0 {
		t.Errorf("%d parts were stored", s.calls.Load())
	}
}

func TestPayloadsShareOneLimit(t *testing.T) {
	const limit = 100_000
	half := strings.Repeat("0", limit/2)
	for _, c := range []struct {
		parts []ebms.Part
		code  ebms.Code
	}{
		{[]ebms.Part{zipped(part("", "a/b", half)), part("", "a/b", half)}, ""},
		{[]ebms.Part{zipped(part("", "a/b", half)), part("", "a/b", half+"0")}, ebms.ProcessingModeMismatch},
		{[]ebms.Part{part("", "a/b", half), zipped(part("", "a/b", half+"0"))}, ebms.DecompressionFailure},
		{[]ebms.Part{zipped(part("", "a/b", strings.Repeat(half, 100)))}, ebms.DecompressionFailure},
		{[]ebms.Part{part("", "a/b", strings.Repeat(half, 100))}, ebms.ProcessingModeMismatch},
	} {
		var s shelf
		_, err := pack(t, invoice(c.parts...), ebms.Security{}).open(ebms.Policy{}, ebms.Storage{Spool: s.spool, MaxPayload: limit})
		if codeOf(err) != c.code || s.bytes.Load() > 2*limit+2*ebms.MaxEnvelope {
			t.Errorf("got %v after storing %d bytes, want %q", err, s.bytes.Load(), c.code)
		}
	}
}

func TestPartsAreReadOnlyInTheirTurn(t *testing.T) {
	turns := 0
	s := shelf{wrap: func(r io.Reader) io.Reader {
		if turns != 1 {
			t.Errorf("a part is read in %d turns", turns)
		}
		return r
	}}
	storage := ebms.Storage{Spool: s.spool, Turn: func(ctx context.Context, _ int64) (func(), error) {
		turns++
		return func() { turns-- }, ctx.Err()
	}}
	m := invoice(ebms.Part{Compressed: true, Payload: streamed{link.Bytes([]byte("first")), s.wrap}})
	if _, err := ebms.Pack(t.Context(), m, sealed(), storage); err != nil {
		t.Error(err)
	}
	plain := invoice(zipped(part("a@x", "a/b", "first")))
	if _, err := pack(t, plain, sealed()).open(mustBeSealed(), storage); err != nil || turns != 0 {
		t.Errorf("got %v, with %d turns held", err, turns)
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := ebms.Pack(impatient, m, sealed(), storage)
	wantCode(t, err, ebms.Other, "too many parts")
}

// A message that is tried again after an upgrade must keep its digests. If these change with the
// compressor or the header's form, a partner's stored receipt no longer fits what is under way.
func TestDigestsDependOnNothingButTheMessage(t *testing.T) {
	var text bytes.Buffer
	for i := range 20_000 {
		fmt.Fprintf(&text, "line %d\n", i*i)
	}
	for _, wrap := range []func(io.Reader) io.Reader{nil, iotest.HalfReader, iotest.DataErrReader} {
		m := invoice(ebms.Part{ContentType: "text/plain", Compressed: true, Payload: streamed{link.Bytes(text.Bytes()), wrap}})
		var got string
		for _, reference := range pack(t, m, signed()).references {
			got += fmt.Sprintf("%.4x ", reference.Digest)
		}
		if want := "acd5f08d bd36baff 584797f2 "; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
