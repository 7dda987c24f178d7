package kafka

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// nodeForAnyName returns a node whose senders choose the topics.
func (k *testCluster) nodeForAnyName() *node {
	n := k.node("")
	n.options.NamedByParty = func(string) bool { return true }
	return n
}

func TestFloodOfMistypedRecipientsHoldsUpNobody(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		orders := k.topic(1)
		commits := k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Observe: true, Count: -1})
		n := k.nodeForAnyName().start()
		ids := numbered("m", 500)
		var messages []link.Submission
		for i, id := range ids {
			messages = append(messages, message(fmt.Sprint("typo", i%50), "", "mistyped "+id), message(orders, "g", id))
		}
		must(t, n.offer(messages...))
		n.await(ids[len(ids)-1], hop.Delivered)
		for _, id := range ids {
			n.awaitFailure("mistyped "+id, hop.UnknownRecipient)
		}
		k.expect(orders, ids...)
		n.expectNeverDown()
		if commits.Hits() > 10 {
			t.Errorf("it took %d transactions", commits.Hits())
		}
	})
}

func TestUnknownRecipientsMessagesArriveInOrderOnceItsTopicExists(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.nodeForAnyName().start()
		n.accept("late", "a", "b")
		n.awaitFailure("a", hop.UnknownRecipient)
		time.Sleep(time.Second)
		n.expectStored("b")
		must(t, k.fake.CreateTopic("late", 1, nil))
		must(t, n.engine.Retry(t.Context(), "operator", engine.Ref{From: sender, ID: "a"}))
		n.await("b", hop.Delivered)
		k.expect("late", "a", "b")
	})
}

func TestDenialIsATypoOnlyForATopicThatWasNeverWritten(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		orders := k.topic(1)
		deny := func(topic string) {
			k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: topic, Err: kerr.TopicAuthorizationFailed, Count: -1})
		}
		deny("ordrs")
		n := k.nodeForAnyName().start()
		n.accept("ordrs", "typo")
		n.deliver(orders, "a")
		n.awaitFailure("typo", hop.UnknownRecipient)
		n.expectNeverDown()

		deny(orders)
		n.start().accept(orders, "b")
		n.awaitDown("The link needs these ACLs")
		n.expectStored("b")
	})
}

func TestManyMistypedRecipientsAreLookedUpTogether(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		orders := k.topic(1)
		lookUps := k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Observe: true, Count: -1})
		n := k.nodeForAnyName().start()
		typos := numbered("typo", 1500)
		var messages []link.Submission
		for _, typo := range typos {
			messages = append(messages, message(typo, "", typo))
		}
		must(t, n.offer(append(messages, message(orders, "", "good"))...))
		n.await("good", hop.Delivered)
		for _, typo := range typos {
			n.awaitFailure(typo, hop.UnknownRecipient)
		}
		if lookUps.Hits() > 100 {
			t.Errorf("it took %d look-ups", lookUps.Hits())
		}
	})
}
