package kafka

import (
	"slices"

	"github.com/relay/relay/internal/link"
)

// goBackBeforeLoss moves known back to where the source stood before a salvaged journal lost writes.
// The stored ids then tell which of the records from there on are missing. The checkpoints that it
// returns must be saved together with the new places.
func (d *deferrer) goBackBeforeLoss(known *progress) ([]link.Checkpoint, error) {
	key := link.BeforeLoss(d.reader.key)
	var earlier *progress
	stored, err := loadCheckpoint(d.reader.checkpoints, key, &earlier)
	if stored == nil {
		return nil, err
	}
	if known != nil {
		known.goBackTo(earlier)
	}
	reopened, err := d.reopenSpans()
	return append(reopened, link.Checkpoint{Key: key, Old: stored}), err
}

// goBackTo takes nil for a source that had no offsets yet.
func (p *progress) goBackTo(earlier *progress) {
	places := earlier.placesIn(p.identity)
	p.Histories = p.Histories.clone()
	for partition, at := range p.Partitions {
		h, back := p.Histories[partition], at.Offset
		if was, ok := places[partition]; ok {
			back = was.Offset
		} else if h.Newest != 0 {
			back = h.Since // It is the first offset that was ever read.
		}
		if back < at.Offset {
			p.Histories[partition] = h.leaving(at, at.Offset)
			p.Partitions[partition] = place{back, noEpoch}
		}
	}
}

// reopenSpans returns the checkpoints that make the spans begin where they did before the loss.
func (d *deferrer) reopenSpans() ([]link.Checkpoint, error) {
	key := link.BeforeLoss(d.key())
	var earlier, now deferrals
	storedEarlier, err := loadCheckpoint(d.reader.checkpoints, key, &earlier)
	if storedEarlier == nil {
		return nil, err
	}
	stored, err := loadCheckpoint(d.reader.checkpoints, d.key(), &now)
	if err != nil {
		return nil, err
	}
	switch {
	case stored == nil:
		now = earlier
	case earlier.matches(now.identity):
		now.Spans = joinSpans(earlier.Spans, now.Spans)
		// A loss that was reported after all is known by its id.
		now.Losses = slices.Concat(earlier.Losses, now.Losses)
	}
	return []link.Checkpoint{{Key: key, Old: storedEarlier}, replacing(d.key(), stored, now)}, nil
}

func joinSpans(earlier, later []span) []span {
	all := spans{}
	for _, s := range earlier {
		all.put(s)
	}
	for _, s := range later {
		if was, open := all[s.spanKey]; open && was.Next < s.Next {
			s.Next, s.Time = was.Next, was.Time
			s.Records, s.Counted = max(s.Records, was.Records), false
			if was.Holder == s.Holder {
				s.HolderFrom = was.HolderFrom
			}
			s.Skips = slices.Concat(was.Skips, s.Skips)
		}
		all.put(s)
	}
	return all.oldestFirst()
}
