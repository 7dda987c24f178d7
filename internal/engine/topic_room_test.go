package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func withRoomForTwoCopies(c *engine.Config) { c.Subscribing.Defaults.Quota = 500 }

func TestTopicsMessageThatNoSubscriptionHasRoomForFailsAndIsRetriedInOrder(t *testing.T) {
	run(t, unrouted(withRoomForTwoCopies), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		n.sendAll("g/1", "g/2", "g/3", "g/4", "g/5", "g/6")
		n.wantTrail("3", hop.Failed, "stored", "not-copied:QuotaExceeded", "failed:QuotaExceeded")
		n.powerCut()
		n.wantCopies("x", "1@1", "2@1")
		n.check(n.Retry(t.Context(), "op", ref("3")))
		n.want(n.deadLetters(), "5")
		n.verify()
		n.wantCopies("x", "3@1", "4@1")
		n.check(n.Retry(t.Context(), "op", ref("5")))
		n.wantCopies("x", "5@1", "6@1")
		n.verify()
	})
}

func TestTopicsMessageIsDeliveredIfOneSubscriptionHasRoom(t *testing.T) {
	run(t, unrouted(withRoomForTwoCopies), func(_ *testing.T, n *node) {
		n.subscribe("idle", into("x"))
		n.sendAll("g/1", "g/2")
		n.subscribe("reads", into("y"))
		n.send("g/3")
		n.wantTrail("3", hop.Delivered, "stored", "not-copied:QuotaExceeded", "delivered")
		n.wantCopies("y", "3@1")
	})
}

func TestTopicsMessageThatWasKeptForASubscriptionWaitsUntilThatHasRoom(t *testing.T) {
	run(t, unrouted(withRoomForTwoCopies, pricedFilters(func(int) {})), func(_ *testing.T, n *node) {
		n.subscribe("s", filtered(into("x"), "50000"))
		n.sendAll(series("g/%d", 6)...)
		time.Sleep(2 * time.Second)
		if s := n.subscription("s"); s.Copied != 2 || s.Unjudged != 4 {
			n.t.Fatalf("%d copied, %d unjudged and %d missed", s.Copied, s.Unjudged, s.OverQuota.Count)
		}
		n.want(versions(n.collect("x", 6)), series("%d@1", 6)...)
	})
}

func TestFullSubscriberOfATopicStopsNoOtherAndMissesNothingThatOnlyItWants(t *testing.T) {
	run(t, unrouted(withRoomForTwoCopies), func(_ *testing.T, n *node) {
		n.subscribe("idle", filtered(into("x"), `envelope.id.startsWith("x")`))
		n.subscribe("reads", filtered(into("y"), `envelope.id.startsWith("y")`))
		n.sendAll("g/x1", "g/x2", "g/x3", "g/y1", "g/x4")
		n.send("g/y2")
		n.powerCut()
		n.wantCopies("y", "y1@1", "y2@1")
		n.want(n.deadLetters())
		n.wantCopies("x", "x1@1", "x2@1", "x3@1", "x4@1")
		n.verify()
	})
}

func TestFullSubscriberOfATopicIsStillKeptToItsShareOfTheDisk(t *testing.T) {
	adjust := func(c *engine.Config) {
		c.Routes, c.Defaults.QuotaIsSet = c.Routes[1:], true
		withRoomForTwoCopies(c)
	}
	onTinyDisk(t, adjust, func(_ *testing.T, n *node) {
		n.subscribe("idle", into("x"))
		n.subscribe("reads", filtered(into("y"), `envelope.id.startsWith("y")`))
		for _, text := range series("g/x%d", 12) {
			n.send(text, carrying(strings.Repeat("x", tinyRoom/8)))
			time.Sleep(2 * time.Second)
		}
		if s := n.subscription("idle"); s.Copied+s.Unjudged > 9 || len(n.deadLetters()) != 1 {
			n.t.Fatalf("%d copied and %d unjudged, with the dead letters %q", s.Copied, s.Unjudged, n.deadLetters())
		}
	})
}
