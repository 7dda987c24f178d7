package kafka

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A partition can be cut back and grow again under the same leader epoch, with records whose timestamps
// are older than those that were read. Only the ids that the journal has stored then show where the cut begins.

// The search reaches back so many offsets at first, and then ever further.
const firstReach, reachGrowth = 1024, 4

// A cutSearch compares the records before a known cut with what was stored for them.
type cutSearch struct {
	*deferrer
	cut *cutBack
	// read is the source's progress before the cut.
	read progress
	// start is the partition's first offset, and newer the first that its timestamp shows to be new.
	start, newer int64
}

// A comparison is what some offsets before a cut have shown.
type comparison struct {
	// firstNew is the first offset that is known to hold a new record, and looksOld is as in cutBack.
	firstNew int64
	looksOld bool
	// afterOld follows the last record before that which is stored as it stands. It is zero if there is none.
	afterOld int64
}

// beginning returns the offset from which all records are to be taken for new.
func (s *cutSearch) beginning(ctx context.Context) (int64, error) {
	for reach := int64(firstReach); ; reach *= reachGrowth {
		from := max(s.cut.offset-reach, s.start)
		found, err := s.compareFrom(ctx, from)
		if err != nil {
			return 0, err
		}
		// A few new records may equal the lost ones by chance, so only a long run without a new one is believed.
		farEnough := from == s.start || found.firstNew >= from+reach/2
		unbounded := found.looksOld && s.newer >= found.firstNew
		switch {
		case !farEnough:
		case found.afterOld > 0:
			return found.afterOld, nil
		case unbounded && from == s.start:
			// Nothing shows that any record is old. A repeat is better than a loss.
			return min(found.firstNew, max(s.start, s.read.Histories[s.cut.partition].Since)), nil
		// New records with ids of their own are unknown too, so for those the search goes on.
		case !unbounded && (from == s.start || s.source.IDHeader == ""):
			return found.firstNew, nil
		}
	}
}

func (s *cutSearch) compareFrom(ctx context.Context, from int64) (comparison, error) {
	found := comparison{firstNew: s.cut.offset, looksOld: s.cut.looksOld}
	if from >= s.cut.offset {
		return found, nil
	}
	// An open transaction must not hide the records before the cut.
	client, err := s.reader.connectAt(ctx, map[int32]kgo.Offset{s.cut.partition: kgo.NewOffset().At(from)}, kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	if err != nil {
		return found, err
	}
	defer client.close()
	for next := from; next < s.cut.offset; {
		fetches := client.pollWithin(ctx, stepTimeout)
		if err := fetches.Err(); err != nil {
			return found, fmt.Errorf("looking for where %s/%d was cut back: %w", s.source.Topic, s.cut.partition, err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset >= s.cut.offset {
				return found, nil
			}
			isNew, err := s.compare(&found, r)
			if isNew || err != nil {
				return found, err
			}
			next = r.Offset + 1
		}
	}
	return found, nil
}

// compare notes what one record shows.
func (s *cutSearch) compare(found *comparison, r *kgo.Record) (isNew bool, err error) {
	m := s.source.submission(s.read, r)
	m.ID = cmp.Or(m.FaultID, m.ID)
	known, same, err := s.intake.Recognises(&m)
	if err != nil {
		return false, err
	}
	isNew = known && !same
	if m.ID != recordID(s.read, r) {
		// A new record brings a new id. So does one whose id is forgotten, but those come first.
		isNew = !known && found.afterOld > 0
	}
	switch {
	case isNew:
		found.firstNew, found.looksOld = r.Offset, s.read.couldHaveRead(r)
	case same:
		found.afterOld = r.Offset + 1
	}
	return isNew, nil
}

// couldHaveRead reports whether neither its leader epoch nor its timestamp shows a record to be new.
func (p *progress) couldHaveRead(r *kgo.Record) bool {
	at := p.Partitions[r.Partition]
	return !pass{at, p.Histories[r.Partition].timeBound, at.Offset}.missed(r)
}
