package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// settlePoll is how often a change of routes looks whether messages under way have come to rest.
const settlePoll = 20 * time.Millisecond

// Reconfigure puts a configuration in force at one point in the journal, or refuses it with
// hop.Conflict and changes nothing. The caller has called OpenLinks, and makes one change at a time.
//
// Messages that must change links first have to come to rest; patience bounds the wait for that. The
// caller must then call finish, which returns once their backlog has moved, and nothing waits for a party that
// was removed. Intake goes on meanwhile.
func (e *Engine) Reconfigure(ctx context.Context, actor, summary string, config Config, patience time.Duration) (finish func(context.Context) error, err error) {
	next, err := e.newRulesFor(config)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(next.rightsDigest(), e.rules().rightsDigest()) {
		next.regrouped = make(chan struct{})
	}
	m := e.newMove(e.rules(), next)
	err = m.trySwitch(ctx, actor, summary)
	for deadline := time.Now().Add(patience); isInDoubt(err) && time.Now().Before(deadline) && wake.Sleep(ctx, settlePoll, nil); {
		err = m.trySwitch(ctx, actor, summary)
	}
	e.links.coming.Store(nil)
	if err != nil {
		m.thaw()
		if hop.CodeOf(err) != hop.Unavailable {
			err = hop.Errorf(hop.Conflict, "%v", err)
		}
		return nil, err
	}
	for name, terms := range config.links() {
		e.links.get(name).setPolicy(terms.retry)
	}
	e.mailboxes.wake("")
	var regroupErr error
	if next.regrouped != nil {
		// Sources and peers wait for this, so it goes on even if the caller has left.
		regroupErr = e.regroup(context.WithoutCancel(ctx))
		close(next.regrouped)
	}
	// The quotas are wrong until this is done, so it does not wait for finish. It is too late to refuse the change.
	recountErr := e.recount(ctx)
	return func(ctx context.Context) error {
		if err := m.finish(ctx); err != nil {
			return err
		}
		if err := e.followParties(ctx); err != nil {
			return err
		}
		return cmp.Or(e.retimeGaps(ctx), regroupErr, recountErr)
	}, nil
}

var errNewStrays = inDoubt{errors.New("messages keep coming for routes that are to change; try again")}

// trySwitch reads the backlog without holding up the writer, and on the writer only what has come since.
func (m *move) trySwitch(ctx context.Context, actor, summary string) error {
	rerouted := !bytes.Equal(m.from.routesDigest(), m.digest) || !m.to.hasPeersOf(m.from)
	check := func(r store.Reader) error {
		if !rerouted {
			return nil
		}
		froze, err := m.check(r)
		if froze && err == nil {
			return errNewStrays
		}
		return err
	}
	for queue := range m.strayed {
		if err := m.engine.checkAtRest(ctx, queue); err != nil {
			return err
		}
	}
	var refusal error
	err := m.engine.view(func(r store.Reader) {
		if refusal = check(r); refusal == nil && rerouted {
			refusal = cmp.Or(m.checkSetAside(r), m.checkReceipts(r))
		}
	})
	if err != nil || refusal != nil {
		return cmp.Or(err, refusal)
	}
	return m.engine.update(ctx, func(c *change) error {
		if err := check(c.Reader); err != nil {
			return err
		}
		if m.to.BeforeSwitch != nil {
			m.to.BeforeSwitch()
		}
		m.record(c)
		if m.to.regrouped != nil {
			// A start with the old rights must not take the dead letters of the new ones for regrouped.
			c.PutCheckpoint(rightsFollowed, nil)
		}
		c.logAction(actor, "reload", Action{Detail: clip(summary, 4*maxReason)})
		c.rules = m.to.withSubscribersOf(c.rules)
		c.beginWalks()
		c.followChannels()
		return nil
	})
}

func (r *rules) hasPeersOf(other *rules) bool {
	for name := range other.Peers {
		if !r.hasPeer(name) {
			return false
		}
	}
	return true
}

// checkAtRest waits out a take that began before a queue was frozen, and fails while anything is lent.
func (e *Engine) checkAtRest(ctx context.Context, queue store.Queue) error {
	lent := 0
	err := e.withConsumer(ctx, queue, anyLease, func(reader consumer) { lent = reader.lentCount() })
	if err == nil && lent > 0 {
		return inDoubt{fmt.Errorf("%s has %d messages under way, which cannot take another link: try again once they are settled", queue, lent)}
	}
	return err
}

// checkSetAside refuses to take their route from messages that wait outside the queues. A dead letter
// on its own waits for nothing.
func (m *move) checkSetAside(r store.Reader) error {
	if route := m.to.match("*"); route != nil && route.To == "*" {
		return nil
	}
	stranded := func(record *store.Record) bool {
		return record.Copy == nil && m.to.routeOf(record) == nil && m.from.routeOf(record) != nil && m.to.orphaned(record) == nil
	}
	for lane, hold := range r.Holds("") {
		for _, raw := range r.Parked(lane, hold.Floor) {
			if record := r.Decode(raw); stranded(record) && (!record.Dead || hold.Parked > 1) {
				return errStranded(record, "a held group or for a retry")
			}
			break
		}
	}
	for lane := range r.Gaps("") {
		for _, raw := range r.Waiting(lane, 0) {
			if record := r.Decode(raw); stranded(record) {
				return errStranded(record, "a gap")
			}
			break
		}
	}
	return nil
}

// checkReceipts refuses to take a message from an AS4 partner whose receipt may still come. The receipt would
// count for nothing, and the message be delivered again.
func (m *move) checkReceipts(r store.Reader) error {
	if !slices.ContainsFunc(m.from.Routes, func(route Route) bool { return route.Kind == AS4 }) {
		return nil
	}
	now := store.At(m.engine.now())
	for lane, hold := range r.Holds("") {
		for _, raw := range r.Parked(lane, hold.Floor) {
			record := r.Decode(raw)
			was, next := m.from.routeOf(record), m.to.routeOf(record)
			leaves := was != nil && next != nil && next.Party != was.Party && m.to.removed[was.Party] == 0
			if record.ReceiptDue > now && leaves {
				return inDoubt{fmt.Errorf("message %q waits for its receipt, and cannot take another link: pause %s, and try again after its resend_after",
					record.Envelope.ID, linkName(was.Kind, was.Name))}
			}
			break
		}
	}
	return nil
}
