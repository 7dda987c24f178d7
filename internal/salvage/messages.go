package salvage

import (
	"cmp"
	"crypto/sha256"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

func (m *mender) checkRecord(tx store.Tx, place store.Place, record *store.Record) {
	ref, queue := record.Ref(), place.Queue()
	m.position = max(m.position, record.Position)
	if queue != "" {
		counted := tally(m.queues, queue)
		counted.last = max(counted.last, place.Number)
	}
	adrift := queue != "" && m.isAdrift(tx, place, record)
	settled := queue != "" && !adrift && m.checkSettled(tx, place, record)
	if !settled && !m.isOnlyCopy(tx, place, record) {
		tx.TakeOut(place)
		m.findIn(Mended, ref, record.Envelope.To, "an older copy of it was removed")
		return
	}
	switch {
	case adrift:
		park(tx, place, record)
		m.findIn(Mended, ref, record.Envelope.To, "what became of it is lost, so it is sent again")
		return // The walk of the parked records counts it.
	case place.Area == store.Waiting && place.Number < tx.Group(store.Lane(place.Name)).Next():
		record.Position = max(m.position, tx.Count(store.Positions)) + 1
		m.position = record.Position
		place = park(tx, place, record)
		m.findIn(Mended, ref, record.Envelope.To, "its group has gone past its number, so it is sent after the later ones")
	}
	// What was rejected for its digest has always failed to match it.
	if record.Alias == nil && !m.matchesDigest(record) {
		detail := "it is not yet delivered; discard it once it has failed, and have it sent again under a new id"
		if settled {
			detail = "it is settled, and only cannot be replayed"
		}
		m.findIn(Spoilt, ref, record.Envelope.To, detail)
	}
	if settled {
		m.Retained++
	} else {
		m.count(tx, place, record)
	}
}

// isAdrift reports whether a record's queue has gone past it, although nothing says that it is settled.
// The write that is lost may have settled it, or only taken it out of the queue.
func (m *mender) isAdrift(tx store.Tx, place store.Place, record *store.Record) bool {
	queue := place.Queue()
	passed := tx.Count(queue.Cursor())
	if !queue.LeadsToPeer() {
		passed = max(passed, tx.Count(queue.HighestMark()))
	}
	if place.Number > passed || m.isShelved(place) || tx.Run(queue, store.Settled, place.Number) != nil {
		return false
	}
	// A peer's outcome is kept with the id too.
	identity := tx.Identity(record.Ref())
	return identity == nil || identity.Place != place || !identity.State.Final()
}

// park moves a record to its position in its lane, whose hold then releases it. It returns the new place.
func park(tx store.Tx, place store.Place, record *store.Record) store.Place {
	identity := tx.Identity(record.Ref())
	identity.Place = record.Lane().Place(store.Parked, record.Position)
	record.Eventful = true
	tx.TakeOut(place)
	tx.PutRecord(identity.Place, record)
	tx.PutIdentity(record.Ref(), identity)
	return identity.Place
}

// isOnlyCopy reports whether an unsettled record is the message, and not left from a move of which
// half is lost. If it is, its identity points to it from now on.
func (m *mender) isOnlyCopy(tx store.Tx, place store.Place, record *store.Record) bool {
	ref := record.Ref()
	identity := tx.Identity(ref)
	if identity != nil && identity.StoredAt >= record.StoredAt {
		other := identity.Place
		if other == place {
			return true
		}
		if other.Area == store.Gone || tx.Record(other) != nil || other.Queue() != "" && isKnownSettled(tx.Reader, other) {
			return false
		}
	} else {
		identity = store.IdentityOf(&record.Envelope)
		identity.StoredAt, identity.Via, identity.Use = record.StoredAt, record.Via, record.Use
	}
	if identity.Place, identity.State = place, ""; record.Dead {
		identity.State = hop.Failed
	}
	tx.PutIdentity(ref, identity)
	m.findIn(Mended, ref, record.Envelope.To, "its id was restored from the message")
	return true
}

// isKnownSettled, unlike IsSettled, does not take a missing record for a settled one.
func isKnownSettled(r store.Reader, place store.Place) bool {
	return place.Number <= r.Count(place.Queue().Cursor()) || r.Run(place.Queue(), store.Settled, place.Number) != nil
}

func (m *mender) matchesDigest(record *store.Record) bool {
	sum := sha256.New()
	if record.File == "" {
		sum.Write(record.Data)
	} else if file, err := m.journal.ReadFile(record.File, 0, record.Envelope.Size); err == nil {
		defer file.Close()
		_, _ = io.Copy(sum, file) // a read that fails shows in the digest
	}
	return hop.Digest(sum.Sum(nil)) == record.Envelope.Digest
}

func (m *mender) count(tx store.Tx, place store.Place, record *store.Record) {
	if m.accounts == nil {
		m.accounts = maps.Collect(tx.PairAccounts())
	}
	charged := *record
	if pair, ok := store.PairOf(record.Account); ok {
		charged.Account = cmp.Or(m.accounts[pair], record.Account)
	}
	for _, usage := range charged.ChargedTo() {
		if usage != "" {
			m.counts[usage] += uint64(record.Charge())
		}
	}
	if record.File != "" {
		m.counts[store.FileReferences(record.File)]++
	}
	if record.Shared != 0 {
		m.countShared(record.Shared)
	}
	if record.Copy != nil {
		m.countCopy(tx, place, record)
	}
	switch place.Area {
	case store.Queued:
		m.Queued[place.Name]++
		m.queues[place.Queue()].unsettled++
		if !record.Eventful {
			break
		}
		if hold := tx.Hold(record.Lane()); hold != nil && slices.Contains(hold.Out, record.Position) {
			lane := tally(m.lanes, record.Lane())
			lane.out = append(lane.out, record.Position)
		}
	case store.Parked:
		m.Parked++
		lane := tally(m.lanes, store.Lane(place.Name))
		if lane.parked++; lane.parked == 1 {
			lane.lowest = place.Number
		}
		if record.Dead {
			m.counts[store.DeadLetters]++
			tx.List(store.DeadIndex, record.Ref())
		}
	default:
		m.Waiting++
		lane := tally(m.lanes, store.Lane(place.Name))
		lane.waiting++
		if place.Number < store.Followers {
			lane.highestWaiting = place.Number
		}
	}
}

func (m *mender) checkIdentity(tx store.Tx, ref store.Ref, identity *store.Identity) {
	m.IDs++
	// Storing it again may change its charge.
	defer m.countCharge(&identity.Charge)
	if len(identity.Watchers) > 0 {
		m.counts[store.WatchedIdentities]++
	}
	queue := identity.Place.Queue()
	if queue != "" {
		counted := tally(m.queues, queue)
		counted.last = max(counted.last, identity.Place.Number)
	}
	if identity.Sequence != 0 && !identity.Copy && queue != "" && !queue.LeadsToPeer() {
		m.checkPassed(tx, identity.Tenure.Lane(store.GroupLane(ref.From, identity.To, identity.Group)), identity)
	}
	if !m.isLost(tx, identity) {
		return
	}
	if queue != "" {
		m.queues[queue].lost++
	}
	const reason = "it was lost to damage on this node's disk; send it again"
	identity.Place, identity.State, identity.Lost, identity.Troubled = store.Place{}, hop.Failed, true, true
	identity.Events = append(identity.Events, hop.Event{Node: m.Node, Event: string(hop.Failed), At: time.Now().UTC(), Code: hop.Damaged, Reason: reason})
	tx.PutIdentity(ref, identity)
	tx.List(store.TroubledIndex, ref)
	if identity.Via != "" {
		tx.OweOutcomes(identity.Via, []hop.Outcome{{From: ref.From, ID: ref.ID, Digest: identity.Digest, Stamp: identity.Stamp, State: hop.Failed, Trail: identity.Events}})
	}
	m.findIn(Lost, ref, identity.To, "its sender sees it as failed, and may send it again under the same id")
}

func (m *mender) countCharge(charge *store.IDCharge) {
	for _, counter := range charge.ChargedTo() {
		if counter != "" && charge.Bytes != 0 {
			m.counts[counter] += uint64(charge.Bytes)
		}
	}
}

func (m *mender) isLost(tx store.Tx, identity *store.Identity) bool {
	place, queue := identity.Place, identity.Place.Queue()
	if place.Area == store.Gone || queue != "" && (identity.State.Final() || isKnownSettled(tx.Reader, place)) || tx.Record(place) != nil {
		return false
	}
	// An id can outlive its record and its run. Only damage, or a backlog that falls short, shows that it has not.
	return queue == "" || m.Findings[Unreadable] > 0 || m.queues[queue].unsettled < tx.Backlog(queue)
}

// checkPassed sees to it that a group knows of a number that it has released. A group that was
// forgotten is not brought back unless there is damage.
func (m *mender) checkPassed(tx store.Tx, lane store.Lane, identity *store.Identity) {
	if m.Findings[Unreadable] == 0 {
		return
	}
	if group := tx.Group(lane); group.Passed < identity.Sequence {
		group.Passed, group.Highest, group.Active = identity.Sequence, max(group.Highest, identity.Sequence), time.Now()
		tx.PutGroup(lane, group)
	}
}

func checkDead(tx store.Tx, ref store.Ref, identity *store.Identity) {
	if record := tx.Record(identity.Place); record == nil || !record.Dead {
		tx.Unlist(store.DeadIndex, ref)
	}
}
