package sim

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/testkit/workload"
	"github.com/relay/relay/relay"
)

// badPartyStream is a flow's stream for the faults that parties make.
const badPartyStream = 1000

// addBadParty gives some flows a second sender whose every message fails, or a reader that some messages stop.
func (f *flow) addBadParty() {
	random := stream(f.plan.Seed, badPartyStream)
	if random.IntN(3) > 0 {
		return
	}
	switch f.out.(type) {
	case webhook:
		f.badSender = &badSender{flow: f, status: oneOf(random, http.StatusBadRequest, http.StatusServiceUnavailable, noAnswer)}
		for _, name := range []string{badName, witnessName} {
			party := f.last().config.Parties[name]
			party.Tokens, party.MaySendTo = []relay.Secret{token(name)}, append(party.MaySendTo, f.recipient)
			f.last().config.Parties[name] = party
		}
		f.world.story.tell("FAULT a bad sender shares the webhook of %s", f.recipient)
	case mailbox:
		f.abandons = true
		f.refusals[f.plan.Message(random.IntN(roundMessages)).ID] = oneOf(random, refusedUntilRetried, refusedForGood)
		// The flow's route is the last that its node was given.
		routes := f.last().config.Routes
		routes[len(routes)-1].Retry = relay.Retry{Attempts: 2, Interval: 200 * time.Millisecond}
		f.world.story.tell("FAULT %s acknowledges no lease that holds a message it cannot take", f.recipient)
	}
}

const (
	// The bad sender's messages fail, and the witness's show how long that makes another party wait.
	badName, witnessName = "bad", "witness"
	// noAnswer is the status of a call that hangs.
	noAnswer = 0
	// badMessages are sent in each round. They are enough to take a link down.
	badMessages = 12
)

// A badSender sends to a flow's webhook, which fails all of its messages until the last fault has passed.
type badSender struct {
	flow      *flow
	status    int
	sent      atomic.Int64
	witnessed atomic.Bool
	forgiven  atomic.Bool
}

// answers reports whether a call was the bad sender's or the witness's, and has then answered it.
func (b *badSender) answers(answer http.ResponseWriter, call *http.Request) bool {
	switch id := call.Header.Get("Relay-Id"); {
	case strings.HasPrefix(id, witnessName):
		b.witnessed.Store(true)
	case !strings.HasPrefix(id, badName):
		return false
	case b.forgiven.Load():
	case b.status == noAnswer:
		b.flow.world.sleep(2 * callTimeout)
	default:
		answer.WriteHeader(b.status)
	}
	return true
}

func (b *badSender) post(ctx context.Context, from string, count int) {
	f := b.flow
	post := f.world.partner(f.last(), from).To(f.recipient)
	for range count {
		if err := post(ctx, workload.Message{ID: fmt.Sprint(from, "-", f.recipient, "-", b.sent.Add(1))}); err != nil {
			f.world.problem("a message of %s was not acknowledged: %w", from, err)
			return
		}
	}
}

// checkAndForgive has the witness send amid the bad sender's messages, once nothing else is wrong.
func (b *badSender) checkAndForgive() {
	w := b.flow.world
	b.post(w.ctx, badName, badMessages)
	w.sleep(2 * callTimeout)
	b.post(w.ctx, witnessName, 1)
	b.post(w.ctx, badName, badMessages)
	w.sleep(2 * time.Second)
	if !b.witnessed.Load() {
		w.problem("a message to %s has waited 2 s behind those of a bad sender", b.flow.recipient)
	}
	b.forgiven.Store(true)
}
