package peer_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

var (
	linkToken = lab.Token("link")
	parties   = fmt.Sprintf("parties: {acme: {token: %s, may_send_to: ['*']}, erp: {token: %s, may_send_to: ['*']}}\n", lab.Token("acme"), lab.Token("erp"))
	trusted   = "token: " + linkToken + ", may_send_as: ['*'], may_send_to: ['*']"
)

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
