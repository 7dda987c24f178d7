package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
)

func TestTopicsMessageThatHasExpiredFailsAndIsCopiedOnlyByARetry(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		n.send("g/late", expiring(-time.Second))
		n.send("g/next")
		n.wantTrail("late", hop.Failed, "stored", "failed:Expired")
		n.want(n.deadLetters(), "late")
		n.wantCopies("x")
		n.powerCut()
		n.check(n.Retry(t.Context(), "op", ref("late")))
		n.wantCopies("x", "late@1", "next@1")
		n.verify()
	})
}

func TestTopicsMessageThatExpiresWhileItWaitsForItsTurnFails(t *testing.T) {
	run(t, unrouted(), func(_ *testing.T, n *node) {
		n.subscribe("s", into("x"))
		n.send("g/2", numbered(2), expiring(time.Second))
		time.Sleep(2 * time.Second)
		n.send("g/1", numbered(1))
		n.want(n.deadLetters(), "2")
		n.wantCopies("x", "1@1")
		n.verify()
	})
}
