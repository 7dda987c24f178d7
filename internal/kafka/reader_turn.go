package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/internal/wake"
)

// Each turn begins with new connections, so what one turn is too short for, every turn is too short for.
// A reader therefore leaves by what has been done, not by the clock: each partition that had records to read
// has got further, and the work that shares the turn has had a round.

// turnPatience is how long the brokers may give nothing of records that they have listed, before that is a fault.
const turnPatience = 4 * stepTimeout

// A stretch is the offsets from first up to, but without, end.
type stretch struct{ first, end int64 }

func unreadStretches(read progress, extents []extent) map[int32]stretch {
	unread := map[int32]stretch{}
	for i, e := range extents {
		if next := read.Partitions[int32(i)].Offset; next < e.stable {
			unread[int32(i)] = stretch{next, e.stable}
		}
	}
	return unread
}

// windUp returns errTurnOver once no partition is due. Until then it has the client fetch only those that are.
func (r *reader) windUp(client *fetcher, leavingSince time.Time) error {
	var due, served []int32
	for partition, at := range r.progress.Partitions {
		unread, had := r.due[partition]
		if had && at.Offset == unread.first && !client.hasReached(partition, unread.end) {
			due = append(due, partition)
		} else {
			served = append(served, partition)
		}
	}
	if len(due) == 0 {
		return errTurnOver
	}
	if time.Since(leavingSince) > turnPatience && client.isSilentSince(time.Now().Add(-turnPatience)) {
		return fmt.Errorf("reading %s/%d: for %v the broker has given none of the records that it lists", r.topic, slices.Min(due), turnPatience)
	}
	client.client.PauseFetchPartitions(map[string][]int32{r.topic: served})
	return nil
}

// A firstRound is over once some work has got further in a turn, or has found that it cannot. A nil one always is.
type firstRound struct {
	over chan struct{}
	end  func()
}

func newFirstRound() *firstRound {
	over := make(chan struct{})
	return &firstRound{over, sync.OnceFunc(func() { close(over) })}
}

func (f *firstRound) isOver() bool { return f == nil || wake.Fired(f.over) }

func (f *firstRound) await(ctx context.Context) error {
	if f == nil {
		return nil
	}
	select {
	case <-f.over:
	case <-ctx.Done():
	}
	return ctx.Err()
}
