package peer_test

import (
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestTrafficFlowsBothWaysAndTheEdgeNeverDials(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		d := startDMZ(l, "", "")
		d.pulled().send(1, 20)
		d.pushed().send(1, 20)
		expect(t, d.erp, numbers(1, 20))
		expect(t, d.acme, numbers(1, 20))
		equal(t, "trail inward", trailOf(d.acme.Await("20", hop.Delivered)), "edge stored, edge forwarded, hub stored, hub delivered")
		equal(t, "trail outward", trailOf(d.erp.Await("20", hop.Delivered)), "hub stored, hub forwarded, edge stored, edge delivered")
		equal(t, "connections that the edge opened", d.edge.Dials(), 0)
	})
}
