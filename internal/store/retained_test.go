package store

import (
	"strings"
	"testing"

	"github.com/relay/relay/hop"
)

func TestRetainedBytesHaveEveryEnvelopeAndNoPayloadTwice(t *testing.T) {
	const note, payload, slack = 5000, 2000, 100
	for name, c := range map[string]struct {
		record Record
		want   int64
	}{
		"a message":                     {Record{}, note + payload},
		"a message in a file":           {Record{File: "f"}, note + payload},
		"a message that shares":         {Record{Shared: 1}, note + payload},
		"a copy with its own payload":   {Record{Copy: &Copy{}}, note + payload},
		"a copy of a message in a file": {Record{Copy: &Copy{}, File: "f"}, note},
		"a copy that shares":            {Record{Copy: &Copy{}, Shared: 1}, note},
		"a replay of a file":            {Record{Envelope: hop.Envelope{Derived: hop.Replay}, File: "f"}, note},
		"a peer's replay":               {Record{Envelope: hop.Envelope{Derived: hop.Replay}, File: "f", Via: "edge"}, note + payload},
	} {
		c.record.Envelope.Size, c.record.Envelope.Properties = payload, map[string]string{"note": strings.Repeat("x", note)}
		// A record is slimmed while it is out, perhaps more than once.
		for slimmed := range 3 {
			var retained Retained
			retained.Add(1, &c.record)
			if retained.Bytes < c.want || retained.Bytes > c.want+slack {
				t.Errorf("%s, slimmed %d times, counts %d bytes, want about %d", name, slimmed, retained.Bytes, c.want)
			}
			c.record.Slim()
		}
	}
}
