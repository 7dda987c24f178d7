package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/host"
)

func (j *Journal) pebbleOptions() *pebble.Options {
	options := &pebble.Options{
		FS:     withoutOldOptions{blobGuard{markerGuard{tunedDisk{j.disk, j.leavesNoTrace}, j.syncDirectory}, pebbleLogger{j}}},
		Logger: pebbleLogger{j},
		// Raising this is one-way.
		FormatMajorVersion:          pebble.FormatValueSeparation,
		MaxOpenFiles:                host.JournalDescriptors(),
		CacheSize:                   cacheSize,
		MemTableSize:                16 << 20,
		MemTableStopWritesThreshold: 4,
		// A flush holds few ids beside its payloads, and each compaction out of level 0 rewrites all the
		// ids of the next level. So let flushes gather, and keep that level small.
		L0CompactionThreshold: 12,
		L0StopWritesThreshold: 36,
		LBaseMaxBytes:         32 << 20,
		EventListener: &pebble.EventListener{
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				j.fail(fmt.Errorf("reading %s: %w: %w", info.Path, info.Details, ErrDamaged))
			},
			BackgroundError: j.backgroundError,
		},
	}
	// Each shard keeps its part of the files open, rounded up.
	options.Experimental.FileCacheShards = min(runtime.GOMAXPROCS(0), options.MaxOpenFiles/16)
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.Experimental.EnableColumnarBlocks = func() bool { return true }
	// Keeping payloads in blob files spares compactions from copying them, but leaves deleted ones readable.
	options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		return pebble.ValueSeparationPolicy{
			Enabled: !j.leavesNoTrace(), MinimumSize: 512, MaxBlobReferenceDepth: 10,
			RewriteMinimumAge: time.Minute, TargetGarbageRatio: 0.3,
		}
	}
	return options
}

// withoutOldOptions hides the options of the last run. They would tell Pebble nothing, since ours never
// differ in a way that it checks, and damage to them would keep a whole journal shut.
type withoutOldOptions struct{ vfs.FS }

func (d withoutOldOptions) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	if strings.HasPrefix(d.PathBase(path), "OPTIONS-") {
		return vfs.NewMemFile(nil), nil
	}
	return d.FS.Open(path, options...)
}

// backgroundError stops the journal if a fault persists: Pebble repeats a failed flush at once and for ever.
func (j *Journal) backgroundError(err error) {
	if errors.Is(err, pebble.ErrCancelledCompaction) {
		return
	}
	if vfs.IsNoSpaceError(err) {
		j.dropBallast()
	}
	if j.space.backgroundErrors.Add(1) > maxBackgroundErrors {
		j.fail(err)
		return
	}
	j.options.Log.Warn().Err(err).Msg("the journal's housekeeping failed")
}

// maxBackgroundErrors, within one check of the free space, mean that the fault will not pass.
const maxBackgroundErrors = 20

type pebbleLogger struct{ j *Journal }

func (l pebbleLogger) Infof(format string, args ...any) {
	l.j.options.Log.Trace().Msgf(format, args...)
}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.j.options.Log.Warn().Msgf(format, args...)
}

// Fatalf must not return: Pebble would then report the failed write as a success. Ending the
// goroutine leaves it to the program that embeds the journal to end the process.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.j.fail(fmt.Errorf(format, args...))
	runtime.Goexit()
}

// guard runs a call into Pebble on a goroutine of its own, which Fatalf may end or leave waiting.
// It gives up patience after the journal has failed.
func (j *Journal) guard(patience time.Duration, call func() error) error {
	ended := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if cause := recover(); cause != nil {
				j.fail(fmt.Errorf("%v", cause))
			}
			ended <- errors.Join(err, j.Err())
		}()
		err = call()
	}()
	select {
	case err := <-ended:
		return err
	case <-j.failed:
	}
	select {
	case <-ended: // the journal's failure says more
	case <-time.After(patience):
	}
	return j.failure
}

func explainOpen(err error) error {
	if err == nil || errors.Is(err, pebble.ErrDBDoesNotExist) {
		return err
	}
	lacksFile := errors.Is(err, fs.ErrNotExist) || errors.Is(err, pebble.ErrDBNotPristine)
	if pebble.IsCorruptionError(err) || lacksFile || strings.Contains(err.Error(), "size mismatch") {
		return fmt.Errorf("%w: %w", err, ErrDamaged)
	}
	if errors.Is(err, syscall.EAGAIN) || strings.Contains(err.Error(), "lock held by current process") {
		return fmt.Errorf("another node is using this data directory: %w", err)
	}
	return err
}
