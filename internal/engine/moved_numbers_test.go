package engine_test

import (
	"fmt"
	"testing"

	"github.com/relay/relay/internal/engine"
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
