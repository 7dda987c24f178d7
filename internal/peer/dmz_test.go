package peer_test

import (
	"testing"
	"time"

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

func TestEdgeBeyondItsRightsMakesDeadLettersAndSpoilsNothing(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge := l.Start("edge", parties+"routes: [{to: '*', peer: hub}]\npeers: {hub: {token: "+linkToken+"}}")
		hub := l.Start("hub", parties+"routes: [{to: '*', mailbox: {}}]\n"+
			"peers: {edge: {url: 'http://edge', token: "+linkToken+", may_send_as: ['*', acme, '!erp'], may_send_to: ['*', '!acme']}}")
		edge.As("erp").Send("erp", "2", "forged")
		edge.As("acme").Send("acme", "excluded", "")
		edge.As("acme").Send("erp", "1", payloadOf("1"))
		for party, id := range map[string]string{"erp": "2", "acme": "excluded"} {
			equal(t, "trail", trailOf(edge.As(party).Await(id, hop.Failed)), "edge stored, edge forwarded, hub stored, hub failed Forbidden")
		}
		equal(t, "dead letters", len(hub.DeadLetters()), 2)
		edge.As("acme").Await("1", hop.Forwarded)

		// The real erp still has the id, and its group is not held.
		equal(t, "duplicate", hub.As("erp").Send("erp", "2", payloadOf("2")).Duplicate, false)
		expect(t, hub.As("erp"), numbers(1, 2))
		expect(t, hub.As("acme"), nil)
	})
}

func TestPeerWithoutRightsMaySendNothing(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge := startEdge(l, "", "token: "+linkToken)
		hub := l.Start("hub", parties+hubRoutes+"peers: {edge: {url: 'http://edge', token: "+linkToken+"}}")
		edge.As("acme").Send("erp", "1", "")
		edge.As("acme").Await("1", hop.Failed)
		expect(t, hub.As("erp"), nil)
	})
}

func TestAtItsQuotaAPeersMessagesWaitAndItsOutcomesPass(t *testing.T) {
	const settings = "quota: 1KiB, limits: {batch: 1}"
	eachWay(t, settings, settings, func(t *testing.T, l *lab.Lab, f flow) {
		f.send(1, 30)
		awaitDown(l, f.first, f.last.Config.Node, "has no room")
		equal(t, "state", f.sender.Status("30").State, hop.Stored)

		from := map[string]string{"erp": "acme", "acme": "erp"}[f.to]
		f.recipient.Send(from, "1", payloadOf("1"))
		expect(t, f.sender, numbers(1, 1))
		f.recipient.Await("1", hop.Delivered)

		expect(t, f.recipient, numbers(1, 30))
		awaitUp(l, f.first, f.last.Config.Node)
		equal(t, "dead letters", len(f.first.DeadLetters())+len(f.last.DeadLetters()), 0)
	})
}

func TestRetentionZeroLeavesNoSettledPayloadOnTheEdge(t *testing.T) {
	for name, way := range map[string]func(dmz) flow{"inward": dmz.pulled, "outward": dmz.pushed} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				f := way(startDMZ(l, "", ""))
				f.edge.Config.Retention = new(time.Duration(0))
				f.edge.Restart()
				payloads := [][]byte{noise(1, 200), noise(2, 100_000), noise(3, 2<<20)}
				for i, id := range numbers(1, len(payloads)) {
					f.sender.Send(f.to, id, string(payloads[i]))
				}
				f.sender.Await("3", hop.Forwarded)
				time.Sleep(time.Minute)
				for i, payload := range payloads {
					if len(f.edge.FilesWith(payload[100:132])) == 0 {
						t.Errorf("payload %d is not found while it is unsettled", i+1)
					}
				}
				expectPayloads(t, f.recipient, payloads...)
				for i, payload := range payloads {
					if files := f.edge.FilesWith(payload[100:132]); len(files) > 0 {
						t.Errorf("payload %d can be read in %v", i+1, files)
					}
				}
				f.sender.Await("3", hop.Delivered)
			})
		})
	}
}
