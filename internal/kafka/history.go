package kafka

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A history is what a source knows of the records that it has read in one partition. A partition that
// is cut back gives their offsets to other records, which must not get their ids too.
// Its JSON is a stored format.
type history struct {
	// Last is the fingerprint of the record before the source's place, or zero if that is not known.
	Last uint32 `json:"last,omitempty"`
	timeBound
	// Suspected is where the partition seemed to be cut back, until the source is resumed.
	Suspected *int64 `json:"suspected,omitempty"`
	// Passes has one entry for each time that the source left its place. Ids refer to their order.
	Passes []pass `json:"passes,omitempty"`
}

// A timeBound says that no record that was read from the offset Since on is newer than Newest, in milliseconds.
type timeBound struct {
	Since  int64 `json:"since,omitempty"`
	Newest int64 `json:"newest,omitempty"`
}

// A pass is a reading of a partition that ended at a place.
type pass struct {
	place
	timeBound
	// Cut is an offset from which Kafka is known to have lost what was read, or else the place's.
	Cut int64 `json:"cut"`
}

// missed reports whether a record lies within the pass, and yet cannot be one that the pass has read.
// Leader epochs only rise along a partition, so the place's epoch is the highest that was read.
func (p pass) missed(r *kgo.Record) bool {
	laterEpoch := p.Epoch != noEpoch && r.LeaderEpoch > p.Epoch
	laterTime := p.Newest > 0 && r.Offset >= p.Since && r.Timestamp.UnixMilli() > p.Newest
	return r.Offset < p.Offset && (r.Offset >= p.Cut || laterEpoch || laterTime)
}

// generation tells the records that have had one offset apart. It is zero for the first, and never
// changes for a record that has been read, since no later pass has missed that.
func (h history) generation(r *kgo.Record) int {
	for i, p := range slices.Backward(h.Passes) {
		if p.missed(r) {
			return i + 1
		}
	}
	return 0
}

// leaving returns the history once the source has left a place. cut is as in pass.
func (h history) leaving(at place, cut int64) history {
	return history{timeBound: h.timeBound, Passes: append(slices.Clip(h.Passes), pass{at, h.timeBound, cut})}
}

// fingerprint is never zero.
func fingerprint(r *kgo.Record) uint32 {
	head := binary.BigEndian.AppendUint64(nil, uint64(r.Timestamp.UnixMilli()))
	head = binary.BigEndian.AppendUint32(head, uint32(r.LeaderEpoch))
	sum := crc32.ChecksumIEEE(append(head, r.Key...))
	return max(crc32.Update(sum, crc32.IEEETable, r.Value), 1)
}

// histories are a source's, by partition. A value does not change.
type histories map[int32]history

func (all histories) clone() histories {
	cloned := make(histories, len(all))
	maps.Copy(cloned, all)
	return cloned
}

func (all histories) after(records []*kgo.Record) histories {
	all = all.clone()
	for i, r := range records {
		h := all[r.Partition]
		if h.Newest == 0 {
			h.Since = r.Offset
		}
		h.Newest = max(h.Newest, r.Timestamp.UnixMilli())
		if i+1 == len(records) || records[i+1].Partition != r.Partition {
			h.Last = fingerprint(r)
		}
		all[r.Partition] = h
	}
	return all
}

// historiesAt returns the histories once the source has gone to the planned places.
func (p *progress) historiesAt(planned progress) histories {
	if p == nil || !p.matches(planned.identity) {
		return nil
	}
	all := p.Histories.clone()
	for partition, at := range p.Partitions {
		if planned.Partitions[partition] != at {
			all[partition] = all[partition].leaving(at, at.Offset)
		}
	}
	return all
}
