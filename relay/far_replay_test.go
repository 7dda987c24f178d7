package relay_test

import (
	"net/http"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

// startEdgeAndHub returns an edge that routes erp and crm to a hub, and lets a send to them.
func startEdgeAndHub(l *lab.Lab) (edge, hub *lab.Node) {
	const token = "0123456789abcdef"
	hub = l.Start("hub", partiesOf("erp", "crm")+`peers: {edge: {token: `+token+`, may_send_as: [a], may_send_to: [erp, crm]}}`)
	edge = l.Start("edge", partiesOf("a", "erp")+`peers: {hub: {url: "http://hub", token: `+token+`}}
routes: [{to: erp, peer: hub}, {to: crm, peer: hub}]`)
	return edge, hub
}

func TestRangeReplayAtAnEarlierHopGivesALaterPartyOnlyItsOwnMessages(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		edge, hub := startEdgeAndHub(l)
		deliver := func(id string) {
			edge.As("a").Send("erp", id, id, "Relay-Group", "one")
			hub.As("erp").Collect(1)
			edge.As("a").Await(id, hop.Delivered)
		}
		deliver("earlier")
		passOn(hub, "erp")
		deliver("later")

		edge.As("admin").Call(http.MethodPost, "/v1/admin/replay", `{"to":"erp","since":"1999-01-01T00:00:00Z","until":"2100-01-01T00:00:00Z"}`)
		if got := hub.As("erp").Collect(1); len(got) != 1 || got[0].Original != "later" {
			t.Fatalf("the later party got %v", idsOf(got))
		}
		dead := hub.DeadLetters()
		if len(dead) != 1 {
			t.Fatalf("the hub has %d dead letters", len(dead))
		}

		hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/"+dead[0].ID+"/discard", "")
		edge.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/earlier/replay", "")
		if got := hub.As("erp").Collect(1); len(got) != 1 || got[0].Original != "earlier" {
			t.Errorf("a replay by id brought %v", idsOf(got))
		}
	})
}
