package engine

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// routesFollowed is the checkpoint that holds a digest of the routes which the queues agree with.
const routesFollowed = "engine/routes"

// routesUnderWay holds the digest of routes that the backlog has only partly moved to.
const routesUnderWay = "engine/routes-under-way"

func (r *rules) routesDigest() []byte {
	sum := sha256.New()
	for _, route := range r.Routes {
		fmt.Fprintf(sum, "%q %q %q\n", route.To, route.Kind, route.Name)
	}
	return sum.Sum(nil)
}

// A move takes the backlog to where changed routes lead, in order and ahead of anything new.
type move struct {
	engine *Engine
	// from is nil at start, when the old routes are not known and nothing runs.
	from, to *rules
	digest   []byte
	// strayed are the queues that hold what belongs elsewhere. They are frozen until that has left.
	strayed map[store.Queue]bool
	// checked is how far each queue has been looked at.
	checked map[store.Queue]uint64
}

func (e *Engine) newMove(from, to *rules) *move {
	return &move{engine: e, from: from, to: to, digest: to.routesDigest(), strayed: map[store.Queue]bool{}, checked: map[store.Queue]uint64{}}
}

// followRoutes is the move at start. It changes nothing unless all of the backlog can move.
func (e *Engine) followRoutes(ctx context.Context) error {
	m := e.newMove(nil, e.rules())
	var refusal error
	var followed bool
	err := e.view(func(r store.Reader) {
		if followed = bytes.Equal(r.Checkpoint(routesFollowed), m.digest); followed {
			return
		}
		// A group's first messages are then in one queue and the rest in another. Only that move keeps their order.
		if begun := r.Checkpoint(routesUnderWay); begun != nil && !bytes.Equal(begun, m.digest) {
			refusal = errors.New("moving the backlog to changed routes broke off: start once with those routes, then change them again")
			return
		}
		_, refusal = m.check(r)
	})
	if err != nil || followed || refusal != nil {
		return cmp.Or(err, refusal)
	}
	err = e.update(ctx, func(c *change) error {
		m.record(c)
		return nil
	})
	if err != nil {
		return err
	}
	return m.finish(ctx)
}

// check looks at what is new in the queues, freezes those with strays, and reports whether it froze any.
func (m *move) check(r store.Reader) (froze bool, err error) {
	if err := m.to.checkUnfinished(r); err != nil {
		return false, err
	}
	affected := m.affected()
	for queue := range r.Queues() {
		if !affected(queue) {
			continue
		}
		strays, err := m.to.checkBacklog(r, queue, m.checked[queue]+1)
		if _, waits := errors.AsType[undelivered](err); waits {
			// The peer's reader may take long, so no link stands still for it. Only the recipients that leave a peer wait.
			m.engine.links.coming.Store(m.to)
			m.thaw()
			return false, err
		}
		if strays && !m.strayed[queue] {
			// Its link may have taken a stray since this reading began, so it is read again.
			m.strayed[queue], froze = true, true
			m.engine.freeze(queue, true)
		} else if err == nil {
			m.checked[queue] = r.Count(queue.Tail())
		}
		if err != nil {
			return froze, err
		}
	}
	return froze, nil
}

// thaw lets all links go on. They may then take strays, so their queues have to be read again.
func (m *move) thaw() {
	for queue := range m.strayed {
		delete(m.strayed, queue)
		delete(m.checked, queue)
		m.engine.freeze(queue, false)
	}
}

// isLeaving reports whether a reload waits to lead a recipient away from this peer. Its messages are parked
// meanwhile, or the peer might never have delivered all that it has. They go by the route that is in force afterwards.
func (p *peerRoom) isLeaving(to string) bool {
	coming := p.link.engine.links.coming.Load()
	if coming == nil {
		return false
	}
	_, peer := splitQueue(store.Queue(p.link.name))
	route := coming.match(to)
	// A message that would be stranded stays in the queue, where the check sees it.
	if route == nil || route.Kind == Mailbox && !coming.hasReader(to) {
		return false
	}
	return !route.leadsToPeer(peer) && p.link.engine.rules().match(to).leadsToPeer(peer)
}

// affected tells, from the routes alone, which queues may hold strays.
func (m *move) affected() func(store.Queue) bool {
	if m.from == nil {
		return func(store.Queue) bool { return true }
	}
	changed := map[store.Queue]bool{}
	for _, route := range m.from.Routes {
		to := string(route.To)
		if next := m.to.match(to); strings.Contains(to, "*") || next == nil || next.queue(to) != route.queue(to) {
			changed[route.queue(to)] = true
		}
	}
	return func(queue store.Queue) bool {
		kind, name := splitQueue(queue)
		if kind == Mailbox {
			next := m.to.match(name)
			return next == nil || next.Kind != Mailbox
		}
		return changed[queue] || kind == PeerLink && !m.to.hasPeer(name)
	}
}

// An inDoubt is a refusal that ends once messages under way have come to rest.
type inDoubt struct{ error }

func (d inDoubt) Unwrap() error { return d.error }

func isInDoubt(err error) bool {
	_, ok := errors.AsType[inDoubt](err)
	return ok
}

// An undelivered is a doubt that only a peer's outcomes can end.
type undelivered struct{ error }

// checkUnfinished refuses to remove a link that has left something at its far end which only it can put right.
func (r *rules) checkUnfinished(in store.Reader) error {
	for _, key := range in.CheckpointNames(link.Unfinished) {
		name := strings.TrimPrefix(key, link.Unfinished)
		if _, kept := r.links()[name]; !kept && !isConsumerLink(name) {
			return inDoubt{fmt.Errorf("%s cannot be removed yet, because %s: keep a route of that name until its link is up", name, in.Checkpoint(key))}
		}
	}
	return nil
}

// checkBacklog reports whether any of a queue's backlog belongs elsewhere. What a peer has confirmed takes no other way.
func (r *rules) checkBacklog(in store.Reader, queue store.Queue, first uint64) (strays bool, err error) {
	if err := r.checkHeldBeyond(in, queue); err != nil {
		return false, err
	}
	marks := readMarks(in, queue)
	strays, err = r.checkForwarded(in, queue, first, marks.highest)
	if err != nil {
		return true, err
	}
	kind, _ := splitQueue(queue)
	for number, raw := range in.Unsettled(queue, max(first, marks.highest+1)) {
		record := in.Decode(raw)
		if record.Copy != nil {
			continue
		}
		switch route, orphaned := r.routeOf(record), r.orphanedIn(queue, record) != nil; {
		case r.hasPeer(record.SentTo) && r.wouldBeOvertaken(record, record.SentTo):
			return true, errUndelivered(record.SentTo, record)
		case orphaned && kind == Mailbox: // followParties empties it
		case route == nil && !orphaned:
			return false, errStranded(record, string(queue))
		case route != nil && route.queue(record.Envelope.To) == queue:
		case !orphaned && route.Kind == Mailbox && !r.hasReader(record.Envelope.To):
			return false, errStranded(record, string(queue))
		case number <= marks.carried():
			return true, inDoubt{fmt.Errorf("%s may or may not have delivered message %q, so it cannot take another way: "+
				"run with the old route until the link is up, then change it", queue, record.Envelope.ID)}
		default:
			strays = true
		}
		if kind == Mailbox {
			break // the rest have the same recipient
		}
	}
	return strays, nil
}

// checkForwarded refuses to lead a group away from a peer that still has some of it, which later messages would
// overtake. A peer that is removed sends no more outcomes, so its part of a group is a stray, which reroute fails.
func (r *rules) checkForwarded(in store.Reader, queue store.Queue, first, last uint64) (strays bool, err error) {
	kind, peer := splitQueue(queue)
	if kind != PeerLink || r.role != alone {
		return false, nil
	}
	for number, raw := range in.Unsettled(queue, max(first, in.Count(queue.SentBeforeRemoval())+1)) {
		if number > last {
			break
		}
		record := in.Decode(raw)
		if !r.wouldBeOvertaken(record, peer) {
			continue
		}
		if !r.hasPeer(peer) {
			return true, nil
		}
		return true, errUndelivered(peer, record)
	}
	return false, r.checkPostponed(in, peer)
}

// checkPostponed is checkForwarded for what is parked until it can be sent to the peer again.
func (r *rules) checkPostponed(in store.Reader, peer string) error {
	if !r.hasPeer(peer) {
		return nil
	}
	for lane, hold := range in.Holds("") {
		if !hold.Resending {
			continue
		}
		for _, raw := range in.Parked(lane, 0) {
			if first := in.Decode(raw); first.SentTo == peer && r.wouldBeOvertaken(first, peer) {
				return errUndelivered(peer, first)
			}
			break
		}
	}
	return nil
}

func errUndelivered(peer string, record *store.Record) error {
	return inDoubt{undelivered{fmt.Errorf("peer %q has yet to deliver message %q to %q, and the rest of its group would overtake it: "+
		"keep the old route until the peer has settled it, or remove the peer if it is gone for good", peer, record.Envelope.ID, record.Envelope.To)}}
}

// checkHeldBeyond is checkForwarded for what has failed beyond a peer, where an operator may yet retry it.
// That is settled here, so only its identity tells of it. No wait ends this refusal.
func (r *rules) checkHeldBeyond(in store.Reader, queue store.Queue) error {
	kind, peer := splitQueue(queue)
	if kind != PeerLink || !r.hasPeer(peer) {
		return nil
	}
	leaving := map[string]bool{}
	for to := range in.HeldBeyond(queue) {
		if r.wouldBeOvertaken(&store.Record{Envelope: hop.Envelope{To: to, Group: "any"}}, peer) {
			leaving[to] = true
		}
	}
	if len(leaving) == 0 {
		return nil
	}
	for ref, raw := range in.Identities(store.TroubledIndex, "", Ref{}) {
		identity := in.DecodeIdentity(raw)
		if !identity.HoldsBeyond || !leaving[identity.To] || identity.Place.Queue() != queue {
			continue
		}
		if identity.Place.Number > in.Count(queue.SentBeforeRemoval()) {
			return fmt.Errorf("dead letter %q from %q to %q lies at peer %q or beyond, and the rest of its group would overtake it: "+
				"retry or discard it there, or discard it here if it is gone", ref.ID, ref.From, identity.To, peer)
		}
	}
	return nil
}

// wouldBeOvertaken reports whether the rest of a forwarded record's group no longer goes to the peer that has it.
func (r *rules) wouldBeOvertaken(record *store.Record, peer string) bool {
	return r.role == alone && record.Grouped() && record.Back == "" && !r.match(record.Envelope.To).leadsToPeer(peer) && r.orphaned(record) == nil
}

func errStranded(record *store.Record, where string) error {
	return fmt.Errorf("messages for %q wait in %s, and no route leads there now: keep a route for it until they are delivered",
		record.Envelope.To, where)
}

// record notes on disk how far the move is, so that a node that stops half way takes neither set of routes for followed.
func (m *move) record(c *change) {
	if len(m.strayed) == 0 {
		c.PutCheckpoint(routesFollowed, m.digest)
		c.PutCheckpoint(routesUnderWay, nil)
		m.engine.moving = nil
		return
	}
	c.PutCheckpoint(routesFollowed, nil)
	c.PutCheckpoint(routesUnderWay, m.digest)
	m.engine.moving = m
}

// detour returns the queue for a message whose route leads to usual. While its old queue is being
// emptied it joins the end of that, or it would overtake its group.
func (m *move) detour(record *store.Record, usual store.Queue) store.Queue {
	if m != nil && m.from != nil && record.Copy == nil {
		if old := m.from.routeOf(record); old != nil && m.strayed[old.queue(record.Envelope.To)] {
			return old.queue(record.Envelope.To)
		}
	}
	return usual
}

// finish moves the strays. Once the move is recorded, only the writer changes m.strayed.
func (m *move) finish(ctx context.Context) error {
	for _, queue := range slices.Sorted(maps.Keys(m.strayed)) {
		m.engine.log.Info().Str("link", string(queue)).Msg("moving the backlog to where the routes now lead")
		for next := uint64(1); next != 0; {
			err := m.engine.update(ctx, func(c *change) error {
				if next = c.reroute(queue, next); next == 0 {
					delete(m.strayed, queue)
					m.record(c)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		m.engine.freeze(queue, false)
	}
	return nil
}

// reroute moves one step of a queue's strays, and returns where to go on, or zero.
func (c *change) reroute(queue store.Queue, from uint64) (next uint64) {
	forwarded := c.Count(queue.HighestMark())
	kind, peer := splitQueue(queue)
	if kind == PeerLink && !c.rules.hasPeer(peer) {
		from = max(from, c.Count(queue.SentBeforeRemoval())+1)
	} else {
		from = max(from, forwarded+1)
	}
	var step budget
	for number, raw := range c.Unsettled(queue, from) {
		if !step.spend(c.Weight(raw)) {
			return number
		}
		record := c.Decode(raw)
		if number <= forwarded {
			// The removed peer may still deliver it. As a dead letter it holds its group until an operator knows.
			if c.rules.wouldBeOvertaken(record, peer) {
				c.divert(queue, entry{number, record}, errPeerRemoved())
			}
			continue
		}
		route := c.rules.routeOf(record)
		if record.Copy != nil || route != nil && route.queue(record.Envelope.To) == queue {
			continue
		}
		if why := c.rules.orphaned(record); why != nil {
			c.divert(queue, entry{number, record}, why)
			continue
		}
		// It keeps its position, so that a hold on its group still knows it. One that has to be put
		// in sequence is parked, and finds its place on release.
		if m := c.takeFromQueue(queue.Place(number), record); c.mustSequence(record, route) {
			c.park(m)
		} else {
			c.noteQueued(record, route)
			c.putIn(route.queue(m.Envelope.To), m)
		}
	}
	return 0
}
