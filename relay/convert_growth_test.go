package relay_test

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestGzipUnpacksInProportionToWhatWasSentUnlessMaxSizeIsSet(t *testing.T) {
	pack := func(data []byte) []byte {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		if _, err := w.Write(data); err != nil {
			t.Fatal(err)
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
		return packed.Bytes()
	}
	// Gzip files that are joined unpack as one.
	mebibyte := pack(make([]byte, 1<<20))
	large := bytes.Repeat(mebibyte, 17)
	for name, c := range map[string]struct {
		settings, encoding string
		payload            []byte
		dead               int
	}{
		"one layer, small":     {"", "gzip", mebibyte, 0},
		"one layer, large":     {"", "gzip", large, 1},
		"one layer, max_size":  {", max_size: 20MiB", "gzip", large, 0},
		"two layers, small":    {"", "gzip, gzip", pack(mebibyte), 0},
		"two layers, large":    {"", "gzip, gzip", pack(large), 1},
		"two layers, max_size": {", max_size: 20MiB", "gzip, gzip", pack(large), 0},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				n := l.Start("hub", "routes: [{to: live, mailbox: {}, convert: {gunzip: true"+c.settings+"}}]"+twoSenders)
				n.As("flood").Send("live", "packed", string(c.payload), "Content-Encoding", c.encoding)
				n.As("live").Call(http.MethodPost, "/v1/mailboxes/live/pull?wait="+time.Second.String(), "")
				if dead := n.DeadLetters(); len(dead) != c.dead {
					t.Errorf("%d bytes made %d dead letters, want %d", len(c.payload), len(dead), c.dead)
				}
			})
		})
	}
}
