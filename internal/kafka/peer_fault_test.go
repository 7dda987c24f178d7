package kafka

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
)

func TestPeersKeepOnceAndOrderThroughRandomFaults(t *testing.T) {
	for seed := range testkit.Seeds(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				random := rand.New(rand.NewPCG(seed, 0))
				edge, hub := k.pair()
				edge.start()
				hub.start()
				sent, count := map[string][]string{}, 0
				for range 25 {
					for range random.IntN(8) {
						count++
						m := message(inbox, fmt.Sprint("g", random.IntN(5)), fmt.Sprint("m", count))
						if random.IntN(40) == 0 {
							m = sized(m, 1<<20+1)
						}
						edge.offerSpooled(m)
						sent[m.Group] = append(sent[m.Group], m.ID)
					}
					time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond << random.IntN(12))
					switch random.IntN(6) {
					case 0:
						k.failNextCommit(commitFault(random.IntN(2)))
					case 1:
						edge.disk = edge.snapshot()
						edge.start()
					case 2:
						hub.disk = hub.snapshot()
						hub.start()
					case 3:
						hub.wipe().start()
					default:
						k.away.Store(false)
					}
				}
				k.atCommit.Store(nil)
				time.Sleep(time.Second)
				k.away.Store(false)

				got := map[string][]string{}
				for _, m := range hub.pull(count) {
					got[m.Group] = append(got[m.Group], m.ID)
				}
				if !reflect.DeepEqual(got, sent) {
					t.Fatalf("got %v, want %v", got, sent)
				}
				for _, id := range numbered("m", count) {
					edge.await(id, hop.Delivered)
				}
				edge.cross(hub, "last")
			})
		})
	}
}

// forge writes a record to the hub as the edge would.
func forge(k *testCluster, edge, hub *node, head peerHead, value string) {
	k.t.Helper()
	var current reading
	_, err := loadCheckpoint(hub.engine, "kafka/peer/"+edge.name+"/epoch", &current)
	must(k.t, err)
	head.Node, head.For = edge.name, current.Epoch
	r := head.record("", []byte(value))
	r.Topic = edge.peer.Send
	k.produce(r)
}

func TestFragmentsBecomeAMessageOnlyWhenWholeAndRight(t *testing.T) {
	withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
		envelope := &hop.Envelope{ID: "torn", From: sender, To: inbox, Size: 4, Digest: link.Bytes([]byte("abcd")).Digest()}
		forge(k, edge, hub, peerHead{Fragment: &fragment{"altered", 0}}, "abcX")
		forge(k, edge, hub, peerHead{Fragment: &fragment{"altered", 4}, Envelope: envelope}, "")
		hub.awaitLog(string(hop.DigestMismatch))

		forge(k, edge, hub, peerHead{Fragment: &fragment{"short", 0}}, "ab")
		forge(k, edge, hub, peerHead{Fragment: &fragment{"short", 4}, Envelope: envelope}, "")
		hub.awaitLog("follows fragments that are not held")

		edge.cross(hub, "a")
		if held, err := hub.engine.Fragments().Held("kafka/peer/" + edge.name + "/upload/altered"); held != 0 || err != nil {
			t.Errorf("%d bytes of a finished upload are still held, with error %v", held, err)
		}
	})
}

func TestFragmentsThatAnOlderNodeHasGivenUpGoOnceItWritesOtherThings(t *testing.T) {
	withPair(t, func(t *testing.T, k *testCluster, edge, hub *node) {
		held := func(upload string) bool {
			size, err := hub.engine.Fragments().Held("kafka/peer/" + edge.name + "/upload/" + upload)
			must(t, err)
			return size > 0
		}
		forge(k, edge, hub, peerHead{Fragment: &fragment{"older", 0}}, "ab")
		forge(k, edge, hub, peerHead{Fragment: &fragment{uploadPrefix("epoch") + "newer", 0}}, "ab")
		k.eventually("the fragments", func() bool { return held("older") })
		time.Sleep(11 * time.Minute)
		edge.cross(hub, "a")
		time.Sleep(2 * time.Minute)
		edge.cross(hub, "b")
		k.eventually("the older node's fragments to go", func() bool { return !held("older") })
		if !held(uploadPrefix("epoch") + "newer") {
			t.Error("an upload is dropped whose message may be behind a backlog")
		}
	})
}

func TestPeerThatHoldsNothingBackWaitsAtItsQuotaAndSkipsNothing(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		edge, hub := k.pair()
		edge.holdsNothingBack, hub.peerQuota = true, 1
		edge.start().cross(hub.start(), "first")
		edge.forward("a")
		k.eventually("the hub to store a", func() bool {
			_, err := hub.engine.Status(engine.Ref{From: sender, ID: "a"})
			return err == nil
		})
		edge.forward("b")
		hub.awaitLink(engine.PeerLink, engine.Down, string(hop.QuotaExceeded))
		hub.expectInbox("a")
		hub.expectInbox("b")
		hub.awaitLink(engine.PeerLink, engine.Up, "")
		if strings.Contains(hub.log.String(), "starts over") {
			t.Error("the channel started over")
		}
	})
}

func FuzzPeerRecordIsReadOrRefused(f *testing.F) {
	outcomes, _ := peerEncoding.Marshal([]hop.Outcome{{From: sender, ID: "a", State: hop.Delivered}})
	for _, head := range []peerHead{
		{Greeting: &greeting{Epoch: "epoch", MaxPayload: 1}}, {Outcomes: true}, {For: "epoch", Envelope: &hop.Envelope{ID: "a"}}, {For: "epoch", Fragment: &fragment{"u", 1}}, {},
	} {
		f.Add(head.record("", nil).Headers[1].Value, outcomes)
	}
	f.Fuzz(func(t *testing.T, encoded, value []byte) {
		r := &kgo.Record{Value: value, Headers: []kgo.RecordHeader{{Key: headerPeerVersion, Value: peerVersionBytes}, {Key: headerPeerHead, Value: encoded}}}
		head, _, err := readPeerRecord(r)
		if err == nil && head.Greeting == nil && !head.Outcomes && head.Envelope == nil && head.Fragment == nil {
			t.Errorf("a record that holds nothing was read: %+v", head)
		}
	})
}
