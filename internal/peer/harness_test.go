package peer_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

var (
	linkToken = lab.Token("link")
	parties   = fmt.Sprintf("parties: {acme: {token: %s, may_send_to: ['*']}, erp: {token: %s, may_send_to: ['*']}}\n", lab.Token("acme"), lab.Token("erp"))
	trusted   = "token: " + linkToken + ", " + anyone
)

// anyone names the parties, since the tests give every node the same ones.
const anyone = "may_send_as: ['*', acme, globex, erp, crm], may_send_to: ['*']"

const (
	edgeRoutes = "routes: [{to: erp, peer: hub}, {to: acme, mailbox: {}}]\n"
	hubRoutes  = "routes: [{to: acme, peer: edge}, {to: erp, mailbox: {}}]\n"
)

// A dmz has acme at the edge and erp at the hub, which dials the edge through a gateway.
type dmz struct {
	edge, hub *lab.Node
	gateway   *lab.Gateway
	acme, erp lab.Party
}

// startDMZ takes further settings for each node's entry of the other.
func startDMZ(l *lab.Lab, atEdge, atHub string) dmz {
	d := dmz{gateway: l.Gateway("gateway", "edge")}
	d.edge = l.Start("edge", parties+edgeRoutes+"peers: {hub: {"+trusted+", "+atEdge+"}}")
	d.hub = l.Start("hub", parties+hubRoutes+"peers: {edge: {url: 'http://gateway', "+trusted+", "+atHub+"}}")
	d.acme, d.erp = d.edge.As("acme"), d.hub.As("erp")
	return d
}

// A flow is one direction of a dmz.
type flow struct {
	dmz
	first, last       *lab.Node
	sender, recipient lab.Party
	to                string
}

func (d dmz) pulled() flow { return flow{d, d.edge, d.hub, d.acme, d.erp, "erp"} }
func (d dmz) pushed() flow { return flow{d, d.hub, d.edge, d.erp, d.acme, "acme"} }

// eachWay runs a test for messages that are pulled, and for messages that are pushed.
func eachWay(t *testing.T, atEdge, atHub string, test func(*testing.T, *lab.Lab, flow)) {
	t.Helper()
	for name, way := range map[string]func(dmz) flow{"pulled": dmz.pulled, "pushed": dmz.pushed} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) { test(t, l, way(startDMZ(l, atEdge, atHub))) })
		})
	}
}

// send sends the messages whose ids are the numbers from first to last.
func (f flow) send(first, last int) {
	for _, id := range numbers(first, last) {
		f.sender.Send(f.to, id, payloadOf(id))
	}
}

func payloadOf(id string) string { return "invoice " + id }

func numbers(first, last int) (ids []string) {
	for i := first; i <= last; i++ {
		ids = append(ids, strconv.Itoa(i))
	}
	return ids
}

// expect empties a mailbox, which must give these messages of flow.send in this order, and no other.
func expect(t *testing.T, recipient lab.Party, want []string) {
	t.Helper()
	var got []string
	for _, letter := range recipient.Collect(len(want)) {
		if got = append(got, letter.ID); string(letter.Body) != payloadOf(letter.ID) {
			t.Errorf("message %s has the payload %.50q", letter.ID, letter.Body)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the mailbox gave %v, want %v", got, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func trailOf(status engine.Status) string {
	var steps []string
	for _, event := range status.Trail {
		steps = append(steps, strings.TrimSpace(event.Node+" "+event.Event+" "+string(event.Code)))
	}
	return strings.Join(steps, ", ")
}

// noise returns bytes that no compression hides.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// batches returns the bodies that carried messages or fragments, whichever way.
func (d dmz) batches() (bodies []*channel.Body) {
	for _, call := range d.gateway.Calls() {
		for _, body := range []*channel.Body{call.Body, call.Answer().Body} {
			if len(body.Messages)+len(body.Data) > 0 {
				bodies = append(bodies, body)
			}
		}
	}
	return bodies
}

// whileApart does something while no request crosses the gateway, and no answer.
func (d dmz) whileApart(do func()) {
	d.gateway.Meddle(func(*lab.Call) *lab.Answer { return nil })
	time.Sleep(time.Minute)
	do()
	d.gateway.Meddle((*lab.Call).Forward)
}

func awaitDown(l *lab.Lab, n *lab.Node, peer, why string) {
	l.Await(n.Config.Node+" to show its link as down with "+why, func() bool {
		link := n.Link(peer)
		return link.Health == "down" && strings.Contains(link.LastError, why)
	})
}

func awaitUp(l *lab.Lab, n *lab.Node, peer string) {
	l.Await(n.Config.Node+" to show its link as up", func() bool { return n.Link(peer).Health == "up" })
}

// bothWays sees a few messages through in each direction, and their outcomes back.
func bothWays(t *testing.T, edge, hub *lab.Node) {
	t.Helper()
	d := dmz{edge: edge, hub: hub, acme: edge.As("acme"), erp: hub.As("erp")}
	for _, f := range []flow{d.pulled(), d.pushed()} {
		f.send(1, 3)
		expect(t, f.recipient, numbers(1, 3))
		f.sender.Await("3", hop.Delivered)
	}
}

// reconfigure restarts a node with other settings for a peer.
func reconfigure(n *lab.Node, name string, edit func(*relay.Peer)) {
	peer := n.Config.Peers[name]
	edit(&peer)
	n.Config.Peers[name] = peer
	n.Restart()
}
