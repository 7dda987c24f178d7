package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// expectLoss checks that the only dead letter is a relay.lost for a recipient, and that its reason contains text.
func (n *node) expectLoss(to, text string) {
	n.t.Helper()
	dead, err := n.engine.DeadLetters("", engine.Paging{Limit: 10})
	must(n.t, err)
	if len(dead.Items) != 1 {
		n.t.Fatalf("there are %d dead letters, want one: %+v", len(dead.Items), dead.Items)
	}
	letter := dead.Items[0]
	reason := fmt.Sprint(letter.Trail)
	if letter.To != to || letter.Envelope.Type != "relay.lost" || letter.Envelope.Validate() != nil || !strings.Contains(reason, text) {
		n.t.Fatalf("the dead letter is %+v, want a valid one with %q", letter, text)
	}
}

func TestDeferredRecordsOfATopicThatIsMadeAnewLeaveADeadLetter(t *testing.T) {
	for name, to := range map[string]string{"short name": "dead", "long name": strings.Repeat("d", 250)} {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				topic := k.topic(1)
				k.produce(append(addressedTo(topic, to, numbered("d", 100)...), addressedTo(topic, "live", "before")...)...)
				n := k.byHeader(topic)
				n.parties[to] = engine.Party{}
				n.start().expectAll("live", "before")
				must(t, k.fake.DeleteTopic(topic))
				must(t, k.fake.CreateTopic(topic, 1, nil))
				k.produce(addressedTo(topic, "live", "after")...)
				n.awaitStopped(engine.Source, "created anew")
				n.resume(engine.Source, &link.Position{Edge: link.Earliest})
				// The dead letter waits for room, which must hold up nobody else.
				n.expectAll("live", "after")

				n.disk = n.snapshot()
				n.start().takeAll(to)
				n.expectLoss(to, "to 99 of")
			})
		})
	}
}

func TestDeferredRecordsThatCompactionTakesLeaveADeadLetter(t *testing.T) {
	withFake(t, func(_ *testing.T, k *testCluster) {
		topic, values := k.topic(1, "cleanup.policy", "compact"), numbered("d", 100)
		forDead, forLive := addressedTo(topic, "dead", values...), addressedTo(topic, "live", "l1", "l2", "l3")
		for _, r := range slices.Concat(forDead, forLive) {
			r.Key = r.Value
		}
		k.produce(forDead...)
		n := k.byHeader(topic).start()
		forLive[0].Key, forLive[1].Key = forDead[60].Key, forDead[99].Key
		for _, r := range forLive {
			k.produce(r)
		}
		n.expectAll("live", "l1", "l2", "l3")
		k.fake.Compact()
		n.expectAll("dead", slices.Concat(values[:60], values[61:99])...)
		n.expectLoss("dead", "2 of the records")
	})
}

func TestDeferredRecordsThatACutTakesLeaveADeadLetter(t *testing.T) {
	withLossyFake(t, func(_ *testing.T, k *lossyCluster) {
		topic, values := k.topic(1), numbered("d", 100)
		k.produce(addressedTo(topic, "dead", values[:80]...)...)
		cut := k.cutPoint()
		k.produce(append(addressedTo(topic, "dead", values[80:]...), addressedTo(topic, "live", "l")...)...)
		n := k.byHeader(topic).start()
		n.expectAll("live", "l")
		cut()
		n.awaitStopped(engine.Source, "cut back to offset 80")
		n.awaitStopped(engine.Source, "without a position")
		n.resume(engine.Source, nil)
		n.expectAll("dead", values[:80]...)
		n.start().expectAll("dead")
		n.expectLoss("dead", "to 99 of")
	})
}

func TestGoingBackAmongDeferredRecordsReportsNoLoss(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic, values := k.topic(1), numbered("d", 100)
		k.produce(append(addressedTo(topic, "dead", values...), addressedTo(topic, "live", "l")...)...)
		n := k.byHeader(topic).start()
		n.expectAll("live", "l")
		must(t, n.engine.Pause(t.Context(), "operator", n.linkName(engine.Source)))
		n.resume(engine.Source, &link.Position{Offsets: map[int32]int64{0: 80}})
		time.Sleep(time.Second)
		n.expectAll("dead", values...)
		n.expectNoDeadLetter()
	})
}

func (n *node) expectNoDeadLetter() {
	n.t.Helper()
	dead, err := n.engine.DeadLetters("", engine.Paging{Limit: 10})
	must(n.t, err)
	if len(dead.Items) > 0 {
		n.t.Fatalf("there are dead letters: %+v", dead.Items)
	}
}
