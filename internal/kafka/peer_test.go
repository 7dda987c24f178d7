package kafka

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// withPair runs test on two peers that have met.
func withPair(t *testing.T, test func(t *testing.T, k *testCluster, edge, hub *node)) {
	t.Helper()
	withFake(t, func(t *testing.T, k *testCluster) {
		edge, hub := k.pair()
		edge.start().cross(hub.start(), "first")
		test(t, k, edge, hub)
	})
}

func large(id string, size int) link.Submission {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(payload)
	m := message(inbox, "g", id)
	m.Payload = link.Bytes(payload)
	return m
}

func (n *node) offerSpooled(m link.Submission) {
	n.t.Helper()
	data, _ := m.Payload.Bytes()
	payload, release, err := n.engine.Spool(n.t.Context(), bytes.NewReader(data), int64(len(data)))
	must(n.t, err)
	defer release()
	m.Payload = payload
	must(n.t, n.offer(m))
}

func (n *node) expectPayload(want link.Submission) {
	n.t.Helper()
	if got := n.pull(1)[0]; got.ID != want.ID || got.Payload.Digest() != want.Payload.Digest() {
		n.t.Fatalf("got message %s of %d bytes, want %s as it was sent", got.ID, got.Payload.Size(), want.ID)
	}
}

func keepsIdentityOrderAndTrail(t *testing.T, k *testCluster) {
	edge, hub := k.pair()
	edge.start()
	full := message(inbox, "orders", "full")
	full.Sequence, full.Last, full.Conversation, full.Type, full.ContentType = 1, true, "c", "ORDERS", "application/edifact"
	full.Expires, full.Properties = time.Now().Add(time.Hour+1).UTC(), map[string]string{"plant": "7"}
	must(t, edge.offer(full))
	want := full.Envelope
	want.Size, want.Digest, want.Hops = full.Payload.Size(), full.Payload.Digest(), 1
	want.Stamp = uint64(edge.status("full").Trail[0].At.UnixMicro())
	if got := hub.start().pull(1)[0].Envelope; !reflect.DeepEqual(got, want) {
		t.Errorf("the envelope came as\n%+v, want\n%+v", got, want)
	}
	var trail []string
	for _, e := range edge.await("full", hop.Delivered).Trail {
		trail = append(trail, e.Node+" "+e.Event)
	}
	if want := []string{edge.name + " stored", edge.name + " forwarded", hub.name + " stored", hub.name + " delivered"}; !slices.Equal(trail, want) {
		t.Errorf("the trail is %q, want %q", trail, want)
	}

	var many []link.Submission
	sent, got := map[string][]string{}, map[string][]string{}
	for i, id := range numbered("m", 1500) {
		group := fmt.Sprint("g", i%20)
		many, sent[group] = append(many, message(inbox, group, id)), append(sent[group], id)
	}
	must(t, edge.offer(many...))
	for _, m := range hub.pull(len(many)) {
		got[m.Group] = append(got[m.Group], m.ID)
	}
	if !reflect.DeepEqual(got, sent) {
		t.Errorf("the groups came as %v", got)
	}

	big := large("big", 5<<20+1)
	big.Group = ""
	edge.offerSpooled(big)
	hub.expectPayload(big)
	hub.cross(edge, "back")

	edge.await("big", hop.Delivered)
	for _, m := range many {
		edge.await(m.ID, hop.Delivered)
	}
	hub.stop()
	edge.forward("a", "b")
	edge.accept(inbox, "c")
	hub.wipe().start().expectInbox("a", "b", "c")
}

func TestPeerKeepsIdentityOrderAndTrail(t *testing.T) { withFake(t, keepsIdentityOrderAndTrail) }

func TestPeersThatRestartDoNotStartOver(t *testing.T) {
	withPair(t, func(t *testing.T, _ *testCluster, edge, hub *node) {
		hub.stop()
		edge.forward("a")
		edge.stop()
		hub.start().expectInbox("a")
		edge.start().await("a", hop.Delivered)
		if log := edge.log.String() + hub.log.String(); strings.Contains(log, "starts over") {
			t.Error("a channel started over")
		}
	})
}

func TestPeerWritesEachMessageOnceAfterACrashInDoubt(t *testing.T) {
	for name, fault := range commitFaults {
		t.Run(name, func(t *testing.T) {
			withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
				hub.stop()
				k.failNextCommit(fault)
				edge.accept(inbox, "a", "b")
				k.eventually("the commit to fail", k.away.Load)
				edge.disk = edge.snapshot()
				edge.stop()
				k.away.Store(false)
				edge.start().forward("c")
				if got := k.count(edge.peer.Send, func(h peerHead) bool { return h.Envelope != nil }); got != 4 {
					t.Errorf("the topic holds %d messages, want 4", got)
				}
				hub.start().expectInbox("a", "b", "c")
			})
		})
	}
}

func (k *testCluster) count(topic string, matches func(peerHead) bool) (count int) {
	k.t.Helper()
	for _, r := range k.committed(topic) {
		head, _, err := readPeerRecord(r)
		if must(k.t, err); matches(head) {
			count++
		}
	}
	return count
}

func TestLargePayloadResumesAfterACrash(t *testing.T) {
	withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
		k.atCommit.Store(new(func() commitFault {
			k.failNextCommit(loseReply)
			return loseNothing
		}))
		big := large("big", 10_000_000)
		edge.offerSpooled(big)
		edge.accept(inbox, "after")
		k.eventually("the commit to fail", k.away.Load)
		edge.disk, hub.disk = edge.snapshot(), hub.snapshot()
		edge.stop()
		hub.stop()
		k.away.Store(false)
		edge.start()
		if got := hub.start().pull(2); got[0].Payload.Digest() != big.Payload.Digest() || got[1].ID != "after" {
			t.Fatalf("got %s and %s", got[0].ID, got[1].ID)
		}
		var carried int64
		for _, r := range k.committed(edge.peer.Send) {
			if head, _, _ := readPeerRecord(r); head.Fragment != nil {
				carried += int64(len(r.Value))
			}
		}
		if carried != big.Payload.Size() {
			t.Errorf("the topic holds %d bytes in fragments, want each of %d once", carried, big.Payload.Size())
		}
	})
}

func TestWipedOrRewoundSenderGoesOn(t *testing.T) {
	for _, cause := range []string{"this node has a new store", "this node was rewound"} {
		t.Run(cause, func(t *testing.T) {
			withPair(t, func(t *testing.T, _ *testCluster, edge, hub *node) {
				edge.forward("a")
				older := edge.snapshot()
				hub.expectInbox("a")
				hub.stop()
				edge.forward("b", "c")
				if edge.wipe(); strings.Contains(cause, "rewound") {
					edge.disk = older
				}
				edge.start().accept(inbox, "d", "e", "f")
				hub.start().expectInbox("b", "c", "d", "e", "f")
				edge.await("f", hop.Delivered)
				edge.awaitLog(cause)
				edge.awaitLog("unrecoverable")
				if edge.disk == older {
					edge.await("a", hop.Delivered)
				}
			})
		})
	}
}

func TestCopyFromBeforeAnExpiryDoesNotTakeTheMessageForForwarded(t *testing.T) {
	withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
		hub.stop()
		time.Sleep(time.Second)
		brief := message(inbox, "", "brief")
		brief.Envelope.Expires = time.Now().Add(time.Minute)
		k.failNextCommit(loseRequest)
		must(t, edge.offer(brief, message(inbox, "", "other")))
		k.eventually("the commit to fail", k.away.Load)
		inDoubt := edge.snapshot()
		time.Sleep(time.Minute)
		k.away.Store(false)
		edge.awaitFailure("brief", hop.Expired)
		edge.await("other", hop.Forwarded)
		edge.stop()

		edge.disk = inDoubt
		edge.start().awaitLog("held back")
		hub.start()
		k.eventually("an outcome", func() bool { return edge.status("brief").State.Final() })
	})
}

func TestRewoundReceiverIsNotGivenWhatItHadDelivered(t *testing.T) {
	withPair(t, func(_ *testing.T, _ *testCluster, edge, hub *node) {
		older := hub.snapshot()
		edge.cross(hub, "delivered")
		edge.forward("a", "b")
		hub.stop()
		hub.disk = older
		hub.start().expectInbox("a", "b")
		hub.awaitLog("this node was rewound")
		edge.awaitLog("the peer was wiped, restored or rewound")
		edge.cross(hub, "c")
	})
}

func TestPeersRecoverWhatKafkaLost(t *testing.T) {
	expire := func(k *testCluster, topic string) {
		ends, err := k.admin().ListEndOffsets(k.t.Context(), topic)
		must(k.t, err)
		_, err = k.admin().DeleteRecords(k.t.Context(), ends.Offsets())
		must(k.t, err)
	}
	remove := func(k *testCluster, topic string) {
		_, err := k.admin().DeleteTopic(k.t.Context(), topic)
		must(k.t, err)
	}
	for name, lose := range map[string]func(*testCluster, string){"has vanished": expire, "created anew": remove} {
		t.Run("messages/"+name, func(t *testing.T) {
			withPair(t, func(_ *testing.T, k *testCluster, edge, hub *node) {
				hub.stop()
				edge.forward("a", "b")
				lose(k, edge.peer.Send)
				edge.forward("c")
				hub.start().expectInbox("a", "b", "c")
				hub.awaitLog(name)
			})
		})
		t.Run("outcomes/"+name, func(t *testing.T) {
			withPair(t, func(_ *testing.T, k *testCluster, edge, hub *node) {
				edge.forward("a")
				edge.stop()
				hub.expectInbox("a")
				time.Sleep(time.Second)
				lose(k, hub.peer.Send)
				hub.start()
				edge.start().await("a", hop.Delivered)
				edge.cross(hub, "b")
			})
		})
	}
	t.Run("the mark", func(t *testing.T) {
		withPair(t, func(_ *testing.T, k *testCluster, edge, hub *node) {
			edge.stop()
			expire(k, k.stateTopic)
			edge.start().cross(hub, "a")
			edge.awaitLog("has no mark for this link")
		})
	})
}

func TestForeignRecordsBecomeDeadLettersAndStallNothing(t *testing.T) {
	withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
		garbled := (&peerHead{}).record("", []byte("garbled"))
		garbled.Headers[1].Value = []byte{0xff}
		foreign := map[string]*kgo.Record{
			"was not written by a relay":  {Value: []byte("plain")},
			"is malformed: cbor":          garbled,
			"does not say what it holds":  (&peerHead{Node: edge.name}).record("", nil),
			`was written by node \"third`: (&peerHead{Node: "third", Greeting: &greeting{Epoch: "e"}}).record("", nil),
		}
		for want, r := range foreign {
			r.Topic = edge.peer.Send
			k.produce(r)
			hub.awaitLog(want)
		}
		edge.cross(hub, "a")
	})
}

func TestRecordOfALaterFormatIsWaitedAt(t *testing.T) {
	withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
		for partition := range edge.peer.Partitions {
			k.produce(&kgo.Record{Topic: edge.peer.Send, Partition: partition, Headers: []kgo.RecordHeader{{Key: headerPeerVersion, Value: []byte("2")}}})
		}
		edge.forward("a")
		hub.accept(partner, "back")
		edge.expectInbox("back")
		time.Sleep(time.Minute)
		hub.awaitLink(engine.PeerLink, engine.Down, "has format version 2")
		if _, err := hub.engine.Status(engine.Ref{From: sender, ID: "a"}); err == nil {
			t.Fatal("a later message overtook the record")
		}
		must(t, hub.engine.Pause(t.Context(), "operator", hub.linkName(engine.PeerLink)))
		hub.resume(engine.PeerLink, &link.Position{Edge: link.Latest})
		hub.expectInbox("a")
		hub.await("back", hop.Delivered)
	})
}

func TestPayloadOverThePeersLimitIsADeadLetterAtTheSender(t *testing.T) {
	withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
		hub.stop()
		edge.offerSpooled(large("written", 3<<20))
		k.eventually("the payload to be forwarded", func() bool { return edge.status("written").State == hop.Forwarded })
		hub.maxPayload = 2 << 20
		hub.start()
		edge.awaitFailure("written", hop.TooLarge)
		must(t, edge.offer(message(inbox, "other", "small")))
		hub.expectInbox("small")
	})
}

func TestPeerSaysWhatIsWrongWithItsTopic(t *testing.T) {
	withFake(t, func(_ *testing.T, k *testCluster) {
		for want, settings := range map[string][]string{
			"is compacted":     {"cleanup.policy", "compact"},
			"needs at least":   {"max.message.bytes", "1000"},
			"has not answered": nil,
		} {
			edge, _ := k.pair()
			edge.peer.Send, edge.peer.Receive = k.topic(1, settings...), k.topic(1)
			edge.start().accept(inbox, "a")
			edge.awaitLink(engine.PeerLink, engine.Down, want)
			edge.expectStored("a")
		}
	})
}
