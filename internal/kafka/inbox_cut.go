package kafka

import (
	"maps"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/link"
)

// A Cut is a point in the reading of a topic. The zero value is its beginning. Its JSON is a stored format.
type Cut struct {
	// Passed is what has been read.
	Passed Offsets `json:"passed,omitempty"`
	// Resume is where reading must begin to have every later message whole: some fragments lie before Passed.
	Resume *progress `json:"resume,omitempty"`
}

// Needed returns the offsets before which no later message needs anything.
func (c Cut) Needed() Offsets {
	if c.Resume == nil {
		return nil
	}
	return c.Resume.next()
}

// openUploads holds where each payload began whose message has not been read yet. A front sends one
// at a time, so they go by writer and partition. Its JSON is a stored format.
type openUploads map[string]uploadStart

type uploadStart struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
}

func (o openUploads) note(head *peerHead, r *kgo.Record) {
	begins := head.Envelope == nil && head.Fragment.Offset == 0
	if !begins && (head.Envelope == nil || len(o) == 0) {
		return
	}
	key := head.Node + "/" + strconv.Itoa(int(r.Partition))
	if delete(o, key); begins {
		o[key] = uploadStart{r.Partition, r.Offset}
	}
}

// Cut returns how far the home has read.
func (in *Inbox) Cut() (Cut, error) {
	var read *progress
	if _, err := loadCheckpoint(in.Store, in.key("offsets"), &read); err != nil || read == nil {
		return Cut{}, err
	}
	cut := Cut{read.next(), read}
	var open openUploads
	_, err := loadCheckpoint(in.Store, in.key("uploads"), &open)
	for _, start := range open {
		if start.Offset < read.Partitions[start.Partition].Offset {
			read.Partitions[start.Partition] = place{start.Offset, noEpoch}
		}
	}
	return cut, err
}

// BackTo returns the checkpoints that have reading begin at the earliest of some cuts. Nothing may be reading.
func (in *Inbox) BackTo(first Cut, others ...Cut) ([]link.Checkpoint, error) {
	checkpoints := []link.Checkpoint{{Key: in.key("offsets")}, {Key: in.key("uploads")}}
	for i := range checkpoints {
		var err error
		if checkpoints[i].Old, err = in.Store.Load(checkpoints[i].Key); err != nil {
			return nil, err
		}
	}
	if first.Resume == nil {
		return checkpoints, nil
	}
	resume := progress{identity: first.Resume.identity, Partitions: maps.Clone(first.Resume.Partitions)}
	for _, other := range others {
		if other.Resume == nil {
			return checkpoints, nil
		}
		for partition, at := range resume.Partitions {
			if theirs, known := other.Resume.Partitions[partition]; known && theirs.Offset < at.Offset {
				resume.Partitions[partition] = theirs
			}
		}
	}
	checkpoints[0] = replacing(checkpoints[0].Key, checkpoints[0].Old, resume)
	return checkpoints, nil
}
