package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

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
}

// A KeyRange is the keys above After and below Before. A nil end is open.
type KeyRange struct{ After, Before []byte }

// Salvage copies all that can be read of the journal in from, which it does not change, into the
// new directory into. It goes on beyond damage, so the copy can hold part of an update: the caller
// has to mend what rests on that. The copy has the same store id, and links to the payload files.
func Salvage(ctx context.Context, from, into string) (copied *Journal, damage Damage, err error) {
	disk := host.From(ctx).Disk
	if names, _ := disk.List(into); len(names) > 0 {
		return nil, damage, fmt.Errorf("%s is not empty", into)
	}
	if err := checkFinished(disk, from); err != nil {
		return nil, damage, err
	}
	s := &salvage{source: newJournal(ctx, Options{Dir: from}), target: newJournal(ctx, Options{Dir: into})}
	if _, err := disk.Stat(s.source.path(pebbleDirectory)); err != nil {
		return nil, damage, fmt.Errorf("%s holds no journal: %w", from, err)
	}
	if err := s.run(ctx); err != nil {
		return nil, s.Damage, fmt.Errorf("salvaging the journal in %s: %w", from, err)
	}
	copied, err = Open(ctx, Options{Dir: into, Node: s.identity.Node})
	return copied, s.Damage, err
}

type salvage struct {
	Damage
	source, target *Journal
	identity       identity
	logs           []string
}

func (s *salvage) run(ctx context.Context) (err error) {
	options := s.source.pebbleOptions()
	options.ReadOnly, options.DisableConsistencyCheck = true, true
	options.EventListener.DataCorruption = func(pebble.DataCorruptionInfo) {}
	// Pebble gets the tables alone. It would stop at damage in a log, and replayLogs goes on.
	options.FS = replayWatcher{s.source.disk, func(path string) (vfs.File, error) {
		s.logs = append(s.logs, path)
		return vfs.NewMemFile(nil), nil
	}}
	err = s.source.guard(0, func() (err error) {
		s.source.db, err = pebble.Open(s.source.path(pebbleDirectory), options)
		return explainOpen(err)
	})
	if err != nil {
		return err
	}
	defer s.source.db.Close()
	if err := s.target.open(); err != nil {
		return err
	}
	return s.target.guard(0, func() error {
		defer s.target.db.Close()
		for _, step := range []func() error{func() error { return s.copyTables(ctx) }, s.replayLogs, s.checkEnds, s.linkPayloads, s.target.db.Flush} {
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

// checkEnds reads the journal's own two keys.
func (s *salvage) checkEnds() error {
	r := Reader{journal: s.target, source: s.target.db}
	defer r.close()
	return r.run(func() error {
		synced, stored := readWitness(s.source.disk, s.source.options.Dir)
		s.Tail = witnessed(&r) < synced
		if own := r.Get(identityKey); own != nil {
			stored = own
		}
		if err := s.identity.decode(stored); err != nil {
			return err
		}
		return s.target.db.Set(identityKey, stored, pebble.NoSync)
	})
}

func (s *salvage) linkPayloads() error {
	disk := s.source.disk
	names, err := disk.List(s.source.path(payloadDirectory))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range names {
		if err == nil {
			err = vfs.LinkOrCopy(disk, s.source.path(payloadDirectory, name), s.target.path(payloadDirectory, name))
		}
	}
	return errors.Join(err, s.target.syncDirectory(s.target.path(payloadDirectory)))
}
