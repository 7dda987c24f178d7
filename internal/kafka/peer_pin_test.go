package kafka

import (
	"slices"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

func TestPeerTakesANewPinOnlyOnceAllThatItSentIsSettled(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		edge, hub := k.pair()
		edge.start().cross(hub.start(), "first")
		groups := numbered("g", 12)
		// forward sends a message in each group, and reports whether the added partitions hold any message.
		forward := func(round string) bool {
			var messages []link.Submission
			for _, group := range groups {
				messages = append(messages, message(inbox, group, round+group))
			}
			must(t, edge.offer(messages...))
			k.eventually("the round to be sent", func() bool { return edge.status(round+groups[len(groups)-1]).State != hop.Stored })
			for _, r := range k.committed(edge.peer.Send) {
				if r.Key != nil && r.Partition >= 4 {
					return true
				}
			}
			return false
		}
		hub.stop()
		forward("a")
		_, err := k.admin().UpdatePartitions(t.Context(), 9, edge.peer.Send)
		must(t, err)
		edge.peer.PinPartitions = 9
		edge.start()
		if forward("b") {
			t.Error("groups moved while their earlier messages were unread")
		}

		var got []string
		for _, m := range hub.start().pull(2 * len(groups)) {
			got = append(got, m.ID)
		}
		for _, group := range groups {
			if slices.Index(got, "a"+group) > slices.Index(got, "b"+group) {
				t.Errorf("group %s is out of order in %q", group, got)
			}
			edge.await("a"+group, hop.Delivered)
			edge.await("b"+group, hop.Delivered)
		}
		if !forward("c") {
			t.Error("the added partitions stay unused")
		}
		hub.pull(len(groups))
	})
}
