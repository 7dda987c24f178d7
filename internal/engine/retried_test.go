package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestReceiptTimeoutStillHoldsForADeadLetterThatIsRetried(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.ReceiptTimeout = 10 * time.Second })
	run(t, config, func(t *testing.T, n *node) {
		n.send("1", expiring(time.Second))
		time.Sleep(20 * time.Second)
		n.check(n.Retry(t.Context(), "test", ref("1")))
		time.Sleep(20 * time.Second)
		if !n.status("1").Overdue {
			t.Error("nobody has taken the message, and it is not overdue")
		}
	})
}

func TestRetryLiftsTheExpiryOfAMessageThatFailedAtTheDoor(t *testing.T) {
	run(t, routed(engine.Mailbox, withWaysIn), func(t *testing.T, n *node) {
		n.arrive(link.FromSource, "in", submission("g/1", doorFaults["transport's fault"], expiring(time.Second)))
		time.Sleep(2 * time.Second)
		n.check(n.Retry(t.Context(), "op", ref("1")))
		n.want(ids(n.drain("b")), "1")
	})
}
