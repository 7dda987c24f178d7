package compat

import (
	"io"
	"strings"
	"testing"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/relay"
)

// The first release kept no note of its parties, so only what they left behind shows them.
func TestJournalThatTheFirstReleaseUsedWithPartiesDoesNotStartOpen(t *testing.T) {
	a := unzip(t, "testdata/format-1.zip")
	for folder, name := range map[string]string{"hub": "hub", "hub-before-edge": "hub", "edge": "edge", "inside": "inside"} {
		ctx := host.With(t.Context(), host.Host{Disk: a.disk(t, folder)})
		node, err := relay.Open(ctx, relay.Config{Node: name, Data: "/data", Log: relay.Log{Output: io.Discard}})
		if err == nil {
			must(t, node.Close())
		}
		if err == nil || !strings.Contains(err.Error(), "has had parties or peers") {
			t.Errorf("%s: %v", folder, err)
		}
	}
}
