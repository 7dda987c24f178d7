package kafka

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A loss tells of deferred records that Kafka no longer has. It becomes a dead letter, since stopping the
// source would make one recipient's trouble that of all. That letter needs room too, so the loss is stored
// with the spans until then. Its JSON is a stored format.
type loss struct {
	ID     string `json:"id"`
	To     string `json:"to"`
	Reason string `json:"reason"`
	// Records and Time are shown to operators as a span's are.
	Records int64     `json:"records"`
	Time    time.Time `json:"time"`
}

// lossOf returns the loss of some of a span's records, which is named after one of their offsets.
func (d *deferrer) lossOf(s span, offset, records int64, reason string) loss {
	id := offsetID(d.origin, &kgo.Record{Topic: d.source.Topic, Partition: s.Partition, Offset: offset})
	if s.Passes > 0 {
		// After a cut, the offset can be lost a second time.
		id += fmt.Sprint(":", s.Passes)
	}
	id += ":lost:" + s.To
	if probe := (hop.Envelope{ID: id, From: "-", To: "-"}); probe.Validate() != nil {
		id = fmt.Sprintf("kafka:lost:%x", sha256.Sum256([]byte(id)))
	}
	return loss{ID: id, To: s.To, Reason: reason, Records: records, Time: s.Time}
}

// lossBetween returns the loss of a span's records from one offset to another. The reason names the
// recipient last, because a trail cuts long reasons short.
func (d *deferrer) lossBetween(s span, first, last int64, how string) loss {
	reason := fmt.Sprintf("%s from offset %d to %d of %s/%d before there was room for %q", how, first, last, d.source.Topic, s.Partition, s.To)
	return d.lossOf(s, first, min(s.Records, last-first+1), reason)
}

// shortfall returns the loss of the records that were counted into a span, and were not found on reading all of it.
func (d *deferrer) shortfall(s span) []loss {
	if !s.Counted || s.Next <= s.Last || s.Records <= 0 {
		return nil
	}
	reason := fmt.Sprintf("compaction removed %d of the records up to offset %d of %s/%d before there was room for %q",
		s.Records, s.Last, d.source.Topic, s.Partition, s.To)
	return []loss{d.lossOf(s, s.Last, s.Records, reason)}
}

// firstCut returns the lowest offset at which the reader has gone on after a cut since the span's last look.
// The real cut may lie later, since no stored id shows whether a deferred record is still the same.
func (s span) firstCut(at place, read history) (offset int64, cut bool) {
	offset = s.Last + 1
	for i, p := range slices.Backward(read.Passes) {
		if i >= s.Passes && p.Cut < p.Offset {
			offset = min(offset, at.Offset)
		}
		at = p.place
	}
	return max(offset, s.Next), offset <= s.Last
}

// reportLosses makes dead letters of the losses whose recipients have room.
func (d *deferrer) reportLosses(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, lost := range d.losses {
		if !d.intake.HasRoom(d.source.Name, d.source.From, lost.To) {
			continue
		}
		letter := link.Submission{
			Envelope: hop.Envelope{ID: lost.ID, From: d.source.From, To: lost.To, Type: "relay.lost", ContentType: "text/plain"},
			Payload:  link.Bytes([]byte(lost.Reason)), Fault: hop.Errorf(hop.Expired, "%s", lost.Reason),
		}
		others := slices.DeleteFunc(slices.Clone(d.losses), func(other loss) bool { return other.ID == lost.ID })
		err := d.commit(ctx, link.Request{Way: link.FromSource, Name: d.source.Name, Messages: []link.Submission{letter}}, d.spans, others)
		if err != nil && overQuota(err) == nil {
			return err
		}
	}
	return nil
}

func (d *deferrer) hasLosses() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.losses) > 0
}
