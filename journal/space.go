package journal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	spaceCheckInterval = time.Second
	// The ballast is space that the journal gives back to itself when something else fills the
	// disk: opening and deleting both need some.
	ballastFile = "ballast"
	ballastSize = 128 << 20
	roomToOpen  = 64 << 20
)

type space struct {
	headroom         atomic.Int64
	backgroundErrors atomic.Int32
}

// Headroom returns how many bytes the disk has free above Options.MinFree, and is negative below
// that floor. Update does not look at it, since deleting needs writes too: the caller refuses new data.
func (j *Journal) Headroom() int64 { return j.space.headroom.Load() }

// measure returns the free space. A disk that cannot tell is taken to have room.
func (j *Journal) measure() int64 {
	free := int64(math.MaxInt64 / 2)
	if usage, err := j.disk.GetDiskUsage(j.options.Dir); err == nil {
		free = int64(min(usage.AvailBytes, uint64(free)))
	}
	j.space.headroom.Store(free - j.options.MinFree)
	return free
}

func (j *Journal) watchSpace(ctx context.Context) {
	every(ctx, spaceCheckInterval, func() {
		j.space.backgroundErrors.Store(0)
		if j.measure() < roomToOpen {
			j.dropBallast()
		}
	})
}

// ensureRoomToOpen exists because Pebble's Open never returns on a full disk.
func (j *Journal) ensureRoomToOpen() error {
	if j.measure() < roomToOpen {
		j.dropBallast()
	}
	if free := j.measure(); free < roomToOpen {
		return fmt.Errorf("the disk has %d MiB free, and opening needs %d MiB", free>>20, roomToOpen>>20)
	}
	if _, err := j.disk.Stat(j.path(ballastFile)); err == nil || j.Headroom() < 4*ballastSize {
		return nil
	}
	ballast, err := j.disk.Create(j.path(ballastFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err := errors.Join(ballast.Preallocate(0, ballastSize), ballast.Close()); err != nil {
		j.options.Log.Warn().Err(err).Msg("this file system cannot reserve space against a full disk")
	}
	return nil
}

func (j *Journal) dropBallast() {
	if j.disk.Remove(j.path(ballastFile)) == nil {
		j.options.Log.Warn().Msg("the disk is full: the journal has given up its reserve")
	}
}

func every(ctx context.Context, interval time.Duration, f func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			f()
		}
	}
}
