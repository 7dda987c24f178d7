// Package journal is a node's durable store: ordered keys, counters and payload files, with one
// writer that syncs once for all who wait.
//
// It keeps one promise in both directions. Update returns nil only once its writes are synced, and
// View shows nothing that is not. What a caller has seen, a power cut cannot take back.
package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/datadir"
	"github.com/relay/relay/internal/host"
)

// Options say where a journal is and how it is kept.
type Options struct {
	// Dir is created if it is missing. One process at a time can have it open.
	Dir string
	// Node is the name of the node. A journal opens only under the name that created it.
	Node string
	// MinFree is the floor of free disk space, in bytes. See Journal.Headroom.
	MinFree int64
	// Scrub has what Tx.Shred names gone from the files within seconds, at some cost in speed.
	Scrub bool
	// Synced, if set, is told how long each sync of an Update took. It must not wait.
	Synced func(took time.Duration)
	// Log receives the storage engine's warnings. The zero value discards them.
	Log zerolog.Logger
}

// ErrClosed is returned by a journal that was closed.
var ErrClosed = errors.New("the journal is closed")

// A Journal is safe for concurrent use.
type Journal struct {
	options Options
	host    host.Host
	disk    vfs.FS
	// syncDirectory makes the names in a directory durable.
	syncDirectory func(path string) error
	db            *pebble.DB
	identity      identity

	requests chan *request
	// staleFilters has room for all, so the writer never waits for it.
	staleFilters chan *filter

	cache    cache
	mark     durableMark
	space    space
	shredder shredder
	eraser   eraser
	witness  witness
	// trimmed says that a range was deleted since flushTrims last looked.
	trimmed atomic.Bool
	// syncBegan is nil unless the writer waits for a sync.
	syncBegan atomic.Pointer[time.Time]

	stop       context.CancelFunc
	stopping   <-chan struct{}
	written    chan struct{} // closed when the writer has ended
	background sync.WaitGroup
	closeOnce  func() error

	failOnce sync.Once
	failure  error
	failed   chan struct{}
}

// Open opens the journal in options.Dir, or creates one. All that it then shows is synced.
func Open(ctx context.Context, options Options) (*Journal, error) {
	if err := datadir.CheckFinished(host.From(ctx).Disk, options.Dir); err != nil {
		return nil, err
	}
	return start(ctx, options)
}

func start(ctx context.Context, options Options) (*Journal, error) {
	j := newJournal(ctx, options)
	if err := j.inspectAndOpen(); err != nil {
		return nil, fmt.Errorf("opening the journal in %s: %w", options.Dir, err)
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	j.stop, j.stopping, j.closeOnce = stop, life.Done(), sync.OnceValue(j.close)
	j.mark.swap(j.mark.capture(j.db))
	go j.write()
	if err := j.identify(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the journal in %s: %w", options.Dir, err), j.Close())
	}
	j.background.Go(func() { j.watchSpace(life) })
	j.background.Go(func() { j.flushTrims(life) })
	j.background.Go(func() { j.buildFilters(life) })
	j.background.Go(func() { j.keepWitnessSynced(life) })
	j.background.Go(func() { j.scrub(life) })
	return j, nil
}

func newJournal(ctx context.Context, options Options) *Journal {
	return &Journal{
		options:       options,
		host:          host.From(ctx),
		disk:          host.From(ctx).Disk,
		syncDirectory: host.From(ctx).SyncDir,
		requests:      make(chan *request, maxWaitingRequests),
		staleFilters:  make(chan *filter, len(Tx{}.filters)),
		written:       make(chan struct{}),
		failed:        make(chan struct{}),
	}
}

func (j *Journal) inspectAndOpen() error {
	if err := j.inspect(); err != nil {
		return err
	}
	// They hold payloads, and a sound journal has no use for them.
	if err := j.disk.RemoveAll(j.path(replayedDirectory)); err != nil {
		return err
	}
	if err := j.open(); err != nil {
		return err
	}
	if err := j.openWitness(); err != nil {
		return errors.Join(err, j.guard(0, j.db.Close))
	}
	if err := datadir.RemoveTrials(j.disk, j.options.Dir, j.options.Dir); err != nil {
		j.options.Log.Warn().Err(err).Msg("a verify has left a copy of the journal, which this user cannot remove")
	}
	return nil
}

func (j *Journal) open() error {
	if err := j.makeDirectory(j.path(datadir.Payloads)); err != nil {
		return err
	}
	if err := j.ensureRoomToOpen(); err != nil {
		return err
	}
	return j.guard(0, func() (err error) {
		options := j.pebbleOptions()
		options.Cache = pebble.NewCache(cacheSize)
		// The database keeps a reference of its own.
		defer options.Cache.Unref()
		j.cache.blocks = options.Cache
		j.db, err = pebble.Open(j.path(datadir.Pebble), options)
		return explainOpen(err)
	})
}

// Close waits for reads and writes under way. Calling it again is harmless.
func (j *Journal) Close() error { return j.closeOnce() }

func (j *Journal) close() error {
	j.stop()
	j.cache.forget()
	closeAll := func() error {
		<-j.written
		j.background.Wait()
		j.mark.close()
		j.syncWitness()
		return errors.Join(j.witness.file.Close(), j.db.Close())
	}
	if j.Err() == nil {
		return j.guard(0, closeAll)
	}
	// Pebble may never finish after a fatal error, and can only repeat that error.
	_ = j.guard(5*time.Second, closeAll)
	return nil
}

// SyncUnderWay returns how long the present sync has taken so far, or zero if there is none.
// Options.Synced never hears of one that hangs.
func (j *Journal) SyncUnderWay() time.Duration {
	began := j.syncBegan.Load()
	if began == nil {
		return 0
	}
	return time.Since(*began)
}

// Failed is closed when a write or sync has failed or damage was found. The journal then refuses
// everything: only opening it again shows what reached the disk.
func (j *Journal) Failed() <-chan struct{} { return j.failed }

// Err returns why the journal has failed, or nil.
func (j *Journal) Err() error {
	select {
	case <-j.failed:
		return j.failure
	default:
		return nil
	}
}

func (j *Journal) fail(cause error) {
	j.failOnce.Do(func() {
		j.failure = fmt.Errorf("the journal has failed: %w", cause)
		j.options.Log.Error().Err(cause).Msg("the journal has failed and takes no more writes")
		close(j.failed)
	})
}

func (j *Journal) path(elements ...string) string {
	return j.disk.PathJoin(append([]string{j.options.Dir}, elements...)...)
}
