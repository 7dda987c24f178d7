package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/memory"
)

const (
	// answerCopies is how many times its size an answer takes at least: as read, as decoded and as stored.
	answerCopies = 3
	// answerIdle is how long an answer stays current while the client does nothing with it.
	answerIdle = time.Second
	// A batch is first given unpackGrowth times its size to unpack in, and then so many times more.
	unpackGrowth, leastUnpackRoom = 4, 4 << 10
)

// errPutOff leaves a batch in Kafka, from where the client fetches it again.
var errPutOff = errors.New("there is no room to unpack the batch now")

var errBatchTooLarge = fmt.Errorf("the next batch takes more than %d MiB once it is unpacked; a position can pass it", memory.LargeFetch>>20)

// An answer is the memory of one fetch response, with all that the client makes of it.
//
// It is claimed from Budget.Fetches. If the answer or its first batch finds no room there, it waits to have all
// of Budget.LargeFetch, whose holder never waits for memory. So each answer brings at least one batch.
type answer struct {
	fetcher *fetcher
	watch   *time.Timer

	// unread is the bytes that are still on the line. active is set by each step of the client's.
	unread             atomic.Int64
	active             atomic.Bool
	hasBatches, putOff atomic.Bool

	// decoding is held for each step, and guards the fields below it.
	decoding sync.Mutex
	used     int64
	unpacker unpacker
	// plain is what the records of the uncompressed batches will take, until used includes it.
	plain int64

	claimMu sync.Mutex
	// claim is nil once it is released.
	claim *memory.Claim
	large bool
}

func (a *answer) claimFirst(ctx context.Context) (err error) {
	f := a.fetcher
	a.large = a.used > memory.FetchShare/2
	if a.large {
		a.claim, err = f.budget.LargeFetch.Claim(ctx, f.holder, memory.LargeFetch)
	} else {
		a.claim, err = f.budget.Fetches.Claim(ctx, f.holder, a.used*answerCopies)
	}
	return err
}

func (a *answer) release() {
	a.claimMu.Lock()
	defer a.claimMu.Unlock()
	a.claim.Release()
	a.claim = nil
}

// isBusy reports whether the client has worked on the answer since the last call.
func (a *answer) isBusy() bool {
	if !a.decoding.TryLock() {
		return true
	}
	defer a.decoding.Unlock()
	return a.active.Swap(false) || a.unread.Load() > 0
}

// fits reports whether the answer can take so much more without waiting, and without being a large one for it.
func (a *answer) fits(more int64) bool {
	a.claimMu.Lock()
	defer a.claimMu.Unlock()
	size := a.used + more
	return a.claim != nil && size <= memory.FetchShare && (size <= a.claim.Size() || a.claim.Resize(size))
}

// becomeLarge reports false if the answer has ended first.
func (a *answer) becomeLarge() bool {
	if a.large {
		return true
	}
	f := a.fetcher
	claim, err := f.budget.LargeFetch.Claim(f.ctx, f.holder, memory.LargeFetch)
	a.claimMu.Lock()
	defer a.claimMu.Unlock()
	if err != nil || a.claim == nil {
		claim.Release()
		return false
	}
	a.claim.Release()
	a.claim, a.large = claim, true
	return true
}

// makeRoom is for a compressed batch. Only an answer's first waits for it.
func (a *answer) makeRoom(size int64) error {
	switch {
	case a.fits(size):
		return nil
	case !a.hasBatches.Load() && size > memory.LargeFetch:
		return errBatchTooLarge
	case !a.hasBatches.Load() && a.becomeLarge():
		return nil
	}
	a.putOff.Store(true)
	return errPutOff
}

func (a *answer) unpack(packed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	a.decoding.Lock()
	defer a.decoding.Unlock()
	defer a.active.Store(true)
	batch, err := a.unpackGrowing(packed, codec)
	if err != nil {
		return nil, err
	}
	if len(batch) < cap(batch)/2 && len(batch) < memory.FetchShare {
		batch = bytes.Clone(batch)
	}
	// Of a large buffer, only the part that was written takes memory.
	size := max(int64(len(batch)), min(int64(cap(batch)), memory.FetchShare)) + decodedMemory(batch)
	if err := a.makeRoom(size); err != nil {
		return nil, err
	}
	a.used += size
	a.hasBatches.Store(true)
	return batch, nil
}

// unpackGrowing tries ever more room, since most batches do not say their size.
func (a *answer) unpackGrowing(packed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	room := int64(len(packed))
	for room != memory.LargeFetch {
		room = min(max(room*unpackGrowth, leastUnpackRoom), memory.LargeFetch)
		if err := a.makeRoom(room); err != nil {
			return nil, err
		}
		batch, err := a.unpacker.unpack(packed, codec, room)
		if !errors.Is(err, errDoesNotFit) {
			return batch, err
		}
	}
	return nil, errBatchTooLarge
}

// measure is shown the whole answer, before the client decodes it.
func (a *answer) measure(body []byte, version int16) {
	a.decoding.Lock()
	defer a.decoding.Unlock()
	a.plain = plainMemory(body, version)
}

// expect precedes each batch's records. The first call makes room for those of all
// uncompressed batches, which cannot be put off.
func (a *answer) expect() {
	a.decoding.Lock()
	defer a.decoding.Unlock()
	defer a.active.Store(true)
	a.hasBatches.Store(true)
	if a.plain > 0 && !a.fits(a.plain) {
		a.putOff.Store(true)
		a.becomeLarge()
	}
	a.used += a.plain
	a.plain = 0
}
