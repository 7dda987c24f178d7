package engine

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A Standing says what a message is doing on this node.
type Standing string

// The standings of a message.
const (
	Queued   Standing = "queued"   // in its link's queue, or with a peer that has sent no outcome
	Waiting  Standing = "waiting"  // for an earlier number
	Parked   Standing = "parked"   // behind another of its group
	Retrying Standing = "retrying" // until its next attempt
	Dead     Standing = "dead"     // until an operator retries or discards it
	Settled  Standing = "settled"  // done with
)

// A Detail is an operator's view of a message.
type Detail struct {
	Status
	Standing     Standing `json:"standing"`
	Conversation string   `json:"conversation,omitempty"`
	// Link names the link that an unsettled message waits for.
	Link string `json:"link,omitempty"`
	// Envelope is there for as long as the message is kept. For a message that was rejected under
	// another identity, it is the one that came.
	Envelope *hop.Envelope `json:"envelope,omitempty"`
	// Queue and Number are its place, if that is in a queue.
	Queue  string `json:"queue,omitempty"`
	Number uint64 `json:"number,omitempty"`
	// Position is its place among all of the node's messages, once it has had its turn.
	Position    uint64    `json:"position,omitempty"`
	Failures    int       `json:"failures,omitempty"`
	NextAttempt time.Time `json:"next_attempt,omitzero"`
}

func (e *Engine) detail(r store.Reader, ref Ref, identity *store.Identity) *Detail {
	d := &Detail{Status: e.status(r, ref, identity), Standing: Queued, Queue: string(identity.Place.Queue())}
	if d.Queue != "" {
		d.Number = identity.Place.Number
	}
	record := r.Record(identity.Place)
	if record != nil {
		// A pointer into the record would keep its payload in memory, for every message of a page.
		d.Envelope, d.Failures, d.NextAttempt = new(record.Envelope), record.Attempts(), record.RetryAt.Time()
		d.Position = record.Position
	}
	switch {
	case record == nil || isSettled(r, identity):
		d.Standing = Settled
	case record.Dead:
		d.Standing = Dead
	case record.RetryAt != 0:
		d.Standing = Retrying
	case identity.Place.Area == store.Parked:
		d.Standing = Parked
	case identity.Place.Area == store.Waiting:
		d.Standing = Waiting
	}
	d.Conversation = identity.Conversation
	if d.Standing != Settled {
		if route := e.rules().routeOf(record); route != nil {
			d.Link = linkName(route.Kind, route.Name)
		}
	}
	return d
}

// Inspect returns an operator's view of a message.
func (e *Engine) Inspect(ref Ref) (detail *Detail, err error) {
	err = e.find(ref, func(r store.Reader, identity *store.Identity) { detail = e.detail(r, ref, identity) })
	return detail, err
}

// Message returns a message as it came, for as long as it is kept.
func (e *Engine) Message(ref Ref) (link.Message, error) {
	var kept entry
	err := e.find(ref, func(r store.Reader, identity *store.Identity) {
		kept = entry{identity.Place.Number, r.Record(identity.Place)}
	})
	if err != nil {
		return link.Message{}, err
	}
	if kept.Record == nil {
		return link.Message{}, errNotKept(ref)
	}
	m := e.outbound(kept)
	if m.Payload.Digest() != m.Digest {
		return link.Message{}, errDamaged()
	}
	return m, nil
}

func errNotKept(ref Ref) error {
	return hop.Errorf(hop.NotFound, "the payload of message %.200q is no longer kept", ref.ID)
}

// DeadLetters lists one sender's dead letters, or everyone's if from is "".
func (e *Engine) DeadLetters(from string, paging Paging) (Page[Detail], error) {
	return e.Search(from, Query{Standing: Dead, Paging: paging})
}

// A HeldGroup is a group that waits for one of its messages.
type HeldGroup struct {
	GroupRef
	Since  time.Time `json:"since"`
	Parked int       `json:"parked"`
	// First is the first parked message. While one is being tried, this is its follower, or absent.
	First *Detail `json:"first,omitempty"`
}

// HeldGroups lists the groups with parked messages. A message that fails without a group is not one.
func (e *Engine) HeldGroups(paging Paging) (Page[HeldGroup], error) {
	return page(e, paging, func(r store.Reader, after string) iter.Seq2[string, *HeldGroup] {
		return func(yield func(string, *HeldGroup) bool) {
			for lane, hold := range r.Holds(store.Lane(after)) {
				var held *HeldGroup
				if e.isHeldUp(lane, hold) {
					held = &HeldGroup{GroupRef: groupOf(lane), Since: hold.Since.Time(), Parked: hold.Parked, First: e.firstOf(r, r.Parked(lane, hold.Floor))}
				}
				if !yield(string(lane), held) {
					return
				}
			}
		}
	})
}

func groupOf(lane store.Lane) (group GroupRef) {
	group.From, group.To, group.Group = lane.Group()
	return group
}

func (e *Engine) firstOf(r store.Reader, records iter.Seq2[uint64, store.RawRecord]) *Detail {
	for _, raw := range records {
		ref := r.Decode(raw).Ref()
		return e.detail(r, ref, r.Identity(ref))
	}
	return nil
}

// A Gap is a numbered group in which messages wait for a missing number.
type Gap struct {
	GroupRef
	// Missing is the first number that has not come.
	Missing  uint64    `json:"missing"`
	Waiting  int       `json:"waiting"`
	Since    time.Time `json:"since"`
	TimedOut bool      `json:"timed_out"`
	// First is the waiting message with the lowest number.
	First *Detail `json:"first,omitempty"`
}

// Gaps lists the groups that wait for a number.
func (e *Engine) Gaps(paging Paging) (Page[Gap], error) {
	return page(e, paging, func(r store.Reader, after string) iter.Seq2[string, *Gap] {
		return func(yield func(string, *Gap) bool) {
			for lane := range r.Gaps(store.Lane(after)) {
				g := r.Group(lane)
				if !yield(string(lane), &Gap{groupOf(lane), g.Next(), g.Waiting, g.GapSince, g.GapReported, e.firstOf(r, r.Waiting(lane, g.Next()))}) {
					return
				}
			}
		}
	})
}

// Health is how a link or source is doing.
type Health string

// The healths of a link.
const (
	Up      Health = "up"      // nothing is known to be wrong
	Down    Health = "down"    // it is tried again and again
	Paused  Health = "paused"  // by an operator
	Stopped Health = "stopped" // by itself, until an operator resumes it
)

// A LinkStatus is an operator's view of a link or source.
type LinkStatus struct {
	// Name is the kind, a slash, and the name of the route, peer or source.
	Name   string    `json:"name"`
	Kind   Kind      `json:"kind"`
	Health Health    `json:"health"`
	Since  time.Time `json:"since,omitzero"`
	// LastError stays when the link is up again.
	LastError string `json:"last_error,omitempty"`
	// Backlog counts the unsettled messages in its queue and on its siding, of which the first was stored at Oldest.
	Backlog uint64    `json:"backlog"`
	Oldest  time.Time `json:"oldest,omitzero"`
	// Confirmed and Last are a stream's mark, and the last number in its queue.
	Confirmed uint64 `json:"confirmed,omitempty"`
	Last      uint64 `json:"last,omitempty"`
	// Unconfirmed is at least how many unsettled messages lie above the mark, and zero if none does.
	// The mark itself stays behind messages that were settled before it came to them.
	Unconfirmed uint64 `json:"-"`
	// Deferred is what a source has left in Kafka for recipients without room, the oldest first.
	Deferred []link.Deferred `json:"deferred,omitempty"`

	Counts LinkCounts `json:"counts"`

	stuckSince time.Time
}

// Links returns every link and source, by name. A mailbox route stands for all its mailboxes.
// It does bounded work, however many those are.
func (e *Engine) Links() ([]LinkStatus, error) {
	links := map[string]*LinkStatus{}
	for _, c := range e.links.all() {
		links[c.name] = c.status()
	}
	err := e.view(func(r store.Reader) {
		inMailboxes := e.mailboxBacklogs(r)
		for name, status := range links {
			if status.Kind == Mailbox {
				status.Backlog, status.Oldest = inMailboxes[name].count, inMailboxes[name].oldest
			} else {
				status.add(r, store.Queue(name))
				e.countAside(r, store.Queue(name), status)
			}
		}
	})
	sorted := make([]LinkStatus, 0, len(links))
	for _, status := range links {
		status.showStuck(e.rules())
		sorted = append(sorted, *status)
	}
	slices.SortFunc(sorted, func(a, b LinkStatus) int { return cmp.Compare(a.Name, b.Name) })
	return sorted, err
}

func (s *LinkStatus) add(r store.Reader, queue store.Queue) {
	if s.Kind == Kafka || s.Kind == PeerLink {
		s.Confirmed, s.Last = r.Count(queue.Mark()), r.Count(queue.Tail())
		for number := range r.Unsettled(queue, s.Confirmed+1) {
			s.Unconfirmed = min(s.Last-number+1, r.Backlog(queue))
			break
		}
	}
	waiting := backlogSum{}.with(r, queue)
	s.Backlog, s.Oldest = waiting.count, waiting.oldest
}

func (c *control) status() *LinkStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &LinkStatus{Name: c.name, Kind: c.kind, Health: Up, LastError: c.lastError, Deferred: c.deferred, Counts: c.counts}
	s.stuckSince = c.flapping.stuckSince(time.Now())
	switch {
	case c.stored.Stopped:
		s.Health, s.Since, s.LastError = Stopped, c.stored.Since.Time(), c.stored.Reason
	case c.stored.Paused:
		s.Health, s.Since = Paused, c.stored.Since.Time()
	case !c.downSince.IsZero():
		s.Health, s.Since = Down, c.downSince.UTC()
	}
	return s
}

// Actions lists what operators have done, the latest first.
func (e *Engine) Actions(paging Paging) (Page[Action], error) {
	below, err := strconv.ParseUint(cmp.Or(paging.After, "0"), 10, 64)
	if err != nil {
		return Page[Action]{}, errBadPage()
	}
	result := Page[Action]{Items: []Action{}}
	err = e.view(func(r store.Reader) { result.Items = append(result.Items, r.Actions(below, paging.size()+1)...) })
	if size := paging.size(); len(result.Items) > size {
		result.Items, result.Next = result.Items[:size], strconv.FormatUint(result.Items[size-1].Number, 10)
	}
	return result, err
}
