package engine_test

import (
	"slices"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

func TestPeerThatTakesNoOutcomesCannotFillTheDiskWithThem(t *testing.T) {
	run(t, routed(engine.Mailbox, withPeers, withPeerQuota), func(t *testing.T, n *node) {
		request := link.Request{Way: link.FromPeer, Name: "up", Messages: []link.Submission{submission("1")}}
		n.fromPeer("up", request)
		n.drain("b")
		n.write(func(tx store.Tx) { tx.Add(store.OwedBytes("up"), 64<<20) })
		request.Messages = slices.Repeat(request.Messages, 2000)
		n.fromPeer("up", request)
		_, err := n.Accept(t.Context(), request)
		n.refused(err, hop.QuotaExceeded)

		// Its own outcomes still pass, as do other peers' messages.
		n.fromPeer("up", outcome("2", hop.Delivered))
		n.fromPeer("other", link.Request{Messages: request.Messages[:1]})
		_, through, err := n.Outcomes("up").Next(0, 200<<10)
		n.check(err)
		n.check(n.Outcomes("up").Confirm(t.Context(), through))
		n.fromPeer("up", request)
	})
}
