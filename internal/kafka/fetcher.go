package kafka

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/wake"
)

// A fetch asks for between so many bytes: fewer while they unpack to more than there is room for.
const leastFetchBytes, mostFetchBytes = 32 << 10, 2 << 20

// A fetcher is a client that reads committed records within the node's memory budget.
//
// It lets in one broker's answer at a time, and only once there is room for it. That room stays claimed
// until the caller polls again after the answer's last record. An idle fetcher claims nothing.
type fetcher struct {
	client *kgo.Client
	budget *memory.Budget
	holder string
	// ctx ends the waits for room when the fetcher is closed.
	ctx    context.Context
	cancel context.CancelFunc
	// door is held for the current answer.
	door wake.Lock

	mu      sync.Mutex
	current *answer
	// ended are the answers that have left the client. The caller may still have their records.
	ended []*answer
	// interrupt ends the client's poll, so that those can be released.
	interrupt context.CancelFunc
	// underWay counts the answers that wait or are current, and heardAt is when one last had batches.
	underWay   int
	heardAt    time.Time
	fetchBytes int32
	// asked is the offset from which each partition was last fetched. A fetcher that takes turns reads one topic.
	asked map[int32]int64
}

// openFetcher claims its memory in holder's name.
func (c *Cluster) openFetcher(ctx context.Context, budget *memory.Budget, holder string, more ...kgo.Opt) (*fetcher, error) {
	f := &fetcher{budget: budget, holder: holder, door: wake.NewLock(), interrupt: func() {}, fetchBytes: mostFetchBytes, asked: map[int32]int64{}}
	f.ctx, f.cancel = context.WithCancel(ctx)
	options := []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(mostFetchBytes),
		kgo.Dialer(f.gated(c.dialer(ctx))),
		kgo.WithDecompressor(f),
		kgo.WithPools(f),
	}
	client, err := c.connect(ctx, append(options, more...)...)
	if err != nil {
		f.cancel()
		f.releaseAll()
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.client = client
	return f, nil
}

// close gives back all memory, so the caller must have done with the records. Calling it again is harmless.
func (f *fetcher) close() {
	f.cancel()
	f.client.Close()
	f.releaseAll()
}

func (f *fetcher) releaseAll() {
	f.end(f.currentAnswer())
	f.releaseEnded()
}

// poll waits for records or faults, or until ctx ends. The caller must have done with the earlier records.
func (f *fetcher) poll(ctx context.Context) kgo.Fetches {
	for {
		polling, interrupt := context.WithCancel(ctx)
		f.mu.Lock()
		f.interrupt = interrupt
		f.mu.Unlock()
		f.releaseEnded()
		fetches := f.client.PollRecords(polling, maxPollRecords)
		interrupted := ctx.Err() == nil && polling.Err() != nil && errors.Is(fetches.Err0(), context.Canceled)
		interrupt()
		if !interrupted && dropPutOff(fetches) {
			return fetches
		}
	}
}

// pollWithin is poll that gives up, with context.DeadlineExceeded, once the brokers have had nothing to give for
// so long. Neither a wait for memory nor a slow line can therefore pass for the end of a partition.
func (f *fetcher) pollWithin(ctx context.Context, patience time.Duration) kgo.Fetches {
	for {
		began := time.Now()
		waiting, cancel := context.WithTimeout(ctx, patience)
		fetches := f.poll(waiting)
		timedOut := ctx.Err() == nil && waiting.Err() != nil && errors.Is(fetches.Err0(), context.DeadlineExceeded)
		cancel()
		if !timedOut || f.isSilentSince(began) {
			return fetches
		}
	}
}

func (f *fetcher) isSilentSince(then time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.underWay == 0 && !f.heardAt.After(then)
}

// dropPutOff takes errPutOff out of fetches, and reports whether they hold anything else.
func dropPutOff(fetches kgo.Fetches) (anything bool) {
	for _, fetch := range fetches {
		for _, t := range fetch.Topics {
			for i := range t.Partitions {
				p := &t.Partitions[i]
				if errors.Is(p.Err, errPutOff) {
					p.Err = nil
				}
				anything = anything || p.Err != nil || len(p.Records) > 0
			}
		}
	}
	return anything
}

// admit waits until an answer of so many bytes may be read, and makes it the current one.
func (f *fetcher) admit(ctx context.Context, size int64) (*answer, error) {
	f.countUnderWay(1)
	if err := f.door.Acquire(ctx); err != nil {
		f.countUnderWay(-1)
		return nil, err
	}
	a := &answer{fetcher: f, used: size}
	a.unread.Store(size)
	if err := a.claimFirst(ctx); err != nil {
		f.door.Unlock()
		f.countUnderWay(-1)
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.current = a
	a.watch = time.AfterFunc(answerIdle, func() { f.endIfIdle(a) })
	return a, nil
}

func (f *fetcher) countUnderWay(more int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.underWay += more
}

// endIfIdle is for an answer that no further fetch follows, as when its partitions have moved to another broker.
func (f *fetcher) endIfIdle(a *answer) {
	f.mu.Lock()
	busy := a.isBusy() || f.client != nil && f.client.BufferedFetchRecords() > 0
	if busy && f.current == a {
		a.watch.Reset(answerIdle)
	}
	f.mu.Unlock()
	if !busy {
		f.end(a)
	}
}

// end lets in the next answer, unless a has ended before.
func (f *fetcher) end(a *answer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if a == nil || f.current != a {
		return
	}
	a.watch.Stop()
	f.current = nil
	f.underWay--
	f.door.Unlock()
	if !a.hasBatches.Load() || f.ctx.Err() != nil {
		a.release()
		return
	}
	f.ended, f.heardAt = append(f.ended, a), time.Now()
	f.interrupt()
}

func (f *fetcher) releaseEnded() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, a := range f.ended {
		f.resizeFetches(a)
		a.release()
	}
	f.ended = slices.Delete(f.ended, 0, len(f.ended))
}

// resizeFetches keeps the brokers from sending what has to be put off, and then sent again.
func (f *fetcher) resizeFetches(last *answer) {
	if f.client == nil {
		return
	}
	if last.putOff.Load() {
		f.fetchBytes = max(f.fetchBytes/2, leastFetchBytes)
	} else {
		f.fetchBytes = min(f.fetchBytes+f.fetchBytes/16, mostFetchBytes)
	}
	partitionBytes, _ := f.client.OptValue(kgo.FetchMaxPartitionBytes).(int32)
	f.client.UpdateFetchMaxBytes(f.fetchBytes, partitionBytes)
}

// currentAnswer is nil if there is none.
func (f *fetcher) currentAnswer() *answer {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

// Decompress implements kgo.Decompressor.
func (f *fetcher) Decompress(packed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	a := f.currentAnswer()
	if a == nil {
		return nil, errPutOff
	}
	return a.unpack(packed, codec)
}

// GetRecords implements kgo.PoolRecords, which is how the client says that it will decode a batch.
func (f *fetcher) GetRecords(int) []kgo.Record {
	if a := f.currentAnswer(); a != nil {
		a.expect()
	}
	return nil
}

// PutRecords implements kgo.PoolRecords.
func (*fetcher) PutRecords([]kgo.Record) {}
