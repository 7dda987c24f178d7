package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestNumberedMessagesKeepTheirPlaceInTheGroupWhenTheirRouteNoLongerLeadsToAPeer(t *testing.T) {
	toPeer := routed(engine.PeerLink, func(c *engine.Config) {
		c.Peers = map[string]engine.Peer{"b": {}}
		c.Parties = map[string]engine.Party{"a": {MaySendTo: []string{"b"}}, "b": {}}
	})
	toMailbox := toPeer
	toMailbox.Routes = routed(engine.Mailbox).Routes
	run(t, toPeer, func(_ *testing.T, n *node) {
		n.send("g/1", numbered(1))
		n.send("g/plain")
		for _, number := range []uint64{3, 2, 4} {
			n.send(fmt.Sprint("g/", number), numbered(number))
		}
		n.check(n.restartWith(toMailbox))
		n.verify()
		n.want(ids(n.drain("b")), "1", "plain", "2", "3", "4")
	})
}

func TestNumberThatAProgramTookOutOfTurnPassesNoEarlierOne(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		n.send("g/2", numbered(2))
		n.next(n.resume(engine.PeerLink, 0), 1)
		n.fromPeer("b", outcome("2", hop.Delivered))
		n.check(n.restartWith(routed(engine.Mailbox, withPeers)))
		n.send("g/1", numbered(1))
		n.want(ids(n.drain("b")), "1")
	})
}

func TestPartyCannotSayWhereItsGroupStands(t *testing.T) {
	run(t, routed(engine.Mailbox), func(_ *testing.T, n *node) {
		n.send("g/2", numbered(2), func(s *link.Submission) { s.Passed, s.PassedAt = 1, uint64(time.Now().UnixMicro()) })
		n.send("g/1", numbered(1))
		n.want(ids(n.drain("b")), "1", "2")
	})
}
