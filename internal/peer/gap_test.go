package peer_test

import (
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// sendNumbered sends 4 KiB under each of some numbers, one at a time.
func sendNumbered(sender lab.Party, ids []string) {
	for _, id := range ids {
		sender.Send("erp", id, strings.Repeat("x", 4<<10), "Relay-Sequence", id)
		time.Sleep(100 * time.Millisecond)
	}
}

func TestMissingNumberIsNotHeldBackForThoseThatWaitForIt(t *testing.T) {
	for name, last := range map[string]int{"beyond the share": 13, "beyond the quota": 24} {
		t.Run(name, func(t *testing.T) {
			overEachLink(t, smallQuota, func(t *testing.T, _ *lab.Lab, s slowLine) {
				sendNumbered(s.acme, numbers(2, last))
				s.acme.Send("erp", "other", "", "Relay-Group", "apart")
				time.Sleep(time.Second)
				expectToPass(t, s.globex, s.last.As("crm"), "crm")
				expectIDs(t, s.erp, "other")
				sendNumbered(s.acme, numbers(1, 1))
				expectIDs(t, s.erp, numbers(1, last)...)
			})
		})
	}
}

// startNarrowChain has a small quota for the edge at the hub.
func startNarrowChain(l *lab.Lab) flow {
	c := startChain(l, "mailbox: {}")
	reconfigure(c.hub, "edge", func(p *relay.Peer) { p.Quota = 64 << 10 })
	return c
}

func TestMiddleHopDoesNotHoldBackANumberThatTheLastWaitsFor(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := startNarrowChain(l)
		sendNumbered(c.sender, append(numbers(2, 24), "1"))
		expectIDs(t, c.recipient, numbers(1, 24)...)
	})
}

func TestNumberedFlowWithoutAGapIsHeldBackAtEveryHop(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := startNarrowChain(l)
		reconfigure(c.last, "hub", func(p *relay.Peer) { p.Quota = 64 << 10 })
		awaitUp(l, c.hub, "inside")
		sendNumbered(c.sender, numbers(1, 24))
		awaitDown(l, c.first, "hub", `has no room for messages from "acme" to "erp"`)
		expectIDs(t, c.recipient, numbers(1, 24)...)
	})
}
