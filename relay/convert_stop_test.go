package relay

import (
	"bytes"
	"compress/gzip"
	"errors"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
)

// endlessGzip returns two layers of gzip that would take minutes to unpack.
func endlessGzip(t *testing.T) []byte {
	pack := func(data []byte) []byte {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err := w.Write(data)
		if err = errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
		return packed.Bytes()
	}
	// Gzip files that are joined unpack as one.
	gibibyte := pack(bytes.Repeat(pack(make([]byte, 1<<20)), 1<<10))
	return bytes.Repeat(gibibyte, 200)
}

func isConverting() bool {
	stacks := make([]byte, 4<<20)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("convert.(*conversion).run"))
}

func TestCloseEndsAConversionAtTheDeadline(t *testing.T) {
	receiver := httptest.NewServer(http.NotFoundHandler())
	defer receiver.Close()
	node := serveText(t, `
drain_timeout: 50ms
routes: [{to: b, webhook: {url: "`+receiver.URL+`"}, convert: {gunzip: true, max_size: 1000GiB}}]`)
	node.post(t, "/v1/to/b", string(endlessGzip(t)), http.StatusAccepted, "Content-Encoding", "gzip, gzip")
	await(t, "the conversion", isConverting)
	if err := receive(t, closeInBackground(node)); err != nil {
		t.Fatal(err)
	}
}
