package api

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/ordering"
)

const (
	defaultWaitTimeout = 30 * time.Second
	// MaxWait bounds every wait and long poll.
	MaxWait = 5 * time.Minute
)

// A wait is when a sender wants its answer.
type wait struct {
	until   engine.Wait
	timeout time.Duration
}

func readWait(h http.Header, agreed engine.Wait) (wait, error) {
	asked, err := envelope.Single(h, envelope.Wait)
	if err != nil {
		return wait{}, err
	}
	w := wait{until: agreed}
	if asked != "" {
		w.until = engine.Wait(strings.ToLower(asked))
	}
	switch w.until {
	case "":
		w.until = engine.WaitStored
	case engine.WaitStored, engine.WaitForwarded, engine.WaitDelivered, engine.WaitReply:
	default:
		return wait{}, invalid("%s is %.64q; it must be stored, forwarded, delivered or reply", envelope.Wait, asked)
	}
	timeout, err := envelope.Single(h, envelope.WaitTimeout)
	if err != nil {
		return wait{}, err
	}
	w.timeout, err = parseDuration(envelope.WaitTimeout, timeout, defaultWaitTimeout, MaxWait)
	return w, err
}

// beginWait returns a context that also ends when a reload takes a credential from the party, who may have used that one.
func (p *partner) beginWait(x *exchange, party string, w wait) (ctx context.Context, end func()) {
	ctx, cancel := context.WithTimeout(x.request.Context(), w.timeout)
	stop := context.AfterFunc(p.parties.StandingOf(x.request, party), cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func refOf(r hop.Receipt) engine.Ref { return engine.Ref{From: r.From, ID: r.ID} }

func (p *partner) await(ctx context.Context, x *exchange, receipt hop.Receipt, until engine.Wait) engine.Status {
	status, err := p.engine.Await(ctx, refOf(receipt), until)
	return reached(x, receipt, status, err)
}

// reached is the answer after a wait. The message is on disk, so no later error may look like a refusal.
// A caller whose credential has gone learns nothing new.
func reached(x *exchange, receipt hop.Receipt, status engine.Status, err error) engine.Status {
	if err != nil || x.checkCaller() != nil {
		return engine.Status{Receipt: receipt, Trail: []hop.Event{}}
	}
	status.Duplicate = receipt.Duplicate
	return status
}

// answerWithReply answers with the reply to a stored message if that comes in time, and closes the expectation.
func (p *partner) answerWithReply(ctx context.Context, x *exchange, receipt hop.Receipt, expectation *engine.Expectation) error {
	handedOver := false
	defer func() { expectation.Close(handedOver) }()
	// The reply is read only once it has come and has room, so that waiting costs no memory.
	if expectation.Answered(ctx) && x.hold(engine.MessageMemory) == nil && x.checkCaller() == nil {
		if reply, err := expectation.Wait(ctx); err == nil && reply != nil && x.request.Context().Err() == nil {
			x.held.Resize(engine.MemoryOf(reply))
			handedOver = p.writeReply(x, reply)
			return nil
		}
	}
	status, err := p.engine.Status(refOf(receipt))
	return x.answer(http.StatusAccepted, reached(x, receipt, status, err))
}

// fillID gives s the id that Accept would, since a reply is expected under it beforehand.
func fillID(s *link.Submission, terms *engine.Terms) {
	if s.ID == "" && s.Sequence != 0 {
		s.ID = ordering.SequenceID(s.To, cmp.Or(s.Group, terms.Group), s.Sequence)
	} else if s.ID == "" {
		s.ID = uuid.Must(uuid.NewV7()).String()
	}
}
