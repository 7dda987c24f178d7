package convert

import (
	"bytes"
	"compress/gzip"
	"errors"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

func TestUnpackedFileIsNoLongerNamedAsGzip(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte("a,b\n"))
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ contentType, name, want string }{
		{"application/gzip", "report.csv.gz", "report.csv"},
		{"application/gzip", "REPORT.GZ", "REPORT"},
		{"application/gzip", "report.csv", "report.csv"},
		{"application/octet-stream", "packed.gz", "packed.gz"},
	} {
		stored := map[string]string{"filename": c.name}
		m := link.Message{Envelope: hop.Envelope{ContentType: c.contentType, Properties: stored}, Payload: link.Bytes(packed.Bytes())}
		err := New(Options{Gunzip: true, MaxSize: 100})(t.Context(), &m)
		if err != nil || m.Properties["filename"] != c.want || stored["filename"] != c.name {
			t.Errorf("%+v: got %v, and stored is %v: %v", c, m.Properties, stored, err)
		}
	}
}
