package kafka

import (
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestRecordCarriesTheEnvelope(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("").start()
		const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		must(t, n.offer(link.Submission{Payload: link.Bytes(nil), Envelope: hop.Envelope{
			ID: "a", From: sender, To: "orders", Group: "größe", Sequence: 1, Last: true, Conversation: "c", InReplyTo: "q", Type: "order",
			ContentType: "text/plain", ContentEncoding: "gzip", TraceParent: trace, TraceState: "v=1", Expires: time.Date(2100, 1, 2, 3, 4, 5, 0, time.UTC),
			Properties: map[string]string{"note": strings.Repeat("n", 300)}, CloudEvent: map[string]string{"id": "e", "source": "/shop"},
		}}))
		n.await("a", hop.Delivered)

		r := k.committed("orders")[0]
		got := map[string]string{}
		for _, h := range r.Headers {
			got[h.Key] = string(h.Value)
		}
		want := map[string]string{
			"relay-id": "a", "relay-from": sender, "relay-to": "orders", "relay-group": "größe", "relay-sequence": "1", "relay-last": "true",
			"relay-conversation": "c", "relay-in-reply-to": "q", "relay-type": "order", "relay-expires": "2100-01-02T03:04:05Z",
			"content-type": "text/plain", "content-encoding": "gzip", "traceparent": trace, "tracestate": "v=1",
			"relay-property-note": strings.Repeat("n", 300), "ce_id": "e", "ce_source": "/shop",
		}
		if !maps.Equal(got, want) || string(r.Key) != "größe" {
			t.Errorf("key %q, headers %v", r.Key, got)
		}
		if r.Value == nil || len(r.Value) > 0 {
			t.Errorf("an empty payload became %#v", r.Value)
		}
	})
}

func TestRecipientThatCannotBeATopicIsRefusedAtTheDoor(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("").start()
		for _, to := range []string{"a b", "größe", "..", "__consumer_offsets", DefaultStateTopic, strings.Repeat("x", 250)} {
			if err := n.offer(message(to, "", "a")); hop.CodeOf(err) != hop.UnknownRecipient {
				t.Errorf("to %q: %v", to, err)
			}
		}
	})
}

func TestIdleLinkHoldsNoConnection(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("orders").start()
		time.Sleep(time.Hour)
		if dials := k.dials.Load(); dials != 0 {
			t.Fatalf("a link with nothing to send dialled %d times", dials)
		}
		n.deliver("orders", "a")
		time.Sleep(idleTimeout + time.Second)
		if open := k.connections.Load(); open != 0 {
			t.Fatalf("%d connections stay open", open)
		}
		n.deliver("orders", "b")
		n.stop()
		before := k.dials.Load()
		n.start()
		time.Sleep(time.Minute)
		if dials := k.dials.Load() - before; dials != 0 {
			t.Fatalf("a restarted link with nothing to send dialled %d times", dials)
		}
		k.expect("orders", "a", "b")
	})
}

func TestBacklogLeavesInFewTransactionsAfterAnOutage(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		commits := k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Observe: true, Count: -1})
		k.away.Store(true)
		n := k.node("orders").start()
		ids := numbered("m", 3000)
		n.accept("orders", ids...)
		time.Sleep(10 * time.Minute)
		n.expectStored(ids[0])
		k.away.Store(false)
		n.await(ids[len(ids)-1], hop.Delivered)
		k.expect("orders", ids...)
		if commits.Hits() > 5 {
			t.Errorf("it took %d transactions", commits.Hits())
		}
	})
}

func TestGroupsKeepTheirPartitionsWhenTheTopicGrows(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(3)
		n := k.node(topic).start()
		// send returns the partitions that each group has used so far.
		send := func(round string) map[string]map[int32]bool {
			var messages []link.Submission
			for _, group := range numbered("g", 30) {
				messages = append(messages, message("orders", group, round+group), message("orders", "", round+group+"-free"))
			}
			must(t, n.offer(messages...))
			n.await(messages[len(messages)-1].ID, hop.Delivered)
			used := map[string]map[int32]bool{}
			for _, r := range k.committed(topic) {
				if used[string(r.Key)] == nil {
					used[string(r.Key)] = map[int32]bool{}
				}
				used[string(r.Key)][r.Partition] = true
			}
			return used
		}
		send("a")
		_, err := k.admin().UpdatePartitions(t.Context(), 7, topic)
		must(t, err)
		n.start()
		for group, partitions := range send("b") {
			if group != "" && len(partitions) != 1 || group == "" && len(partitions) != 3 {
				t.Errorf("group %q used partitions %v", group, partitions)
			}
		}
		n.awaitLog("only the first 3 are used")

		n.options.PinPartitions = 7
		n.start()
		if used := send("c"); len(used[""]) != 7 {
			t.Errorf("with a new pin, records without a key used partitions %v", used[""])
		}
	})
}

func TestDoorGoesByTheTopicsLastKnownLimit(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1, "max.message.bytes", "3000000")
		n := k.node(topic).start()
		large := sized(message("orders", "g", "large"), 2_000_000)
		if err := n.offer(large); hop.CodeOf(err) != hop.TooLarge {
			t.Fatalf("before the limit is known: %v", err)
		}
		k.eventually("the refusal to have the limit looked up", func() bool { return n.offer(large) == nil })
		n.await("large", hop.Delivered)

		// The producer still goes by the old limit when the door has learned the new one.
		k.setLimit(topic, "5000000")
		k.eventually("the raised limit", func() bool { return n.offer(sized(message("orders", "g", "larger"), 4_000_000)) == nil })
		n.await("larger", hop.Delivered)

		k.away.Store(true)
		n.start()
		must(t, n.offer(sized(message("orders", "g", "while away"), 4_000_000)))
		if err := n.offer(sized(message("orders", "g", "too large"), 5_000_000)); hop.CodeOf(err) != hop.TooLarge {
			t.Fatalf("over the limit: %v", err)
		}
	})
}

func TestMessageOverALoweredLimitHoldsOnlyItsGroup(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		n := k.node(topic).start()
		n.deliver("orders", "first")
		k.setLimit(topic, "2000")
		must(t, n.offer(message("orders", "x", "before"), sized(message("orders", "y", "large"), 5000), message("orders", "y", "follower"), message("orders", "x", "after")))
		n.awaitFailure("large", hop.TooLarge)
		n.await("after", hop.Delivered)
		n.expectStored("follower")
		n.start().deliver("orders", "last")
		k.expect(topic, "first", "before", "after", "last")
	})
}

func TestRetryMeetsARaisedLimitThoughNothingWasSentSince(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1, "max.message.bytes", "2000")
		n := k.node(topic).start()
		must(t, n.offer(sized(message("orders", "y", "large"), 5000)))
		n.awaitFailure("large", hop.TooLarge)
		synctest.Wait()
		k.setLimit(topic, "100000")
		must(t, n.engine.Retry(t.Context(), "test", engine.Ref{From: sender, ID: "large"}))
		n.await("large", hop.Delivered)
	})
}

func TestRefusedRecordIsNeverCommittedAround(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		good, bad := k.topic(1), k.topic(1)
		k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: bad, Err: kerr.InvalidRecord, Count: -1})
		n := k.node("").start()
		// The link's very first message is refused, so there is a dead letter and still no mark.
		n.accept(bad, "very first")
		n.awaitFailure("very first", hop.Refused)
		n.start()
		must(t, n.offer(message(good, "g", "a"), message(bad, "h", "refused"), message(good, "g", "b")))
		n.awaitFailure("refused", hop.Refused)
		n.await("b", hop.Delivered)
		k.expect(good, "a", "b")
	})
}

func TestFaultOfTheClusterMakesNoDeadLetter(t *testing.T) {
	for _, fault := range []*kerr.Error{kerr.TopicAuthorizationFailed, kerr.NotEnoughReplicas, kerr.UnknownServerError, kerr.InvalidTimestamp} {
		t.Run(fault.Message, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				topic := k.topic(1)
				failing := k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Err: fault, Count: -1})
				n := k.node(topic).start()
				n.accept("orders", "a", "b")
				time.Sleep(70 * time.Second)
				n.expectStored("a", "b")
				n.awaitDown(topic)
				failing.Remove()
				n.await("b", hop.Delivered)
				k.expect(topic, "a", "b")
			})
		})
	}
}

func TestMissingTopicIsLeftToTheOperatorIfAsked(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		k.stateTopic = k.topic(1, "cleanup.policy", "compact")
		n := k.node("orders")
		n.cluster = func() *Cluster { return &Cluster{Brokers: k.brokers, StateTopic: k.stateTopic, NeverCreate: true} }
		n.start().accept("orders", "a")
		n.awaitDown("create_topics is off")
		must(t, k.fake.CreateTopic("orders", 1, nil))
		n.await("a", hop.Delivered)
	})
}

func TestWeakClusterIsWarnedOfOnce(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		k.stateTopic = k.topic(1, "cleanup.policy", "delete")
		topic := k.topic(1, "unclean.leader.election.enable", "true")
		n := k.node(topic).start()
		n.deliver("orders", "a")
		time.Sleep(2 * idleTimeout)
		n.deliver("orders", "b")
		for _, warning := range []string{fmt.Sprintf(`%s\" has a replication factor of 1`, topic), "unclean.leader.election", "cleanup.policy=delete"} {
			if count := strings.Count(n.log.String(), warning); count != 1 {
				t.Errorf("%d warnings of %s", count, warning)
			}
		}
	})
}

func TestCreatedTopicsAreReplicatedSafely(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.node("").start()
		n.deliver("created", "a")
		if log := n.log.String(); strings.Contains(log, `"warn"`) {
			t.Errorf("the link warns of its own topics:\n%s", log)
		}
		_, err := k.admin().CreateTopic(t.Context(), 1, 3, map[string]*string{minInSyncSetting: new("1")}, "weak")
		must(t, err)
		n.deliver("weak", "b")
		n.awaitLog("min.insync.replicas=1")
	}, kfake.Ports(9092, 9093, 9094))
}

// turnedAway counts the produce requests that a broker answers with CONCURRENT_TRANSACTIONS.
// The client tells only its logger of them.
type turnedAway struct{ atomic.Int64 }

func (*turnedAway) Level() kgo.LogLevel { return kgo.LogLevelDebug }

func (c *turnedAway) Log(_ kgo.LogLevel, message string, fields ...any) {
	if strings.Contains(message, "produce") && strings.Contains(fmt.Sprint(fields...), kerr.ConcurrentTransactions.Message) {
		c.Add(1)
	}
}

func TestTransactionThatIsTurnedAwayIsSoonRepeated(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		var count turnedAway
		n := k.node(k.topic(1))
		n.tuning = []kgo.Opt{kgo.WithLogger(&count)}
		n.start().deliver("orders", "a")
		k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: n.options.Topic, Err: kerr.ConcurrentTransactions, Count: 3})
		began := time.Now()
		n.deliver("orders", "b")
		// Left to itself, the client waits 5 s.
		if took := time.Since(began); count.Load() == 0 || took > time.Second {
			t.Errorf("it was turned away %d times, and took %v", count.Load(), took)
		}
	})
}
