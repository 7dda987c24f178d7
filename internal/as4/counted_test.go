package as4_test

import (
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func TestRefusalOfAPushedOrPulledMessageIsCounted(t *testing.T) {
	for route, pull := range map[string]string{"as4: {}": "", pulledRoute: `pull: ["urn:orders"]`} {
		run(t, func(t *testing.T, w world) {
			erp := w.east(setup{route: route}).As("erp")
			west := w.west(setup{agreement: "deliver_to: shop, actions: Order, " + pull})
			erp.Send("west", "1", "hello", "Relay-Type", "Cancel")
			erp.Await("1", hop.Failed)
			for _, way := range admin[engine.WayIn](t, west, "ways-in") {
				if way.Name == "party/east" && way.Counts.Refused == 1 && strings.Contains(way.LastError, "EBMS:0001") {
					return
				}
			}
			t.Errorf("with the route %s, no refusal is counted", route)
		})
	}
}
