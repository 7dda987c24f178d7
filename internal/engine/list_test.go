package engine_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// wantSmallPages follows a list to its end. list returns a page, its number of items, and its next.
func (n *node) wantSmallPages(items int, list func(engine.Paging) (any, int, string)) {
	n.t.Helper()
	for paging := (engine.Paging{Limit: 1000}); ; {
		page, count, next := list(paging)
		text, err := json.Marshal(page)
		n.check(err)
		if len(text) > 600<<10 {
			n.t.Errorf("a page has %d bytes", len(text))
		}
		items -= count
		paging.After = next
		if next == "" {
			break
		}
	}
	if items != 0 {
		n.t.Errorf("the pages lack %d items", items)
	}
}

func TestPageEndsAtANumberOfBytes(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		// In JSON each of these takes six bytes.
		long := strings.Repeat("<", 250)
		var request link.Request
		for _, id := range series("%d"+long, 300) {
			request.Messages = append(request.Messages, submission(id, func(s *link.Submission) { s.Group = long }))
		}
		_, err := n.Accept(t.Context(), request)
		n.check(err)
		n.wantSmallPages(300, func(paging engine.Paging) (any, int, string) {
			page, err := n.List("a", engine.Query{Paging: paging})
			n.check(err)
			return page, len(page.Items), page.Next
		})
		n.wantSmallPages(300, func(paging engine.Paging) (any, int, string) {
			page, err := n.DryRun(t.Context(), "p", "b", "true", paging)
			n.check(err)
			return page, len(page.Items), page.Next
		})
	})
}

func TestSubscriptionKeepsFewBytesOfEarlierConsumers(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		long := func(i int) engine.Definition {
			return hooked("http://h/" + strings.Repeat("x", 30_000) + strconv.Itoa(i))
		}
		for i := range 2 {
			n.subscribe("s", atomically(long(i)))
			n.send("m" + strconv.Itoa(i))
		}
		_, _, err := n.Subscribe(t.Context(), named("s"), atomically(long(2)))
		n.refused(err, hop.Conflict)

		mended := long(2)
		mended.Continuity = engine.Continuity{}
		if status := n.subscribe("s", mended); status.Backlog != 2 {
			t.Errorf("%d copies wait for the new consumer", status.Backlog)
		}
	})
}
