package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/relay/relay/internal/store"
)

// evidenceTimed holds the digest of the times for which receipts are kept. Until all timers follow those, it goes on
// with the time that the walk has reached.
const evidenceTimed = "engine/keep-receipts"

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

// retimeEvidence moves the timers of kept receipts after a change of keep_receipts.
func (e *Engine) retimeEvidence(ctx context.Context) error {
	for range maxReceiptSteps {
		var was []byte
		if err := e.view(func(r store.Reader) { was = r.Checkpoint(evidenceTimed) }); err != nil || bytes.Equal(was, e.rules().evidenceDigest) {
			return err
		}
		err := e.update(ctx, func(c *change) error {
			c.stepEvidenceWalk()
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *change) stepEvidenceWalk() {
	digest := c.rules.evidenceDigest
	if digest == nil {
		c.PutCheckpoint(evidenceTimed, nil)
		return
	}
	var from store.Time
	if place, found := bytes.CutPrefix(c.Checkpoint(evidenceTimed), digest); found && len(place) == 8 {
		from = store.Time(binary.BigEndian.Uint64(place))
	}
	next := digest
	var step budget
	var timers []store.Timer
	for timer := range c.Timers(from) {
		// A step ends only between two times, since the next one begins at a time.
		if !step.spend(0) && timer.Due > from {
			next = binary.BigEndian.AppendUint64(slices.Clone(digest), uint64(timer.Due))
			break
		}
		from = timer.Due
		if timer.Kind == store.EvidenceTimer {
			timers = append(timers, timer)
		}
	}
	for _, timer := range timers {
		if due := c.evidenceDue(timer, c.Evidence(store.EvidenceKey(timer.Subject))); due != timer.Due {
			c.DeleteTimer(timer)
			c.setTimer(due, timer.Kind, timer.Subject)
		}
	}
	c.PutCheckpoint(evidenceTimed, next)
}
