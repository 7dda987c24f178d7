package engine

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A name can pass to another party. This file says what belonged to the earlier one, and orphans_fail.go fails that.

// A loss is what a configuration has taken from a name.
type loss uint8

const (
	// lostReaders is that of a mailbox which is no party's, and whose readers have all gone or been replaced.
	lostReaders loss = iota + 1
	// lostConsumer is that of a subscription's mailbox which only successors may read.
	lostConsumer
	lostParty
)

func (r *rules) readersDigest() []byte {
	sum := sha256.New()
	sum.Write(r.routesDigest())
	for _, name := range slices.Sorted(maps.Keys(r.Parties)) {
		fmt.Fprintf(sum, "%q %d %q\n", name, r.Parties[name].Generation, r.Parties[name].MayRead)
	}
	return sum.Sum(nil)
}

// newRulesFor indexes a configuration, and compares its parties with the journal's.
func (e *Engine) newRulesFor(config Config) (*rules, error) {
	rules := newRules(config)
	if rules.role != alone {
		return rules, nil
	}
	rules.self = reservedPrefix + e.Node()
	rules.removed, rules.rerouted, rules.successors = map[string]loss{}, map[string]bool{}, map[string]bool{}
	var unreadable error
	err := e.view(func(r store.Reader) {
		rules.findRemovedParties(r)
		rules.findTenures(r)
		rules.findLostConsumers(r)
		rules.findUnread(r)
		unreadable = rules.findRemovedGateways(r)
	})
	return rules, cmp.Or(err, unreadable)
}

// findRemovedParties notes the parties that the rules no longer have, or have replaced, and their successors.
func (r *rules) findRemovedParties(in store.Reader) {
	known := maps.Collect(in.KnownParties())
	// Format 1 has no list of parties. Its parties are all of generation 0, and some have left subscriptions.
	if len(known) == 0 && !r.open && in.Count(store.Positions) > 0 {
		// A later journal without a list is an open node's, whose mailboxes were no party's.
		if len(in.Checkpoint(store.ReadersFollowed)) == 0 {
			for name := range r.Parties {
				known[name] = 0
			}
		}
		for _, s := range in.Subscriptions("") {
			if s.Party != Operator {
				known[s.Party] = 0
			}
		}
	}
	for name, generation := range known {
		if party, kept := r.Parties[name]; !kept || party.Generation != generation {
			r.removed[name] = lostParty
			r.rerouted[name] = in.HadOtherQueue(name, r.queueFor(name))
		}
	}
	// A link that has outlasted a party may still hold its messages when the next one comes.
	for name := range r.Parties {
		if !in.WasOutlasted(name) {
			continue
		}
		rerouted := in.HadOtherQueue(name, r.queueFor(name))
		if rerouted || r.lastingQueue(name) == "" {
			r.removed[name] = lostParty
			r.rerouted[name] = rerouted
		}
	}
	for name := range r.Parties {
		_, present := known[name]
		if r.removed[name] == lostParty || !present && in.RemovedAt(name) != 0 {
			r.successors[name] = true
		}
	}
	r.findTakenNames(in, known)
}

// findLostConsumers notes the mailboxes that subscriptions lead to, and that only successors may read.
func (r *rules) findLostConsumers(in store.Reader) {
	if len(r.successors) == 0 {
		return
	}
	for _, s := range in.Subscriptions("") {
		for _, outlet := range s.Outlets {
			kind, name := splitQueue(outlet.Queue)
			if kind == Mailbox && r.removed[name] == 0 && r.passedOnAt(in, name) == stillPassing {
				r.removed[name] = lostConsumer
			}
		}
	}
}

// endsCopiesTo reports whether the copies for a mailbox were meant for parties that are gone.
func (r *rules) endsCopiesTo(mailbox string) bool {
	return r.removed[mailbox] == lostParty || r.removed[mailbox] == lostConsumer
}

// lastingQueue is queueFor, if that queue delivers whoever holds the name, and otherwise "".
func (r *rules) lastingQueue(name string) store.Queue {
	if r.takerOf(&store.Record{Envelope: hop.Envelope{To: name}}) == name {
		return ""
	}
	return r.queueFor(name)
}

// queueFor returns the queue that a name's route leads to, or "" if it has no route.
func (r *rules) queueFor(name string) store.Queue {
	if route := r.match(name); route != nil {
		return route.queue(name)
	}
	return ""
}

// findUnread notes the mailboxes for which something waits that nobody may read, or only the successors of removed parties.
func (r *rules) findUnread(in store.Reader) {
	unread := func(name string) bool {
		return r.removed[name] == 0 && r.mailboxOf(name) != &unroutedMailbox && (!r.hasReader(name) || r.passedOnAt(in, name) == stillPassing)
	}
	for queue := range in.Queues() {
		if kind, name := splitQueue(queue); kind == Mailbox && in.Backlog(queue) > 0 && unread(name) {
			r.removed[name] = lostReaders
		}
	}
	// There may be very many held groups, so they are read only when it can matter.
	if r.open || bytes.Equal(in.Checkpoint(store.ReadersFollowed), r.readersDigest()) {
		return
	}
	// A topic needs no reader. These rules have no subscribers yet, so the journal's are asked.
	audiences := map[string][]*subscriber{}
	for _, s := range in.Subscriptions("") {
		if !s.Deleted && s.Party == Operator {
			audiences[s.Recipient] = append(audiences[s.Recipient], &subscriber{Subscription: s})
		}
	}
	lacksReader := func(name string) bool {
		return unread(name) && (r.hasReader(name) || !makeTopic(audiences[name], r.match(name)))
	}
	for lane := range in.Gaps("") {
		if _, to, _ := lane.Group(); lacksReader(to) {
			r.removed[to] = lostReaders
		}
	}
	for lane, hold := range in.Holds("") {
		for _, raw := range in.Parked(lane, hold.Floor) {
			record := in.Decode(raw)
			to := record.Envelope.To
			if record.Copy == nil && record.Back == "" && (!record.Dead || hold.Parked > 1) && lacksReader(to) {
				r.removed[to] = lostReaders
			}
			break
		}
	}
}

// stillPassing is later than any message. It stands for the time of a removal that is under way.
const stillPassing store.Time = math.MaxInt64

// passedOnAt returns the time up to which none of a mailbox's present readers held its name. It is zero
// if one of them always did, if there are none, and for a party's own mailbox.
func (r *rules) passedOnAt(in store.Reader, mailbox string) store.Time {
	if r.agreements[mailbox] != nil {
		return 0
	}
	var times []store.Time
	for name, mayRead := range r.readers {
		switch {
		case !mayRead.Match(mailbox):
		case r.successors[name]:
			times = append(times, stillPassing)
		default:
			times = append(times, in.RemovedAt(name))
		}
	}
	if len(times) == 0 {
		return 0
	}
	return slices.Min(times)
}

// isVacated reports whether these rules remove a party, and give its name to no other.
func (r *rules) isVacated(name string) bool {
	return r.removed[name] == lostParty && r.agreements[name] == nil
}

// takerOf returns the name whose holder would be given a message. It is empty if the route says by
// itself where the message goes, and so stays in force.
func (r *rules) takerOf(record *store.Record) string {
	if route := r.routeOf(record); route != nil && route.Kind != Mailbox {
		return r.partyOf(route)
	}
	return record.Envelope.To
}

// partyOf returns the party that a route's link belongs to, or "". A webhook for one party's name alone is that party's.
func (r *rules) partyOf(route *Route) string {
	if name := string(route.To); route.Kind == Webhook && r.agreements[name] != nil {
		return name
	}
	return route.Party
}

// orphaned returns why a record has lost its recipient, or nil.
func (r *rules) orphaned(record *store.Record) *hop.Error {
	if record.SentTo != "" && !r.hasPeer(record.SentTo) {
		return errPeerRemoved()
	}
	if r.isBarred(record) {
		return errBarred(record)
	}
	if len(r.removed) == 0 {
		return nil
	}
	if record.Copy == nil {
		if taker := r.takerOf(record); r.removed[taker] != 0 {
			return errRemoved(taker)
		}
		// These two say by themselves which peer the message goes to.
		if record.Back != "" || record.SentTo != "" {
			return nil
		}
		if to := record.Envelope.To; r.rerouted[to] {
			return errRemoved(to)
		}
		if party := r.pastGateway(record.Envelope.To); r.removed[party] == lostParty {
			return errRemoved(party)
		}
		return nil
	}
	switch s, w := r.wayOf(record.Copy); {
	case s == nil:
	case r.removed[s.Party] == lostParty:
		return hop.Errorf(hop.UnknownRecipient, "the party %q, whose subscription made this copy, was removed", s.Party)
	case r.endsCopiesTo(w.mailbox):
		return hop.Errorf(hop.UnknownRecipient, "the party that read %q was removed before it took this copy", w.mailbox)
	}
	return nil
}

// orphanedIn is orphaned for a queued record. What lies in a removed party's mailbox follows no other route that takes the name.
func (r *rules) orphanedIn(queue store.Queue, record *store.Record) *hop.Error {
	if kind, name := splitQueue(queue); kind == Mailbox && record.Copy == nil && r.removed[name] == lostParty {
		return errRemoved(name)
	}
	return r.orphaned(record)
}

// lostCaller returns why a queued reply may no longer go back through the peer that brought its request, or nil.
// A retry sends it by its route.
func (r *rules) lostCaller(queue store.Queue, record *store.Record) *hop.Error {
	if record.Back == "" || queue != store.Queue(linkName(PeerLink, record.Back)) || r.routeOf(record).leadsToPeer(record.Back) {
		return nil
	}
	return hop.Errorf(hop.UnknownRecipient, "peer %q, which brought the request, no longer speaks for %q", record.Back, record.Envelope.To)
}

func errRemoved(name string) *hop.Error {
	return hop.Errorf(hop.UnknownRecipient, "the recipient %q was removed before it took the message", name)
}

// wayOn is destination for a message that is stored already.
func (r *rules) wayOn(record *store.Record) (*Route, error) {
	if why := r.orphaned(record); why != nil {
		return nil, why
	}
	return r.destination(record)
}

// wasEarlierParty reports whether a name belonged, at some time, to a party that has been removed since.
func (r *rules) wasEarlierParty(in store.Reader, name string, at store.Time) bool {
	return r.isPassing(name) || at <= in.RemovedAt(name)
}

// isPassing reports whether these rules take a name from its holder, and the journal does not say so yet.
func (r *rules) isPassing(name string) bool {
	return r.removed[name] == lostParty || r.successors[name]
}

// hadEarlierParty reports whether a name has ever been taken from its holder.
func (r *rules) hadEarlierParty(in store.Reader, name string) bool {
	return r.isPassing(name) || in.RemovedAt(name) != 0
}

// wasEarlierSender reports whether a message is from a party that has been removed, even if it was stored after that.
func (r *rules) wasEarlierSender(in store.Reader, from string, identity *store.Identity) bool {
	return identity.SenderRemoved || r.wasEarlierParty(in, from, identity.StoredAt)
}

// checkAsker refuses a new reply or notice about a message of a removed party, if a later one would get it.
// One whose link outlasts the party is only marked.
func (c *change) checkAsker(record *store.Record) error {
	err := c.lostAsker(record)
	if err != nil && c.rules.takerOf(record) != record.Envelope.To && !c.leadsAwayFromAsker(record) {
		record.ForEarlierParty = true
		return nil
	}
	return err
}

// leadsAwayFromAsker reports whether a reply or notice would take another link than the one that served its removed asker.
func (c *change) leadsAwayFromAsker(record *store.Record) bool {
	to := record.Envelope.To
	asked := c.Identity(Ref{From: to, ID: subjectOf(&record.Envelope)})
	switch {
	case asked == nil:
		return false
	case asked.Via != "":
		return !c.rules.Peers[peerOf(asked.Via)].MaySendAs.Match(to)
	case c.rules.removed[to] == lostParty:
		return c.rules.rerouted[to]
	}
	return c.LeftOtherQueue(to, c.rules.queueFor(to))
}

// subjectOf returns the id of the message that a reply or notice is about, or "".
func subjectOf(e *hop.Envelope) string {
	if e.Derived == hop.Notice {
		return e.Original
	}
	return e.InReplyTo
}

// lostAsker returns why a reply or notice may be about a message of a removed party, or nil.
// Once an id is forgotten, nothing shows which party of the name sent it.
func (c *change) lostAsker(record *store.Record) error {
	e := &record.Envelope
	about := subjectOf(e)
	if about == "" || record.Copy != nil || e.Derived == hop.Replay {
		return nil
	}
	if !c.rules.hadEarlierParty(c.Reader, e.To) {
		return nil
	}
	asked := c.Identity(Ref{From: e.To, ID: about})
	if asked == nil {
		return hop.Errorf(hop.UnknownRecipient, "message %.200q is not known, and may be from an earlier party %q that was removed", about, e.To)
	}
	if c.rules.wasEarlierSender(c.Reader, e.To, asked) {
		return hop.Errorf(hop.UnknownRecipient, "the party %q that sent message %.200q was removed", e.To, about)
	}
	return nil
}

// wasAskedOfEarlierParty reports whether a party answers a request that was for an earlier party of its name.
// One that an operator has retried since is the later party's.
func (r *rules) wasAskedOfEarlierParty(in store.Reader, asked *store.Identity, answerer origin) bool {
	return answerer.way == link.FromParty && r.wasEarlierParty(in, asked.To, storedOrRetriedAt(asked))
}

func storedOrRetriedAt(identity *store.Identity) store.Time {
	at := identity.StoredAt
	for _, e := range identity.Events {
		if e.Event == eventRetried {
			at = store.At(e.At)
		}
	}
	return at
}

// wasForEarlierParty reports whether a message was meant for an earlier party of its recipient's name.
// One that an operator has retried since is the later party's.
func (c *change) wasForEarlierParty(m message) bool {
	if m.ForEarlierParty && !hasEvent(m.identity, eventRetried) {
		return true
	}
	at := storedOrRetriedAt(m.identity)
	// What comes in this very change is new, even if the clock has gone back since the removal.
	if at == c.now {
		return c.rules.removed[m.Envelope.To] == lostParty
	}
	return c.rules.wasEarlierParty(c.Reader, m.Envelope.To, at)
}

// servesHolder reports whether a subscription's copies are for whoever holds a name now: it is that party's own,
// or leads to a mailbox that the party may read and that has kept none of its earlier readers.
func (r *rules) servesHolder(in store.Reader, s *subscriber, name string) bool {
	mailbox := s.present().mailbox
	return s.Party == name || mailbox == name || mailbox != "" && r.mayRead(name, mailbox) && r.passedOnAt(in, mailbox) != 0
}

// isLeftOver reports whether a subscription ended with an earlier party of its name. Only operators see it then.
func (r *rules) isLeftOver(in store.Reader, s *store.Subscription) bool {
	return s.Deleted && r.wasEarlierParty(in, s.Party, store.At(s.CutOver.At))
}

// queuesOfRemovedPeers returns those that still keep messages, in case their peer asks for them again.
func (e *Engine) queuesOfRemovedPeers() (queues []store.Queue, err error) {
	rules := e.rules()
	if rules.role != alone {
		return nil, nil
	}
	err = e.view(func(r store.Reader) {
		for queue := range r.Queues() {
			if kind, name := splitQueue(queue); kind == PeerLink && !rules.hasPeer(name) && r.Backlog(queue) > 0 {
				queues = append(queues, queue)
			}
		}
	})
	return queues, err
}

// wasForRemovedPeer returns why a record may not be sent again, or nil. A later peer of the name looks
// like the earlier one with a new disk, so only a route shows that the message is still meant for it.
func (r *rules) wasForRemovedPeer(in store.Reader, queue store.Queue, e entry) *hop.Error {
	if e.number > in.Count(queue.SentBeforeRemoval()) {
		return nil
	}
	if route := r.match(e.Envelope.To); route != nil && route.queue(e.Envelope.To) == queue {
		return nil
	}
	return errPeerRemoved()
}

func errPeerRemoved() *hop.Error {
	return hop.Errorf(hop.UnknownRecipient, "it went to a peer that was removed, and may have been delivered from there")
}
