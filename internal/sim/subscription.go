package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
	"github.com/relay/relay/relay"
)

const (
	publisher, subscriber, feed = "publisher", "subscriber", "feed"
	// changesPerCut is how many changes go by for each power cut that is armed.
	changesPerCut = 5
	// The consumers. The webhooks' addresses exist only in the simulated network.
	firstBox, secondBox   = "box1", "box2"
	firstHook, secondHook = "192.0.2.1:80", "192.0.2.2:80"
	copiesTopic           = "copies"
)

// A subscriptionRun changes one subscription again and again, under load and power cuts.
type subscriptionRun struct {
	world   *world
	machine *machine
	book    copyBook
	numbers atomic.Int64
}

// simulateChanges must be called in a bubble.
func simulateChanges(seed uint64, changes int, story *story) (copyVerdict, outcome) {
	w := newWorld(seed, story)
	defer w.stop()
	r := &subscriptionRun{world: w, machine: w.addMachine()}
	r.configure()
	r.receive()
	w.tasks.Go(r.machine.run)

	random, client := stream(seed, topologyStream), w.partner(r.machine, subscriber)
	var over atomic.Bool
	var senders sync.WaitGroup
	for i := 0; i <= changes && r.change(client, random, i); i++ {
		if i == 0 {
			for group := range groups {
				senders.Go(func() { r.publish(group, &over) })
			}
		}
		if i%changesPerCut == 0 {
			w.schedule.arm(strike{powerCut, oneOf(random, w.schedule.offered...)})
		}
		w.sleep(oneOf(random, 0, 50*time.Millisecond, 200*time.Millisecond, 600*time.Millisecond))
	}
	over.Store(true)
	senders.Wait()
	w.schedule.calm()
	for deadline := time.Now().Add(patience); len(r.backlog()) > 0 && time.Now().Before(deadline); {
		w.sleep(time.Second)
	}
	w.sleep(afterglow)
	if left := r.backlog(); len(left) > 0 {
		w.problem("still held: %q", left)
		return copyVerdict{}, outcome{problems: w.problemsSoFar()}
	}
	verdict := r.book.judge(r.positionOf, w.problem)
	return verdict, outcome{struck: w.schedule.strikes(), problems: w.problemsSoFar()}
}

func (r *subscriptionRun) configure() {
	config, everything := &r.machine.config, []string{"*"}
	config.Retention = new(1000 * time.Hour)
	config.Routes = []relay.Route{{To: "box*", Mailbox: &relay.MailboxLink{}}}
	config.Parties[publisher] = relay.Party{Tokens: []relay.Secret{token(publisher)}, MaySendTo: []string{feed}}
	config.Parties[subscriber] = relay.Party{
		Tokens: []relay.Secret{token(subscriber)}, MayRead: everything, Subscriptions: relay.Subscriptions{WebhookHosts: everything, Topics: everything},
	}
	r.world.useKafka(r.machine, copiesTopic)
	r.world.schedule.offer(beforeReceipt, afterLease, beforeAck, afterAck, afterCall, afterProduce, beforeCommit, afterCommit)
}

func (r *subscriptionRun) change(client *partner.Client, random *rand.Rand, count int) bool {
	next := revision{consumer: oneOf(random, firstBox, secondBox, firstHook, secondHook, copiesTopic), skips: count, every: 2 + random.IntN(5), atomic: random.IntN(2) == 0}
	consumer := fmt.Sprintf(`{"mailbox":%q}`, next.consumer)
	switch next.consumer {
	case firstHook, secondHook:
		consumer = fmt.Sprintf(`{"webhook":{"url":"http://%s/"}}`, next.consumer)
	case copiesTopic:
		consumer = fmt.Sprintf(`{"kafka":{"topic":%q}}`, next.consumer)
	}
	continuity := map[bool]string{true: engine.Atomic, false: engine.Unconstrained}[next.atomic]
	ctx, cancel := context.WithTimeout(r.world.ctx, patience)
	defer cancel()
	var err error
	next.Version, err = client.Subscribe(ctx, "s", partner.Subscription{
		Recipient: feed, Filter: next.filter(), Consumer: json.RawMessage(consumer), Continuity: map[string]string{engine.AllDefault: continuity},
	})
	if err != nil {
		r.world.problem("change %d: %w", count, err)
		return false
	}
	r.world.story.detail("version %d leads to %s from position %d, %s", next.Number, next.consumer, next.CutOver.Position, continuity)
	r.book.revisions = append(r.book.revisions, next)
	return true
}

// publish sends a group's messages, two at a time. Numbered ones come in the wrong order.
func (r *subscriptionRun) publish(group int, over *atomic.Bool) {
	client, random := r.world.partner(r.machine, publisher), stream(r.world.seed, firstFlowStream+uint64(group))
	for sequence := uint64(1); !over.Load(); sequence += 2 {
		var pair [2]workload.Message
		for i := range pair {
			id := strconv.FormatInt(r.numbers.Add(1), 10)
			pair[i] = workload.Message{ID: id, Payload: []byte(id)}
			if group != ungrouped {
				pair[i].Group = fmt.Sprint("group", group)
			}
			r.book.sent(pair[i])
		}
		if group == numbered {
			pair[0].Sequence, pair[1].Sequence = sequence, sequence+1
			pair[0], pair[1] = pair[1], pair[0]
		}
		for _, m := range pair {
			if _, err := client.Send(r.world.ctx, feed, m); err != nil {
				r.world.problem("%s was not acknowledged: %w", m.ID, err)
				return
			}
			r.world.sleep(oneOf(random, 0, 50*time.Millisecond, 400*time.Millisecond))
		}
	}
}

func (r *subscriptionRun) receive() {
	w := r.world
	for i, name := range []string{firstBox, secondBox} {
		box := partner.Mailbox{Client: w.partner(r.machine, subscriber), Name: name, Max: 8, Lease: leaseTime}
		random := stream(w.seed, firstFlowStream+groups+uint64(i))
		w.tasks.Go(func() {
			for w.ctx.Err() == nil {
				if err := r.readCopies(box, random); err != nil {
					w.problem("%s cannot be read: %w", name, err)
					return
				}
			}
		})
	}
	for _, address := range []string{firstHook, secondHook} {
		w.serve(address, func(_ http.ResponseWriter, call *http.Request) {
			got := receipt{consumer: address, id: call.Header.Get("Relay-Id"), original: call.Header.Get("Relay-Original"), began: time.Now()}
			got.caller = r.machine.current.Load()
			w.sleep(5 * time.Millisecond)
			got.ended = time.Now()
			r.book.received(got)
		})
	}
	w.kafka.read(copiesTopic, func(record *kgo.Record) {
		got := receipt{consumer: copiesTopic, original: string(record.Value), began: record.Timestamp, ended: record.Timestamp}
		got.id = headerOf(record, idHeader)
		r.book.received(got)
	})
}

func (r *subscriptionRun) readCopies(box partner.Mailbox, random *rand.Rand) error {
	lease, copies, err := box.Pull(r.world.ctx, pullWait)
	if err != nil || len(copies) == 0 || random.IntN(12) == 0 {
		return err
	}
	began := time.Now()
	r.world.sleep(between(random, time.Millisecond, 300*time.Millisecond))
	ended := time.Now()
	settled, err := box.Ack(r.world.ctx, lease)
	for _, m := range copies {
		if settled {
			r.book.received(receipt{consumer: box.Name, id: m.ID, original: string(m.Payload), lease: lease, began: began, ended: ended})
		}
	}
	return err
}

func (r *subscriptionRun) backlog() []string {
	items := r.machine.backlog()
	if node := r.machine.node(); node != nil {
		for _, s := range list[engine.SubscriptionStatus](node, admin+"subscriptions") {
			if s.Backlog > 0 || len(s.Consumers) > 1 {
				items = append(items, fmt.Sprintf("%+v", s))
			}
		}
	}
	return items
}

// positionOf asks where in the journal a message stands and, if it is a copy, which version it names.
func (r *subscriptionRun) positionOf(id string) (position, version uint64) {
	var detail engine.Detail
	if ask(r.machine.node().AdminHandler(), "", http.MethodGet, "/v1/admin/messages/"+publisher+"/"+id, nil, &detail); detail.Envelope == nil {
		return 0, 0
	}
	return detail.Position, detail.Envelope.SubscriptionVersion
}
