package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func TestLateAckIsHonouredWhateverBecomesOfOtherMessages(t *testing.T) {
	for name, endOther := range map[string]func(*node){
		"expired": func(n *node) {
			n.send("other", expiring(35*time.Second))
			time.Sleep(40 * time.Second)
		},
		"discarded": func(n *node) {
			n.send("other")
			time.Sleep(40 * time.Second)
			n.check(n.Discard(n.t.Context(), "op", ref("other")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
				n.send("slow")
				lease := n.pull("b", 1)
				endOther(n)
				if state := n.status("other").State; state != hop.Failed {
					t.Errorf("the other message is %s", state)
				}
				n.ack("b", lease)
				n.want(ids(n.drain("b")))
			})
		})
	}
}

func TestMessageInALapsedLeaseStillExpires(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.send("slow", expiring(35*time.Second))
		n.pull("b", 1)
		time.Sleep(40 * time.Second)
		n.want(n.deadLetters(), "slow")
	})
}

// All timers share one goroutine, and each lapse takes a synced write.
func TestExpiryDoesNotWaitForTheLapsesOfOtherMessages(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.send("slow")
		_, err := n.Pull(t.Context(), "b", "b", engine.Pull{Lease: 100 * time.Millisecond})
		n.check(err)
		n.send("other", expiring(200*time.Millisecond))
		time.Sleep(300 * time.Millisecond)
		if state := n.status("other").State; state != hop.Failed {
			t.Errorf("the expired message is %s", state)
		}
		if trail := n.status("slow").Trail; len(trail) != 1 {
			t.Errorf("the timer counted another message's lapse: %v", trail)
		}
		time.Sleep(2 * time.Second)
		if trail := n.status("slow").Trail; len(trail) != 2 {
			t.Errorf("the lapse was not counted once: %v", trail)
		}
	})
}
