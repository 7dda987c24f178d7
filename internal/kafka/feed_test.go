package kafka

import (
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestNextBatchIsTakenDuringACommitAndSurvivesACrashThere(t *testing.T) {
	for name, fault := range commitFaults {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				topic := k.topic(1)
				n := k.node(topic).start()
				ids := numbered("m", 2+4*firstWindow)
				n.deliver("orders", ids[0])
				var offered uint64
				k.atCommit.Store(new(func() commitFault {
					time.Sleep(time.Second)
					_, offered = n.engine.Stream(engine.Kafka, routeName).Marks()
					return fault
				}))
				n.accept("orders", ids[1:]...)
				k.eventually("the commit to fail", k.away.Load)
				n.disk = n.snapshot()
				n.stop()
				if offered != uint64(len(ids)) {
					t.Errorf("%d of %d messages were taken during the commit", offered, len(ids))
				}
				k.away.Store(false)
				n.start().await(ids[len(ids)-1], hop.Delivered)
				k.expect(topic, ids...)
			})
		})
	}
}

func TestRefusalTakesBackTheBatchThatWasReadAhead(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1, "max.message.bytes", "2000")
		n := k.node(topic).start()
		ids := numbered("m", 2*firstWindow)
		var messages []link.Submission
		for _, id := range ids {
			messages = append(messages, message("orders", "free", id))
		}
		messages = slices.Insert(messages, firstWindow+10, message("orders", "held", "follower"))
		must(t, n.offer(slices.Insert(messages, 10, sized(message("orders", "held", "large"), 5000))...))
		n.awaitFailure("large", hop.TooLarge)
		n.await(ids[len(ids)-1], hop.Delivered)
		n.expectStored("follower")
		k.expect(topic, ids...)
	})
}

func TestOnlyABusyLinkThatHasCaughtUpGathers(t *testing.T) {
	for _, c := range []struct {
		name                   string
		window, messages, size int
		want                   time.Duration
	}{
		{"quiet", maxWindow, 50, 1024, 0},
		{"busy", maxWindow, 200, 1024, 20*time.Millisecond - transactionPause},
		{"very busy", maxWindow, 1500, 1024, maxGather - transactionPause},
		{"backlog of small ones", maxWindow, maxWindow, 0, 0},
		{"backlog of large ones", maxWindow, 127, 64 << 10, 0},
		{"backlog in a new session", firstWindow, 430, 1024, 0},
	} {
		limit := link.Limit{Messages: c.window, Bytes: int64(c.window) * bytesPerWindowSlot}
		if got := gatherAfter(c.messages, int64(c.messages*c.size), limit); got != c.want {
			t.Errorf("%s: waits %v more, want %v", c.name, got, c.want)
		}
	}
}
