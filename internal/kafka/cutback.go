package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/link"
)

// A cutBack stops a reader whose partition has lost records that it had read, from an offset on.
type cutBack struct {
	stop      *link.Stop
	partition int32
	offset    int64
	// looksOld says that the record at the offset is new, although it is like those that were read. So may earlier ones be.
	looksOld bool
}

func newCutBack(topic string, partition int32, offset, read int64) *cutBack {
	stop := sourceStop("%s/%d was cut back to offset %d after it was read up to %d: what was read there has vanished", topic, partition, offset, read)
	return &cutBack{stop: stop, partition: partition, offset: offset}
}

func (c *cutBack) Error() string { return c.stop.Error() }
func (c *cutBack) Unwrap() error { return c.stop }

// suspect stores where partitions seem to be cut back. They may have grown over that by the time the source is resumed.
func (r *reader) suspect(ctx context.Context, known progress, cuts ...*cutBack) error {
	known.Histories = known.Histories.clone()
	for _, cut := range cuts {
		h := known.Histories[cut.partition]
		h.Suspected = &cut.offset
		known.Histories[cut.partition] = h
	}
	return r.checkpoints.Save(ctx, replacing(r.key, r.stored, known))
}

// passCuts stops a source whose partitions were cut back. Once an operator has resumed it, it moves
// known's places back to where the new records begin.
func (r *reader) passCuts(ctx context.Context, client *kgo.Client, extents []extent, known *progress, positioned bool) error {
	cuts, err := r.findCuts(ctx, client, extents, known)
	if err != nil {
		return err
	}
	resumed := positioned
	known.Histories = known.Histories.clone()
	for partition, h := range known.Histories {
		resumed = resumed || h.Suspected != nil
		h.Suspected = nil
		known.Histories[partition] = h
	}
	if len(cuts) > 0 && !resumed {
		if err := r.suspect(ctx, *known, cuts...); err != nil {
			return err
		}
		return cuts[0]
	}
	for _, cut := range cuts {
		at, h := known.Partitions[cut.partition], known.Histories[cut.partition]
		newer, err := r.firstNewOffset(ctx, client, cut, h.timeBound)
		if err != nil {
			return err
		}
		search := cutSearch{deferrer: r.deferrer, cut: cut, read: *known, start: extents[cut.partition].start, newer: newer}
		beginning, err := search.beginning(ctx)
		if err != nil {
			return err
		}
		known.Histories[cut.partition] = h.leaving(at, beginning)
		known.Partitions[cut.partition] = place{min(beginning, newer), noEpoch}
	}
	return nil
}

// findCuts compares the places with the topic. A partition that has grown again shows its cut only in
// the record before the place, which is then another.
func (r *reader) findCuts(ctx context.Context, client *kgo.Client, extents []extent, known *progress) ([]*cutBack, error) {
	last, err := r.lastRecords(ctx, extents, known)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var cuts []*cutBack
	for _, partition := range slices.Sorted(maps.Keys(known.Partitions)) {
		at, h, record := known.Partitions[partition], known.Histories[partition], last[partition]
		cut := min(at.Offset, extents[partition].end)
		if h.Suspected != nil {
			cut = min(cut, *h.Suspected)
		}
		switch {
		case record == nil:
		case h.Last == record.fingerprint:
			continue // Whatever a broker said before, nothing is lost.
		case h.Last != 0 || record.LeaderEpoch != at.Epoch:
			cut = min(cut, record.Offset)
		}
		if cut == at.Offset {
			continue
		}
		epochEnd, err := r.endOfEpoch(ctx, client, partition, at)
		if err != nil {
			return nil, err
		}
		found := newCutBack(r.topic, partition, min(cut, epochEnd), at.Offset)
		found.looksOld = record != nil && record.Offset == found.offset && known.couldHaveRead(&record.Record)
		cuts = append(cuts, found)
	}
	return cuts, nil
}

// A lastRecord has a fingerprint in place of its key and value, which would keep their whole batch in memory.
type lastRecord struct {
	kgo.Record
	fingerprint uint32
}

// lastRecords fetches the record before each place that has been read to, where Kafka still has one.
func (r *reader) lastRecords(ctx context.Context, extents []extent, known *progress) (map[int32]*lastRecord, error) {
	wanted := map[int32]kgo.Offset{}
	for partition, at := range known.Partitions {
		wasRead := at.Epoch != noEpoch || known.Histories[partition].Last != 0
		if held := extents[partition]; wasRead && held.start < at.Offset && at.Offset <= held.end {
			wanted[partition] = kgo.NewOffset().At(at.Offset - 1)
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	// What stands there now may be part of an open or aborted transaction.
	client, err := r.connectAt(ctx, wanted, kgo.FetchIsolationLevel(kgo.ReadUncommitted()), kgo.FetchMaxPartitionBytes(64<<10))
	if err != nil {
		return nil, err
	}
	defer client.close()
	last, answered := map[int32]*lastRecord{}, map[int32]bool{}
	for len(answered) < len(wanted) {
		fetches := client.pollWithin(ctx, lookInterval)
		if errors.Is(fetches.Err0(), context.DeadlineExceeded) {
			// Compaction can leave nothing to fetch.
			return last, ctx.Err()
		}
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("reading topic %q: %w", r.topic, err)
		}
		for record := range fetches.RecordsAll() {
			if record.Offset == known.Partitions[record.Partition].Offset-1 {
				place := kgo.Record{Partition: record.Partition, Offset: record.Offset, LeaderEpoch: record.LeaderEpoch, Timestamp: record.Timestamp}
				last[record.Partition] = &lastRecord{place, fingerprint(record)}
			}
			if !answered[record.Partition] {
				answered[record.Partition] = true
				client.client.PauseFetchPartitions(map[string][]int32{r.topic: {record.Partition}})
			}
		}
	}
	return last, nil
}

// endOfEpoch returns where the leader epoch of a place now ends, or the place's offset if Kafka does not know.
func (r *reader) endOfEpoch(ctx context.Context, client *kgo.Client, partition int32, at place) (int64, error) {
	if at.Epoch == noEpoch {
		return at.Offset, nil
	}
	ends, err := kadm.NewClient(client).OffsetForLeaderEpoch(ctx, kadm.OffsetForLeaderEpochRequest{r.topic: {partition: at.Epoch}})
	end, answered := ends[r.topic][partition]
	if err := errors.Join(err, end.Err); err != nil {
		return 0, fmt.Errorf("asking where %s/%d was cut back: %w", r.topic, partition, err)
	}
	if !answered || end.EndOffset < 0 {
		return at.Offset, nil
	}
	return end.EndOffset, nil
}

// firstNewOffset returns the first offset that its timestamp shows to be new, or else the cut's. Without a
// new leader epoch, that finds the records that were written before the cut was noticed.
func (r *reader) firstNewOffset(ctx context.Context, client *kgo.Client, cut *cutBack, read timeBound) (int64, error) {
	if read.Newest == 0 {
		return cut.offset, nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	listed, err := kadm.NewClient(client).ListOffsetsAfterMilli(ctx, read.Newest+1, r.topic)
	newer, answered := listed.Lookup(r.topic, cut.partition)
	if err := errors.Join(err, newer.Err); err != nil {
		return 0, fmt.Errorf("looking for the new records of %s/%d: %w", r.topic, cut.partition, err)
	}
	if !answered || newer.Offset < read.Since {
		return cut.offset, nil
	}
	return min(cut.offset, newer.Offset), nil
}
