package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

const (
	// turnLength is how long one span is read while others may wait.
	turnLength = time.Second
	// defaultRetention is Kafka's, and is assumed of a topic whose settings cannot be read.
	defaultRetention = 7 * 24 * time.Hour
	// retentionInterval is how often the topic's retention is looked up while there are spans.
	retentionInterval = time.Minute
)

// catchUp reads spans again as their recipients get room. It ends only if the spans in memory may be wrong.
func (d *deferrer) catchUp(ctx context.Context, located progress, first *firstRound) error {
	var lookedAt time.Time
	for idle := 1; ; idle++ {
		opened := d.opened.Wait()
		before := d.current()
		if len(before) > 0 && time.Since(lookedAt) >= retentionInterval {
			d.learnRetention(ctx)
			lookedAt = time.Now()
		}
		// Losses come first, or the records behind them could take all the room each time.
		err := d.reportLosses(ctx)
		moved, failed := d.giveTurns(ctx, located, before, first)
		first.end()
		err = errors.Join(err, failed)
		if errors.Is(err, link.ErrStale) {
			return err
		}
		wait := doubling(20*time.Millisecond, time.Second, idle)
		switch {
		case err != nil && ctx.Err() == nil:
			d.reader.control.Down(err)
			wait = lookInterval
		case len(before) == 0 && !d.hasLosses():
			idle, wait = 0, time.Hour
		case moved:
			idle, wait = 0, 0
		}
		if !wake.Sleep(ctx, wait, opened) {
			return ctx.Err()
		}
	}
}

func (d *deferrer) current() spans {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.spans
}

// giveTurns reads on in each span whose recipient has room, and reports whether any has moved.
func (d *deferrer) giveTurns(ctx context.Context, located progress, all spans, first *firstRound) (moved bool, failed error) {
	roomy := map[string]bool{}
	for key := range all {
		if _, asked := roomy[key.To]; !asked {
			roomy[key.To] = d.intake.HasRoom(d.source.Name, d.source.From, key.To)
		}
	}
	for _, listed := range all.oldestFirst() {
		s, open := d.current()[listed.spanKey]
		if !open || !roomy[s.To] || ctx.Err() != nil {
			continue
		}
		t := turn{deferrer: d, located: located, roomy: roomy, leader: s.spanKey, cursor: s.Next}
		failed = errors.Join(failed, t.take(ctx))
		moved = moved || d.current()[s.spanKey].Next != s.Next
		if moved {
			// The oldest span goes first in each round, so the others need not keep the link's turn from ending.
			first.end()
		}
	}
	return moved, failed
}

// A turn reads one partition from the start of a span. Other spans that it comes to go along.
type turn struct {
	*deferrer
	located progress
	// roomy holds the recipients that have not been refused.
	roomy  map[string]bool
	leader spanKey
	// cursor is the next offset to read.
	cursor int64
}

func (t *turn) take(ctx context.Context) error {
	client, err := t.reader.connectAt(ctx, map[int32]kgo.Offset{t.leader.Partition: kgo.NewOffset().At(t.cursor)})
	if err != nil {
		return err
	}
	defer client.close()
	began := time.Now()
	for t.goesOn() && time.Since(began) < turnLength {
		fetches := client.pollWithin(ctx, stepTimeout)
		if err := fetches.Err(); errors.Is(err, kerr.OffsetOutOfRange) {
			return t.passExpired(ctx, client.client)
		} else if err != nil {
			return fmt.Errorf("reading %s/%d again: %w", t.source.Topic, t.leader.Partition, err)
		}
		if t.located.isAnotherTopicIn(fetches) {
			return nil // The reader stops the source.
		}
		for records := fetches.Records(); len(records) > 0 && t.goesOn(); {
			batch := withinBytes(records)
			if err := t.store(ctx, batch); err != nil {
				return err
			}
			records = records[len(batch):]
		}
	}
	return nil
}

func (t *turn) goesOn() bool {
	s, open := t.current()[t.leader]
	return open && t.roomy[s.To] && s.Next >= t.cursor
}

// store has the records of spans accepted. A span moves only if the turn has seen all that it holds so far.
func (t *turn) store(ctx context.Context, records []*kgo.Record) error {
	notes, err := t.ends.current(ctx)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	last := records[len(records)-1]
	// stopAt gives each span that takes part the first record that it cannot have.
	stopAt := map[spanKey]*kgo.Record{}
	for key, s := range t.spans {
		if key.Partition == last.Partition && t.roomy[key.To] && t.cursor <= s.Next && s.Next <= last.Offset {
			stopAt[key] = &kgo.Record{Offset: last.Offset + 1, Timestamp: last.Timestamp}
		}
	}
	for {
		left, losses := maps.Clone(t.spans), slices.Clone(t.losses)
		var offered []*kgo.Record
		for _, r := range records {
			key := t.routing.keyOf(r)
			s, stop := left[key], stopAt[key]
			if r.Attrs.IsControl() || stop == nil || !s.holds(r.Offset) || r.Offset >= stop.Offset {
				continue
			}
			if s.Epoch != noEpoch && r.LeaderEpoch > s.Epoch {
				return fmt.Errorf("%s is not the one that was left for later", describeRecord(r))
			}
			offered = append(offered, r)
			s.Records--
			left[key] = s
		}
		for key, stop := range stopAt {
			s := left[key]
			s.Next, s.Time = stop.Offset, stop.Timestamp
			losses = append(losses, t.shortfall(s)...)
			left.put(s)
		}
		request := t.source.request(t.located, notes, offered)
		for i, r := range offered {
			// A changed configuration may lead the record to another name, of which the span knows nothing.
			if key, m := t.routing.keyOf(r), &request.Messages[i]; m.To == key.To {
				m.Holder = min(m.Holder, cmp.Or(t.spans[key].holderAt(r.Offset), m.Holder))
			}
		}
		err := t.commit(ctx, request, left, losses)
		refusal := overQuota(err)
		if refusal == nil {
			t.cursor = last.Offset + 1
			return err
		}
		for _, index := range lastFirst(refusal) {
			key := t.routing.keyOf(offered[index])
			stopAt[key], t.roomy[key.To] = offered[index], false
		}
	}
}

// passExpired moves the span over what Kafka has deleted, and notes the loss.
func (t *turn) passExpired(ctx context.Context, client *kgo.Client) error {
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	starts, err := kadm.NewClient(client).ListStartOffsets(step, t.source.Topic)
	start, _ := starts.Lookup(t.source.Topic, t.leader.Partition)
	if err := errors.Join(err, start.Err); err != nil {
		return fmt.Errorf("listing the offsets of topic %q: %w", t.source.Topic, err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.spans[t.leader]
	if start.Offset <= s.Next {
		return nil // The partition was cut back, and the reader stops the source.
	}
	lost := t.lossBetween(s, s.Next, min(s.Last, start.Offset-1), "Kafka deleted the records")
	left := maps.Clone(t.spans)
	s.Next, s.Counted = start.Offset, false
	left.put(s)
	return t.commit(ctx, link.Request{Way: link.FromSource, Name: t.source.Name}, left, append(slices.Clip(t.losses), lost))
}

// learnRetention keeps to what it knew if Kafka does not say.
func (d *deferrer) learnRetention(ctx context.Context) {
	client, err := d.reader.cluster.connect(ctx)
	if err != nil {
		return
	}
	defer client.Close()
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	settings, _ := topicSettings(step, client, d.source.Topic)
	milliseconds, err := strconv.ParseInt(settings["retention.ms"], 10, 64)
	if err != nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.retention = 0
	if strings.Contains(settings["cleanup.policy"], "delete") && milliseconds >= 0 && milliseconds < math.MaxInt64/int64(time.Millisecond) {
		d.retention = time.Duration(max(milliseconds, 1)) * time.Millisecond
	}
	d.show()
}
