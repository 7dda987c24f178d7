package main

import (
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestStatusNamesTheRecipientOfDeferredRecords(t *testing.T) {
	var s nodeStatus
	s.Time = time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
	deferred := link.Deferred{To: "acme", Records: 12, Oldest: s.Time.Add(-time.Hour), Expires: s.Time.Add(time.Hour)}
	s.Links = []engine.LinkStatus{{Name: "source/events", Health: engine.Up, Deferred: []link.Deferred{deferred}}}
	var out strings.Builder
	succeed(t, s.print(&out))
	if want := "source/events acme 12 1h0m0s 2030-01-02T01:00:00Z"; !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
		t.Errorf("the status lacks %q:\n%s", want, out.String())
	}
	if troubles := s.troubles(); len(troubles) != 1 || !strings.Contains(troubles[0], "source/events") {
		t.Errorf("the troubles are %q", troubles)
	}
}
