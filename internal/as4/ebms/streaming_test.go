package ebms_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/link"
)

// largestRead notes the size of the largest buffer that it is asked to fill.
type largestRead struct {
	io.Reader
	size *int
}

func (l largestRead) Read(p []byte) (int, error) {
	*l.size = max(*l.size, len(p))
	return l.Reader.Read(p)
}

func TestEncryptedPartIsNeverWholeInMemory(t *testing.T) {
	var largest int
	watch := func(r io.Reader) io.Reader { return largestRead{r, &largest} }
	storage := ebms.Storage{Spool: func(_ context.Context, r io.Reader, _ int64) (link.Payload, func(), error) {
		var data strings.Builder
		_, err := io.Copy(&data, r)
		return streamed{link.Bytes([]byte(data.String())), watch}, func() {}, err
	}}
	m := invoice(zipped(part("a@x", "a/b", noise(2<<20))))
	packed, err := ebms.Pack(t.Context(), m, sealed(), storage)
	if err != nil {
		t.Fatal(err)
	}
	defer packed.Close()
	var body strings.Builder
	if _, err := io.Copy(&body, packed.Open()); err != nil {
		t.Fatal(err)
	}
	r, err := wire{contentType: packed.ContentType, body: body.String()}.open(mustBeSealed(), storage)
	if err != nil || largest > 128<<10 {
		t.Fatalf("got %v, with a buffer of %d bytes", err, largest)
	}
	wantPayloads(t, r, m.User.Parts)
}
