package relay_test

import (
	"slices"
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestMissingNumberReleasesItsGroupAfterTheRouteHasChangedToAPeer(t *testing.T) {
	for way, change := range waysToChange {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("erp")+"peers: {edge: {token: "+lab.Token("link")+", may_send_as: [a], may_send_to: [erp]}}")
			edge := l.Start("edge", partiesOf("a", "erp")+`peers: {hub: {url: "http://hub", token: `+lab.Token("link")+"}}\nroutes: [{to: erp, mailbox: {}}]")
			edge.As("a").Send("erp", "2", "", "Relay-Sequence", "2")
			edge.Config.Routes = []relay.Route{{To: "erp", Peer: "hub"}}
			change(t, edge)
			edge.As("a").Send("erp", "1", "", "Relay-Sequence", "1")
			edge.As("a").Send("erp", "3", "", "Relay-Sequence", "3")
			if got := idsOf(hub.As("erp").Collect(1)); !slices.Equal(got, []string{"1", "2", "3"}) {
				t.Errorf("after a %s the recipient got %v", way, got)
			}
		})
	}
}
