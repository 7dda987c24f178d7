package engine

import (
	"context"
	"encoding/json"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// An Action is a line in the log of what operators did. It is written in the change that it tells of.
type Action = store.Action

// agreementActor skips gaps, of which a sender can leave as many as it likes.
const agreementActor = "agreement"

// actionOwner returns whose part of the log takes an action that a party has caused, perhaps through a peer.
// Names that the configuration does not have share one part, since there may be any number of them.
func (r *rules) actionOwner(party, via string) string {
	if _, known := r.Parties[party]; known {
		return party
	}
	return reservedPrefix + peerOf(via)
}

func (c *change) logAction(actor, verb string, action Action) uint64 {
	action.At, action.Actor, action.Action = c.now.Time(), clip(actor, maxNameInTrail), verb
	return c.LogAction(&action)
}

// Log adds to the log of actions one that is no change of the engine's.
func (e *Engine) Log(ctx context.Context, actor, verb string, action Action) error {
	return e.update(ctx, func(c *change) error {
		c.logAction(actor, verb, action)
		return nil
	})
}

// parked returns a message that is dead, retrying or behind one that is.
func (c *change) parked(ref Ref) (message, error) {
	identity := c.Identity(ref)
	if identity == nil {
		return message{}, errUnknownMessage(ref)
	}
	if identity.Place.Area != store.Parked {
		standing := c.engine.detail(c.Reader, ref, identity).Standing
		return message{}, hop.Errorf(hop.Conflict, "message %q is %s on this node, not dead, retrying or parked", ref.ID, standing)
	}
	record := c.Record(identity.Place)
	return message{record, identity}, c.rules.checkPresent(c.rules.ownerOf(record))
}

// Retry gives a dead letter a fresh start, without its expiry time, or tries a retrying message now.
func (e *Engine) Retry(ctx context.Context, actor string, ref Ref) error {
	return e.update(ctx, func(c *change) error {
		m, err := c.parked(ref)
		if err != nil {
			return err
		}
		e.spoilt.Delete(m.File) // the operator may have put the file right
		c.logAction(actor, "retry", Action{From: ref.From, ID: ref.ID, To: m.identity.To, Group: m.identity.Group})
		switch {
		case m.Alias != nil:
			m.Envelope.Expires = time.Time{}
			return c.readmit(m)
		case m.Dead:
			if _, err := c.namedDestination(m.Record); err != nil {
				return err
			}
			c.revive(m)
			m.identity.State, m.Failures, m.Envelope.Expires = "", 0, time.Time{}
			if m.Copy != nil {
				m.Copy.Timeless = true
			}
			// The timers that report it as overdue may have fired in vain while it was dead.
			c.setDeadlines(&arrival{record: *m.Record, terms: c.rules.terms(m.Envelope.From, m.Envelope.To)})
		case m.RetryAt == 0:
			return hop.Errorf(hop.Conflict, "message %q has not failed: it is parked behind another of its group", ref.ID)
		}
		m.RetryAt, m.LastChance = 0, nil
		c.note(m, c.event(eventRetried, nil))
		c.PutRecord(m.identity.Place, m.Record)
		c.PutIdentity(ref, m.identity)
		c.stir(m.Lane())
		return nil
	})
}

// Discard deletes an unsettled message. It stays failed, and its group goes on without it. A queued
// one can go too, or a message that takes its link down each time could never be removed.
func (e *Engine) Discard(ctx context.Context, actor string, ref Ref) error {
	var place store.Place
	if err := e.find(ref, func(_ store.Reader, identity *store.Identity) { place = identity.Place }); err != nil {
		return err
	}
	queue := place.Queue()
	return e.withPartOfQueue(ctx, queue, holding(place.Number), func(c *change, isOut func(uint64) bool) error {
		why := hop.Errorf(hop.Refused, "an operator discarded it")
		identity := c.Identity(ref)
		if identity != nil && identity.HoldsBeyond {
			c.giveUpBeyond(actor, ref, identity)
			return nil
		}
		if identity != nil && identity.Place.Area == store.Queued && !isSettled(c.Reader, identity) {
			if identity.Place.Queue() != queue || isOut(identity.Place.Number) {
				return hop.Errorf(hop.Conflict, "message %q is under way, and its recipient may have it: pause the link, and let the call, lease or batch end", ref.ID)
			}
			queued := c.reload(queue, identity.Place.Number)
			if err := checkUnsent(queued.Record); err != nil {
				return err
			}
			c.divert(queue, queued, why)
		}
		m, err := c.parked(ref)
		if err != nil {
			return err
		}
		if err := checkUnsent(m.Record); err != nil {
			return err
		}
		if c.isBeingHandedOver(m.Record) {
			return hop.Errorf(hop.Conflict, "message %q is being written to the caller who waits for it: let that request end", ref.ID)
		}
		c.logAction(actor, "discard", Action{From: ref.From, ID: ref.ID, To: m.identity.To, Group: m.identity.Group})
		c.discard(m, why)
		wasQuoted := c.dropQuotes(ref)
		// A payload's own file is simply removed.
		if m.File == "" || wasQuoted {
			c.Erase()
		}
		return nil
	})
}

// giveUpBeyond lets a route leave a peer although a message has failed there. After a wipe or a restore,
// no outcome may ever say that its dead letter is gone.
func (c *change) giveUpBeyond(actor string, ref Ref, identity *store.Identity) {
	c.logAction(actor, "discard", Action{From: ref.From, ID: ref.ID, To: identity.To, Group: identity.Group, Detail: "on this node only; a later hop may keep its dead letter"})
	c.SetHoldsBeyond(identity, false)
	c.PutIdentity(ref, identity)
}

// discard deletes a parked message, which stays failed.
func (c *change) discard(m message, why *hop.Error) {
	if !m.Dead {
		c.markFailed(m, why)
	}
	c.note(m, c.event(eventDiscarded, nil))
	c.remove(m)
	c.PutIdentity(m.Ref(), m.identity)
	c.reportState(m)
}

// SkipGap gives up on the numbers that a group waits for. missing, unless zero, must be the first
// of them, so that a repeated or stale request cannot skip a later gap.
func (e *Engine) SkipGap(ctx context.Context, actor string, group GroupRef, missing uint64) error {
	return e.update(ctx, func(c *change) error {
		if err := c.rules.checkPresent(group.To); err != nil {
			return err
		}
		g := c.groupWithGap(group, missing)
		if g.Waiting == 0 {
			return hop.Errorf(hop.Conflict, "group %.200q from %.200q to %.200q has no gap", group.Group, group.From, group.To)
		}
		if c.isReleasing(g.lane, g.Group) {
			return hop.Errorf(hop.Conflict, "the group is being released, and waits for no number yet")
		}
		if missing != 0 && missing != g.Next() {
			return hop.Errorf(hop.Conflict, "the group waits for number %d, not %d", g.Next(), missing)
		}
		c.skipGap(g, actor)
		c.saveGroup(g)
		return nil
	})
}

// groupWithGap returns the group that an operator means, since each party that has had a name has its own.
// That is the earliest one which waits for the missing number, or else any with a gap.
func (c *change) groupWithGap(group GroupRef, missing uint64) (found numberedGroup) {
	for tenure := range c.rules.tenures[group.From] + 1 {
		g := c.numberedGroup(tenure.Lane(store.GroupLane(group.From, group.To, group.Group)))
		if g.Waiting > 0 && g.Next() == missing {
			return g
		}
		if found.Group == nil || found.Waiting == 0 {
			found = g
		}
	}
	return found
}

func (e *Engine) control(name string) (*control, error) {
	if c := e.links.get(name); c != nil {
		return c, nil
	}
	return nil, hop.Errorf(hop.NotFound, "there is no link or source named %.200q", name)
}

// Pause keeps a link from sending, or a source from reading, until Resume. name is LinkStatus.Name.
func (e *Engine) Pause(ctx context.Context, actor, name string) error {
	control, err := e.control(name)
	if err != nil {
		return err
	}
	return e.update(ctx, func(c *change) error {
		c.logAction(actor, "pause", Action{Link: name})
		if state := c.Link(name); !state.Paused {
			control.set(c, store.Link{Paused: true, Since: c.now, Position: state.Position}, false)
		}
		return nil
	})
}

// mayRepeat ends the reason of a stop that only an operator may end.
const mayRepeat = ", so deliveries may repeat"

// pauseIfTold stops the links and sources of a store that has lost something. Their far ends, unlike
// peers, have no id check that would drop a repeat.
func (e *Engine) pauseIfTold(ctx context.Context) error {
	return e.update(ctx, func(c *change) error {
		told := c.Count(store.PauseLinks)
		if told == 0 {
			return nil
		}
		c.SetCount(store.PauseLinks, 0)
		reason := "the journal was salvaged"
		if told == store.PauseRestored {
			reason = "the node was restored from a backup"
		}
		for _, control := range e.links.all() {
			state := store.Link{Paused: true, Stopped: true, Since: c.now, Reason: reason + mayRepeat}
			if told == store.PauseRestored {
				state.Position = c.restoredPosition(control)
			} else if control.kind == Kafka {
				// Kafka may be ahead of a salvaged journal. The operator has been told, so that is no cause for a second stop.
				state.Position = &link.Position{}
			}
			switch {
			case control.kind != PeerLink:
				control.set(c, state, false)
			case told != store.PauseRestored && c.rules.role == alone:
				// A salvage keeps the store's id, and a mark that may pass what was lost. So the peer must be asked to send again.
				state = c.Link(control.name)
				state.Position = &link.Position{Edge: link.Latest}
				control.set(c, state, false)
			}
		}
		e.log.Warn().Msg(reason + ": every last-hop link and source waits for an operator to resume it")
		return nil
	})
}

// Resume ends a pause or a stop. A position, for a Kafka link or source, says where it goes on.
func (e *Engine) Resume(ctx context.Context, actor, name string, position *link.Position) error {
	control, err := e.control(name)
	if err != nil {
		return err
	}
	return e.update(ctx, func(c *change) error {
		state, action := c.Link(name), Action{Link: name}
		if position == nil && state.NeedsPosition {
			return hop.Errorf(hop.Conflict, `%s cannot go on where it was, so send a position such as {"edge":"earliest"} with the resume: %s`, name, state.Reason)
		}
		if position != nil {
			if err := checkPosition(c.Reader, control, state, position); err != nil {
				return err
			}
			detail, _ := json.Marshal(position) // numbers and text cannot fail
			state.Position, action.Detail = new(*position), string(detail)
			if control.kind == Source && position.Edge == link.Latest {
				state.Position.At = c.now.Time().UnixMilli()
			}
		}
		c.logAction(actor, "resume", action)
		control.set(c, store.Link{Position: state.Position, Since: c.now}, true)
		return nil
	})
}

func checkPosition(r store.Reader, c *control, state store.Link, p *link.Position) error {
	switch edge, offsets := p.Edge != "", len(p.Offsets) > 0; {
	case !state.Paused:
		return hop.Errorf(hop.Conflict, "%s is running: pause it before giving it a position", c.name)
	case c.kind == Kafka && (p.After == nil || edge || offsets):
		return hop.Errorf(hop.InvalidRequest, "the position of a Kafka link is after, a number in its queue")
	case c.kind == Kafka && *p.After > r.Count(store.Queue(c.name).Tail()):
		return hop.Errorf(hop.InvalidRequest, "the queue ends at number %d", r.Count(store.Queue(c.name).Tail()))
	case c.kind == Source && (p.After != nil || edge == offsets || edge && p.Edge != link.Earliest && p.Edge != link.Latest):
		return hop.Errorf(hop.InvalidRequest, "the position of a source is either edge (earliest or latest) or offsets")
	case c.kind == PeerLink && (p.After != nil || offsets || p.Edge != link.Latest):
		return hop.Errorf(hop.InvalidRequest, "the only position of a peer is the edge latest, which starts its channel over")
	case c.kind != Kafka && c.kind != Source && c.kind != PeerLink:
		return hop.Errorf(hop.InvalidRequest, "only a Kafka link, source or peer takes a position")
	}
	for partition, offset := range p.Offsets {
		if partition < 0 || offset < 0 {
			return hop.Errorf(hop.InvalidRequest, "partition %d, offset %d: neither can be negative", partition, offset)
		}
	}
	return nil
}
