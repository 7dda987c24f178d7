package engine_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestBatchWithTooManyCopiesForOneChangeIsAcceptedAndLosesNone(t *testing.T) {
	const subscriptions, early, later = 100, 680, 20
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		for _, name := range series("s%d", subscriptions) {
			n.subscribe(name, into("x"))
		}
		heavy := func(s *link.Submission) { s.Properties = map[string]string{"note": strings.Repeat("x", 3500)} }
		// These wait for number 1, so they fill the request without the work of copying them.
		request := link.Request{Way: link.FromParty}
		for i, text := range series("g/early%d", early) {
			request.Messages = append(request.Messages, submission(text, numbered(uint64(i+2)), heavy))
		}
		for _, text := range slices.Concat(series("loose%d", later/2), series("h/%d", later/2)) {
			request.Messages = append(request.Messages, submission(text))
		}
		_, err := n.Accept(t.Context(), request)
		n.check(err)
		if copied := n.subscription("s1").Copied; copied > 0 {
			t.Errorf("the full request went on to copy %d messages", copied)
		}
		n.powerCut()
		originals := ids(n.collect("b", later))
		if copies := n.collect("x", later*subscriptions); len(originals) != later || len(copies) != later*subscriptions {
			t.Errorf("%d messages and %d copies arrived", len(originals), len(copies))
		}
		n.want(slices.DeleteFunc(originals, func(id string) bool { return strings.HasPrefix(id, "loose") }), series("%d", later/2)...)
	})
}
