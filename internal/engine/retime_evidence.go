package engine

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/relay/relay/internal/store"
)

// hashKeepReceipts returns nil if no party signs.
func (r *rules) hashKeepReceipts() []byte {
	var listed []byte
	for _, name := range slices.Sorted(maps.Keys(r.Parties)) {
		if keep := r.Parties[name].KeepReceipts; keep != nil {
			listed = fmt.Appendf(listed, "%q %d\n", name, *keep)
		}
	}
	if listed == nil {
		return nil
	}
	sum := sha256.Sum256(listed)
	return sum[:]
}

// evidenceDue returns when the receipt of a timer is to go. The timer's own time stands if the party has no
// signed agreement any more, or its name has passed to another.
func (c *change) evidenceDue(timer store.Timer, evidence *Evidence) store.Time {
	if evidence == nil {
		return timer.Due
	}
	keep, at := c.rules.Parties[evidence.Party].KeepReceipts, store.At(evidence.At)
	if keep == nil || c.rules.wasEarlierParty(c.Reader, evidence.Party, at) {
		return timer.Due
	}
	return at.Add(*keep)
}

// expireEvidence spares a receipt that a longer keep_receipts has yet to reach.
func (c *change) expireEvidence(timer store.Timer) {
	key := store.EvidenceKey(timer.Subject)
	if due := c.evidenceDue(timer, c.Evidence(key)); due > c.now {
		c.setTimer(due, timer.Kind, timer.Subject)
	} else {
		c.DeleteEvidence(key)
	}
}

// evidenceWalk moves the timers of kept receipts after a change of keep_receipts. Its position is a time.
func (r *rules) evidenceWalk() walk {
	return walk{"engine/keep-receipts", r.evidenceDigest, timePosition(0), stepThroughEvidence}
}

func timePosition(t store.Time) []byte { return binary.BigEndian.AppendUint64(nil, uint64(t)) }

func stepThroughEvidence(r store.Reader, position []byte) (write func(*change), next []byte) {
	from := store.Time(binary.BigEndian.Uint64(position))
	var step budget
	var timers []store.Timer
	for timer := range r.Timers(from) {
		// A step ends only between two times, since the next one begins at a time.
		if !step.spend(0) && timer.Due > from {
			next = timePosition(timer.Due)
			break
		}
		from = timer.Due
		if timer.Kind == store.EvidenceTimer {
			timers = append(timers, timer)
		}
	}
	return func(c *change) { c.retimeEvidence(timers) }, next
}

func (c *change) retimeEvidence(timers []store.Timer) {
	for _, timer := range timers {
		if due := c.evidenceDue(timer, c.Evidence(store.EvidenceKey(timer.Subject))); due != timer.Due {
			c.DeleteTimer(timer)
			c.setTimer(due, timer.Kind, timer.Subject)
		}
	}
}
