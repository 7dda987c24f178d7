package kafka

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/testkit"
)

// byHeader returns a node whose source routes by the header "to", under a quota of about 40 records.
func (k *testCluster) byHeader(topic string) *node {
	n := k.node("")
	n.source, n.mailbox, n.sourceRights = &Source{Topic: topic, ToHeader: "to"}, "*", "*"
	terms := engine.DefaultTerms()
	terms.Quota = 10_000
	n.parties = map[string]engine.Party{sender: {Terms: terms}, "dead": {}, "slow": {}, "live": {}}
	return n
}

func addressedTo(topic, to string, values ...string) (made []*kgo.Record) {
	for _, value := range values {
		made = append(made, withHeaders(topic, value, "to", to))
	}
	return made
}

// take acknowledges what a mailbox gives within a wait, and returns the payloads.
func (n *node) take(mailbox string, wait time.Duration) (values []string) {
	n.t.Helper()
	lease, err := n.engine.Pull(n.t.Context(), mailbox, mailbox, engine.Pull{Max: 1000, Wait: wait})
	must(n.t, err)
	for _, m := range lease.Messages {
		body, _ := m.Payload.Bytes()
		values = append(values, string(body))
	}
	if len(values) > 0 {
		_, err = n.engine.Ack(n.t.Context(), mailbox, mailbox, lease.ID, nil)
		must(n.t, err)
	}
	return values
}

// takeAll takes from a mailbox until it stays empty.
func (n *node) takeAll(mailbox string) (all []string) {
	n.t.Helper()
	for {
		values := n.take(mailbox, 20*time.Second)
		if len(values) == 0 {
			return all
		}
		all = append(all, values...)
	}
}

func (n *node) expectAll(mailbox string, want ...string) {
	n.t.Helper()
	if got := n.takeAll(mailbox); !slices.Equal(got, want) {
		n.t.Fatalf("%s got %d records, want %d: %.300q", mailbox, len(got), len(want), got)
	}
}

func TestDeadRecipientHoldsUpNoOtherOfItsSource(t *testing.T) {
	withFake(t, func(_ *testing.T, k *testCluster) {
		topic := k.topic(1)
		forDead, forLive := numbered("d", 300), numbered("l", 100)
		k.produce(addressedTo(topic, "dead", forDead[:200]...)...)
		n := k.byHeader(topic)
		// Without a duplicate window, only the source keeps a record from coming twice.
		terms := n.parties[sender].Terms
		terms.Window.Time = 0
		n.parties[sender] = engine.Party{Terms: terms}
		n.start()
		time.Sleep(time.Second)
		k.begin(addressedTo(topic, "dead", "aborted")...)(kgo.TryAbort)
		k.begin(addressedTo(topic, "live", forLive...)...)(kgo.TryCommit)
		k.produce(addressedTo(topic, "dead", forDead[200:]...)...)
		n.expectAll("live", forLive...)

		n.disk = n.snapshot()
		n.start()
		k.produce(addressedTo(topic, "live", "after the power cut")...)
		n.expectAll("live", "after the power cut")
		n.expectAll("dead", forDead...)
		k.produce(addressedTo(topic, "dead", "caught up")...)
		n.expectAll("dead", "caught up")
		n.expectNoDeadLetter()
	})
}

func TestDeferredRecordsComeOnceAndInOrderThroughPowerCuts(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				random, topic := rand.New(rand.NewPCG(seed, 0)), k.topic(3)
				recipients := []string{"dead", "slow", "live"}
				n := k.byHeader(topic).start()
				want, got := map[string][]string{}, map[string][]string{}
				note := func(values []string) {
					for _, value := range values {
						line, _, _ := strings.Cut(value, " ")
						got[line] = append(got[line], value)
					}
				}
				for round := range 20 {
					var written []*kgo.Record
					for range random.IntN(60) {
						to, partition := recipients[random.IntN(3)], random.Int32N(3)
						line := fmt.Sprint(to, "/", partition)
						want[line] = append(want[line], fmt.Sprint(line, " ", len(want[line])))
						r := withHeaders(topic, want[line][len(want[line])-1], "to", to)
						r.Partition, r.Key = partition, nil
						written = append(written, r)
					}
					k.produce(written...)
					note(n.take("live", time.Second))
					if round%3 == 0 {
						note(n.take("slow", time.Second))
					}
					if random.IntN(5) == 0 {
						n.disk = n.snapshot()
						n.start()
					}
				}
				for _, to := range slices.Backward(recipients) {
					note(n.takeAll(to))
				}
				for line, values := range want {
					if !slices.Equal(got[line], values) {
						t.Errorf("got %q, want %q", got[line], values)
					}
				}
				n.expectNoDeadLetter()
			})
		})
	}
}

func TestDeferredRecordsOutliveAChangedRouting(t *testing.T) {
	withFake(t, func(_ *testing.T, k *testCluster) {
		topic, values := k.topic(1), numbered("d", 100)
		k.produce(append(addressedTo(topic, "dead", values...), addressedTo(topic, "live", "l")...)...)
		n := k.byHeader(topic).start()
		n.expectAll("live", "l")
		n.stop()
		n.source.ToHeader, n.source.To = "", "dead"
		n.start().expectAll("dead", values...)
	})
}

func TestDeferredRecordsThatKafkaDeletesLeaveADeadLetterAndStopNobody(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic, values := k.topic(1), numbered("d", 100)
		k.produce(append(addressedTo(topic, "dead", values...), addressedTo(topic, "live", "before")...)...)
		n := k.byHeader(topic).start()
		n.expectAll("live", "before")
		must(t, k.fake.DeleteRecords(topic, 0, 90))
		k.produce(addressedTo(topic, "live", "after")...)
		n.start().expectAll("live", "after")

		got := n.takeAll("dead")
		stored := len(got) - 10
		if stored < 1 || !slices.Equal(got, slices.Concat(values[:stored], values[90:])) {
			t.Fatalf("got %q", got)
		}
		n.awaitFailure(k.offsetID(topic, stored)+":lost:dead", hop.Expired)
	})
}

func TestReadingAgainFromTheStartDoublesNoDeferredRecord(t *testing.T) {
	withFake(t, func(_ *testing.T, k *testCluster) {
		topic, values := k.topic(1), numbered("d", 100)
		k.produce(append(addressedTo(topic, "dead", values...), addressedTo(topic, "live", "l")...)...)
		n := k.byHeader(topic).start()
		n.expectAll("live", "l")
		n.readAgainFromEarliest()
		n.expectAll("live")
		n.expectAll("dead", values...)
	})
}

func TestSourceWithOneRecipientOfSeveralTakesWhatFitsItsShare(t *testing.T) {
	withFake(t, func(_ *testing.T, k *testCluster) {
		topic, values := k.topic(1), numbered("d", 100)
		k.produce(records(topic, values...)...)
		n := k.byHeader(topic)
		n.source = &Source{Topic: topic, To: "dead"}
		n.start().expectAll("dead", values...)
	})
}

func TestPositionSkipsTheRecordsOfADeferredRecipientToo(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic, values := k.topic(1), numbered("d", 100)
		k.produce(append(addressedTo(topic, "dead", values...), addressedTo(topic, "live", "l")...)...)
		n := k.byHeader(topic).start()
		n.expectAll("live", "l")
		for _, next := range []string{"after one skip", "after another"} {
			must(t, n.engine.Pause(t.Context(), "operator", n.linkName(engine.Source)))
			k.produce(addressedTo(topic, "dead", "skipped")...)
			n.resume(engine.Source, &link.Position{Edge: link.Latest})
			time.Sleep(10 * time.Second)
			k.produce(addressedTo(topic, "dead", next)...)
			time.Sleep(10 * time.Second)
			values = append(values, next)
		}
		n.disk = n.snapshot()
		n.start().expectAll("dead", values...)
	})
}

func TestManyFullRecipientsCostFewRefusalsAndLoseNothing(t *testing.T) {
	testkit.Bulky(t)
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		recipients := numbered("r", maxSpans+10)
		// Once the quota is full, the first record is all that a recipient has room for.
		var all []*kgo.Record
		for _, to := range recipients {
			all = append(all, addressedTo(topic, to, strings.Repeat("x", 1500), "second")...)
		}
		k.produce(all...)
		n := k.byHeader(topic)
		n.parties["reader"] = engine.Party{MayRead: pattern.List{"r*"}}
		n.start()
		time.Sleep(10 * time.Second)
		ways := n.engine.WaysIn()
		source := slices.IndexFunc(ways, func(w engine.WayIn) bool { return w.Kind == string(engine.Source) })
		if got := ways[source].Counts; got.Accepted < maxSpans || got.Refused > 50 {
			t.Errorf("%d records were accepted, after %d refusals", got.Accepted, got.Refused)
		}

		terms := n.parties[sender].Terms
		terms.Quota = 0
		n.parties[sender] = engine.Party{Terms: terms}
		n.start()
		time.Sleep(10 * time.Second)
		for offset := range all {
			n.expectStored(k.offsetID(topic, offset))
		}
	})
}
