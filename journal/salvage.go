package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/relay/relay/internal/datadir"
	"github.com/relay/relay/internal/host"
)

// Damage is what Salvage could not read. The zero value means that it read everything.
type Damage struct {
	// Ranges are where keys may be missing. Values are keys that are there, but whose value is not.
	Ranges []KeyRange
	Values [][]byte
	// Holes counts the places in the log where writes are missing, although later ones are there.
	Holes int
	// Tail says that the log ends before a point that had been synced.
	Tail bool
	// Manifest says that part of the list of files is unreadable, so that tables may have been left out.
	Manifest bool
	// MendedBits counts the flipped bits in that list that were put right.
	MendedBits int
	// BeforeHole has the values that the watched keys had at the first hole; see SalvageWatching.
	BeforeHole map[string][]byte
}

// A KeyRange is the keys above After and below Before. A nil end is open.
type KeyRange struct{ After, Before []byte }

// Salvage copies all that can be read of the journal in from, which it does not change, into the
// new directory into. It goes on beyond damage, so the copy can hold part of an update: the caller
// has to mend what rests on that. The copy has the same store id, and links to the payload files.
// Those are not checked, and on another disk it gets only as much of each as can be read.
// Open refuses it until it has been closed, so that no node starts on a copy that a crash cut short.
func Salvage(ctx context.Context, from, into string) (copied *Journal, damage Damage, err error) {
	return SalvageWatching(ctx, from, into, KeyRange{})
}

// SalvageWatching is Salvage, and also reports what some keys held before the first write that is lost.
// Later writes may have moved such a key past what was lost. A range without an upper end watches nothing.
func SalvageWatching(ctx context.Context, from, into string, watched KeyRange) (copied *Journal, damage Damage, err error) {
	disk := host.From(ctx).Disk
	if names, _ := disk.List(into); len(names) > 0 {
		return nil, damage, fmt.Errorf("%s is not empty", into)
	}
	if err := datadir.CheckFinished(disk, from); err != nil {
		return nil, damage, err
	}
	s := &salvage{source: newJournal(ctx, Options{Dir: from}), target: newJournal(ctx, Options{Dir: into}), watched: watched}
	if _, err := disk.Stat(s.source.path(datadir.Pebble)); err != nil {
		return nil, damage, fmt.Errorf("%s holds no journal: %w", from, err)
	}
	if err := s.run(ctx); err != nil {
		return nil, s.Damage, fmt.Errorf("salvaging the journal in %s: %w", from, err)
	}
	copied, err = start(ctx, Options{Dir: into, Node: s.identity.Node})
	if err != nil {
		return nil, s.Damage, err
	}
	copied.closeOnce = sync.OnceValue(func() error {
		if err := copied.close(); err != nil {
			return err
		}
		return copied.markFinished()
	})
	return copied, s.Damage, nil
}

type salvage struct {
	Damage
	source, target *Journal
	identity       identity
	logs           []string
	watched        KeyRange
}

func (s *salvage) run(ctx context.Context) (err error) {
	options := s.source.pebbleOptions()
	options.FS = spareMarkers{options.FS, options.FormatMajorVersion}
	options.DisableConsistencyCheck = true
	options.EventListener.DataCorruption = func(pebble.DataCorruptionInfo) {}
	options.EventListener.BackgroundError = func(error) {}
	// Without the whole manifest nothing says which tables count, so it is the one file worth mending.
	s.source.db, s.logs, err = s.source.openTables(options, func(manifest recordFile) {
		s.MendedBits = manifest.mend()
		s.Manifest = manifest.hasHole()
	})
	if errors.Is(err, ErrDamaged) || errors.Is(err, pebble.ErrDBDoesNotExist) {
		return fmt.Errorf("its list of files is beyond repair, so restore a backup: %s", strings.TrimSuffix(err.Error(), ": "+ErrDamaged.Error()))
	}
	if err != nil {
		return err
	}
	defer s.source.db.Close()
	if err := s.target.markUnfinished(); err != nil {
		return err
	}
	if err := s.target.open(); err != nil {
		return err
	}
	return s.target.guard(0, func() error {
		defer s.target.db.Close()
		for _, step := range []func() error{func() error { return s.copyTables(ctx) }, s.replayLogs, s.copyIdentity, s.linkPayloads, s.target.db.Flush} {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *salvage) copyTables(ctx context.Context) error {
	var after []byte
	for from := []byte{identityPrefix}; from != nil; {
		last, broken, err := s.copyFrom(ctx, from)
		switch {
		case err != nil || !broken:
			return err
		case last != nil:
			after, from = last, append(slices.Clone(last), 0)
		default:
			from = s.nextReadable(from)
			s.Ranges = append(s.Ranges, KeyRange{After: after, Before: from})
		}
	}
	return nil
}

// copyFrom copies keys until the end or damage, and returns the last that it saw.
func (s *salvage) copyFrom(ctx context.Context, from []byte) (last []byte, broken bool, err error) {
	keys, err := s.source.db.NewIter(nil)
	if err != nil {
		return nil, false, err
	}
	defer keys.Close()
	batch := s.target.db.NewBatch()
	for keys.SeekGE(from); keys.Valid() && err == nil; keys.Next() {
		last = append(last[:0], keys.Key()...)
		value, unreadable := keys.ValueAndErr()
		if unreadable != nil {
			s.Values, broken = append(s.Values, slices.Clone(last)), true
			break
		}
		if err = batch.Set(last, value, nil); err == nil && batch.Len() >= fullBatchBytes {
			err = errors.Join(batch.Commit(pebble.NoSync), ctx.Err())
			batch.Reset()
		}
	}
	return last, broken || keys.Error() != nil, errors.Join(err, batch.Commit(pebble.NoSync))
}

// seek returns the first key from a key on, or nil at the end, and whether it could tell.
func (s *salvage) seek(from []byte) (key []byte, ok bool) {
	keys, err := s.source.db.NewIter(nil)
	if err != nil {
		return nil, false
	}
	defer keys.Close()
	if keys.SeekGE(from) {
		return slices.Clone(keys.Key()), true
	}
	return nil, keys.Error() == nil
}

// maxKeyLength is beyond any key that a node writes.
const maxKeyLength = 1536

// nextReadable returns the first key beyond the damage at broken, or nil. Nothing tells where a
// damaged block ends, so it takes keys for numbers, widens its step until one can be read, and bisects.
func (s *salvage) nextReadable(broken []byte) []byte {
	bad := new(big.Int).SetBytes(append(slices.Clone(broken), make([]byte, max(maxKeyLength-len(broken), 0))...))
	try := func(at *big.Int) ([]byte, bool) {
		if at.BitLen() > 8*maxKeyLength {
			return nil, true
		}
		return s.seek(bytes.TrimRight(at.FillBytes(make([]byte, maxKeyLength)), "\x00"))
	}
	// Each try at damage is slow. Keys that differ only so far beyond the broken one's end may be given up with it.
	finest := big.NewInt(1)
	finest.Lsh(finest, uint(8*max(maxKeyLength-len(broken)-24, 0)))
	good, step := new(big.Int), new(big.Int).Set(finest)
	key, ok := try(good.Add(bad, step))
	for ; !ok; key, ok = try(good.Add(bad, step.Lsh(step, 4))) {
		bad.Set(good)
	}
	for new(big.Int).Sub(good, bad).Cmp(finest) > 0 {
		middle := new(big.Int).Add(bad, good)
		if nearer, ok := try(middle.Rsh(middle, 1)); ok {
			good, key = middle, nearer
		} else {
			bad = middle
		}
	}
	return key
}

// replayedDirectory is where a node of format 1 that refused to start has left the logs that it had read.
const replayedDirectory = "replayed"

// replayLogs applies every batch that can still be read, in order. Some may be in the tables
// already, which does no harm: nothing was written after them.
func (s *salvage) replayLogs() error {
	disk := s.source.disk
	replayed, _ := disk.List(s.source.path(replayedDirectory)) // there is usually none
	for _, name := range replayed {
		s.logs = append(s.logs, s.source.path(replayedDirectory, name))
	}
	reached, err := s.target.syncPointIn(s.target.db)
	if err != nil {
		return err
	}
	reader := logReader{disk: disk, reached: reached, unsure: len(s.Ranges) > 0}
	err = reader.read(s.logs, func(data []byte) error {
		if reader.holes > 0 && s.BeforeHole == nil {
			if err := s.noteWatched(); err != nil {
				return err
			}
		}
		batch := s.target.db.NewBatch()
		if err := batch.SetRepr(data); err != nil {
			return err
		}
		return batch.Commit(pebble.NoSync)
	})
	synced, _ := readWitness(disk, s.source.options.Dir)
	s.Holes, s.Tail = reader.holes, reader.reached < synced
	return err
}

func (s *salvage) noteWatched() error {
	s.BeforeHole = map[string][]byte{}
	r := Reader{journal: s.target, source: s.target.db}
	defer r.close()
	return r.run(func() error {
		for keys := r.Range(append(slices.Clone(s.watched.After), 0), s.watched.Before); keys.Next(); {
			s.BeforeHole[string(keys.Key())] = slices.Clone(keys.Value())
		}
		return nil
	})
}

// copyIdentity takes the witness's spare copy if damage has taken the journal's own.
func (s *salvage) copyIdentity() error {
	r := Reader{journal: s.target, source: s.target.db}
	defer r.close()
	return r.run(func() error {
		_, stored := readWitness(s.source.disk, s.source.options.Dir)
		if own := r.Get(identityKey); own != nil {
			stored = own
		}
		if err := s.identity.decode(stored); err != nil {
			return err
		}
		return s.target.db.Set(identityKey, stored, pebble.NoSync)
	})
}
