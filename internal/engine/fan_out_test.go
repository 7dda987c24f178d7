package engine_test

import (
	"strings"
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

func TestBatchWithTooManyCopiesForOneChangeIsAcceptedAndLosesNone(t *testing.T) {
	const subscriptions, count = 20, 100
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		for _, name := range series("s%d", subscriptions) {
			n.subscribe(name, into(name))
		}
		heavy := func(s *link.Submission) { s.Properties = map[string]string{"note": strings.Repeat("x", 3500)} }
		request := link.Request{Way: link.FromParty}
		for _, text := range series("g/%d", count) {
			request.Messages = append(request.Messages, submission(text, heavy, carrying(strings.Repeat("y", 300))))
		}
		_, err := n.Accept(t.Context(), request)
		n.check(err)
		// Each copy takes a position, so the next original's shows how many the request's own change has made.
		n.check(n.Journal.View(func(raw *journal.Reader) error {
			r := store.Read(raw)
			if made := r.Record(r.Identity(ref("99")).Place).Position - count - subscriptions; made > subscriptions*count*2/3 {
				t.Errorf("one change made %d copies", made)
			}
			return nil
		}))
		n.powerCut()
		n.want(ids(n.drain("b")), series("%d", count)...)
		for _, name := range series("s%d", subscriptions) {
			n.want(versions(n.collect(name, count)), series("%d@1", count)...)
		}
	})
}
