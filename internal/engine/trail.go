package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// The steps of a trail, besides the states.
const (
	eventWaiting    = "waiting"     // for an earlier number
	eventSequenced  = "sequenced"   // its turn came
	eventGapSkipped = "gap-skipped" // the numbers that it waited for were given up
	eventParked     = "parked"      // behind a message of its group that has failed
	eventRetrying   = "retrying"    // an attempt has failed
	eventSent       = "sent"        // an attempt waits for its receipt
	eventOverdue    = "overdue"     // it was reported as late
	eventRetried    = "retried"     // an operator gave it another try
	eventDiscarded  = "discarded"   // an operator deleted it

	eventMoved        = "moved"         // its recipient changed homes
	eventNotCopied    = "not-copied"    // a subscription was over its quota, or its filter failed
	eventReplyDropped = "reply-dropped" // its recipient answered, but the answer was not kept
)

// Bounds that keep an identity small, and an outcome within one row.
const (
	maxOwnEvents   = 16
	maxTrail       = 48
	maxReason      = 512
	maxNameInTrail = 255
	maxWordInTrail = 32
	maxIDInOutcome = 1024
)

// clip makes foreign text fit: valid UTF-8 of at most limit bytes.
func clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// shorten drops events from the middle. The first say how a message came, and the last how it stands.
func shorten(events []hop.Event, limit int) []hop.Event {
	if over := len(events) - limit; over > 0 {
		return slices.Delete(events, limit/4, limit/4+over)
	}
	return events
}

func (c *change) event(name string, why *hop.Error) hop.Event {
	event := hop.Event{Node: c.engine.Node(), Event: name, At: c.now.Time()}
	if why != nil {
		event.Code, event.Reason = why.Code, clip(why.Detail, maxReason)
	}
	return event
}

// note adds an event to a message's trail. The caller stores the message.
func (c *change) note(m message, event hop.Event) {
	m.Eventful = true
	m.identity.Events = shorten(append(m.identity.Events, event), maxOwnEvents)
}

// takenBy words who took a message out of another's mailbox. It is empty if nobody did.
func takenBy(reader string) string {
	if reader == "" {
		return ""
	}
	return "taken by " + reader
}

// ownTrail returns the events of this node that do not follow from a message's place.
func (e *Engine) ownTrail(identity *store.Identity) []hop.Event {
	trail := make([]hop.Event, 1, len(identity.Events)+len(identity.Beyond)+2)
	trail[0] = hop.Event{Node: e.Node(), Event: string(hop.Stored), At: identity.StoredAt.Time()}
	return append(trail, identity.Events...)
}

// status works out a message's state and trail from its identity and its queue's runs and marks.
func (e *Engine) status(r store.Reader, ref Ref, identity *store.Identity) Status {
	state, trail := hop.Stored, e.ownTrail(identity)
	// The run that gives the time may be gone, or not yet written.
	reached := func(stage store.Stage, at time.Time) {
		event := hop.Event{Node: e.Node(), Event: string(state), At: at}
		if run := r.Run(identity.Place.Queue(), stage, identity.Place.Number); run != nil {
			event.At, event.Reason = run.At.Time(), takenBy(run.By)
		}
		trail = append(trail, event)
		slices.SortStableFunc(trail[1:], func(a, b hop.Event) int { return a.At.Compare(b.At) })
	}
	switch queue, last := identity.Place.Queue(), trail[len(trail)-1].At; {
	case identity.Place.Area == store.Waiting:
		trail = slices.Insert(trail, 1, hop.Event{Node: e.Node(), Event: eventWaiting, At: trail[0].At, Reason: "for an earlier number"})
	case queue == "":
	case !queue.LeadsToPeer():
		if r.IsSettled(identity.Place) {
			state = hop.Delivered
			reached(store.Settled, last)
		}
	case len(identity.Beyond) > 0:
		// An outcome can overtake the confirmation of its batch.
		state = hop.Forwarded
		reached(store.Forwarded, identity.Beyond[0].At)
	case identity.Place.Number <= r.Count(queue.HighestMark()):
		state = hop.Forwarded
		reached(store.Forwarded, last)
	}
	if identity.State != "" {
		state = identity.State
	}
	return Status{
		Receipt: receiptOf(ref, identity, state), Group: identity.Group, Sequence: identity.Sequence,
		Overdue: identity.Overdue && !state.Final(), Reply: identity.Reply, Trail: append(trail, identity.Beyond...),
	}
}

// Status returns the sender's view of a message.
func (e *Engine) Status(ref Ref) (status Status, err error) {
	err = e.find(ref, func(r store.Reader, identity *store.Identity) { status = e.status(r, ref, identity) })
	return status, err
}

// OwnStatus is Status for the sender itself, which sees nothing of an earlier party of its name, nor of subscriptions' copies.
func (e *Engine) OwnStatus(ref Ref) (status Status, err error) {
	var hidden bool
	err = e.find(ref, func(r store.Reader, identity *store.Identity) {
		status = e.status(r, ref, identity)
		hidden = identity.Copy || e.rules().wasEarlierSender(r, ref.From, identity)
	})
	if hidden {
		return Status{}, errUnknownMessage(ref)
	}
	return status, err
}

// find reads under a message's identity, or fails with hop.NotFound.
func (e *Engine) find(ref Ref, read func(store.Reader, *store.Identity)) error {
	var identity *store.Identity
	err := e.view(func(r store.Reader) {
		if identity = r.Identity(ref); identity != nil {
			read(r, identity)
		}
	})
	if err == nil && identity == nil {
		return errUnknownMessage(ref)
	}
	return err
}

func errUnknownMessage(ref Ref) error {
	return hop.Errorf(hop.NotFound, "no message %.200q from %.200q is known, or it is older than the duplicate window", ref.ID, ref.From)
}
