package engine_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
)

// A walk does random things to a node, and checks each delivery against the order of sending.
type walk struct {
	*node
	random *rand.Rand
	// owed lists, by group, what is neither delivered nor discarded.
	owed   map[string][]string
	sent   int
	leases []engine.Lease
	mark   uint64
	stream link.Stream
}

func (w *walk) chance(percent int) bool { return w.random.IntN(100) < percent }

func (w *walk) sendOne() {
	w.sent++
	group, id := fmt.Sprint(w.random.IntN(3)), fmt.Sprint(w.sent)
	w.owed[group] = append(w.owed[group], id)
	if w.chance(15) {
		w.send(group+"/"+id, expiring(time.Duration(w.random.IntN(20))*time.Second))
	} else {
		w.send(group + "/" + id)
	}
}

func (w *walk) delivered(m *link.Message) {
	if owed := w.owed[m.Group]; len(owed) == 0 || owed[0] != m.ID {
		w.t.Errorf("group %s got %s, but is owed %v", m.Group, m.ID, owed)
		return
	}
	w.owed[m.Group] = w.owed[m.Group][1:]
}

func (w *walk) operate(discardPercent int) {
	page, err := w.DeadLetters("", engine.Paging{})
	w.check(err)
	for _, dead := range page.Items {
		if w.chance(discardPercent) {
			w.check(w.discard(dead.Group, dead.ID))
		} else if w.chance(70) {
			w.check(w.Retry(w.t.Context(), "op", ref(dead.ID)))
		}
	}
}

func (w *walk) discard(group, id string) error {
	err := w.Discard(w.t.Context(), "op", ref(id))
	if err == nil {
		w.owed[group] = slices.DeleteFunc(w.owed[group], func(owed string) bool { return owed == id })
	}
	return err
}

// discardAny picks a message whatever its standing. One that is under way stays owed.
func (w *walk) discardAny() {
	group := fmt.Sprint(w.random.IntN(3))
	if owed := w.owed[group]; len(owed) > 0 {
		if err := w.discard(group, owed[w.random.IntN(len(owed))]); hop.CodeOf(err) != hop.Conflict {
			w.check(err)
		}
	}
}

func (w *walk) readMailbox(faultPercent int) {
	if lease := w.pull("b", 1+w.random.IntN(6)); lease.ID != "" {
		w.leases = append(w.leases, lease)
	}
	if len(w.leases) == 0 || w.chance(2*faultPercent) {
		return
	}
	i := w.random.IntN(len(w.leases))
	lease := w.leases[i]
	w.leases = slices.Delete(w.leases, i, i+1)
	var refusals []engine.Refusal
	var taken []link.Message
	refused := map[string]bool{}
	for _, m := range lease.Messages {
		if w.chance(faultPercent) {
			refusals, refused[m.Group] = append(refusals, engine.Refusal{Ref: ref(m.ID)}), true
		} else if !refused[m.Group] {
			taken = append(taken, m)
		}
	}
	if _, err := w.Ack(w.t.Context(), "b", "b", lease.ID, refusals); hop.CodeOf(err) != hop.LeaseUnknown {
		w.check(err)
		for _, m := range taken {
			w.delivered(&m)
		}
	}
}

func (w *walk) readStream(faultPercent int) {
	if w.stream == nil {
		w.stream = w.resume(engine.Kafka, w.mark)
	}
	for _, m := range w.next(w.stream, 1+w.random.IntN(6)) {
		if w.chance(faultPercent) {
			w.check(w.stream.Refuse(w.t.Context(), m.Number, hop.Errorf(hop.Refused, "no")))
			break
		}
		if w.chance(faultPercent) {
			w.stream = nil
			return
		}
		w.mark = m.Number
		w.delivered(&m)
	}
	if !w.chance(2 * faultPercent) {
		w.check(w.stream.Confirm(w.t.Context(), w.mark))
	}
}

func (w *walk) readByCourier(faultPercent int) {
	w.deliverTo(&receiver{answer: func(m *link.Message) link.Result {
		if w.chance(2 * faultPercent) {
			return link.Result{Verdict: []link.Verdict{link.Retry, link.Refuse, link.Down, link.Unanswered}[w.random.IntN(4)]}
		}
		w.delivered(m)
		return link.Result{Verdict: link.Done}
	}}, time.Duration(1+w.random.IntN(4))*time.Millisecond)
}

func TestEveryKindOfLinkDeliversOnceAndInOrderWhateverFails(t *testing.T) {
	for kind, read := range map[engine.Kind]func(*walk, int){
		engine.Mailbox: (*walk).readMailbox, engine.Kafka: (*walk).readStream, engine.Webhook: (*walk).readByCourier,
	} {
		for seed := range testkit.Seeds(12) {
			t.Run(fmt.Sprint(kind, "/", seed), func(t *testing.T) {
				run(t, routed(kind, withQuota(1<<20)), func(t *testing.T, n *node) {
					w := &walk{node: n, random: rand.New(rand.NewPCG(seed, 0)), owed: map[string][]string{}}
					for range 400 {
						switch step := w.random.IntN(100); {
						case step < 35:
							w.sendOne()
						case step < 75:
							read(w, 12)
						case step < 86:
							w.operate(20)
						case step < 89:
							w.discardAny()
						case step < 98:
							time.Sleep(time.Duration(w.random.IntN(12_000)) * time.Millisecond)
						default:
							w.verify()
							w.powerCut()
							w.stream = nil
						}
					}
					for round := 0; len(w.owed["0"])+len(w.owed["1"])+len(w.owed["2"]) > 0 || round == 0; round++ {
						if read(w, 0); round > 1000 || t.Failed() {
							t.Fatalf("never delivered: %v", w.owed)
						}
						w.operate(0)
						time.Sleep(time.Second)
					}
					if status := w.link(string(kind) + "/b"); status.Backlog > 0 || len(w.heldGroups()) > 0 {
						t.Errorf("left over: %+v, %+v", status, w.heldGroups())
					}
					// All of the quota is free again.
					w.send("whole", carrying(string(make([]byte, 1<<20-256))))
					w.verify()
				})
			})
		}
	}
}
