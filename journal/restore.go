package journal

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/datadir"
)

// Dump calls visit for every key, the journal's own included, until that fails. Both slices are valid
// only during the call.
func (r *Reader) Dump(visit func(key, value []byte) error) error {
	// A cursor pins every file and memtable that there was when it opened, so none lives long.
	const bytesPerCursor = 16 << 20
	for from := []byte{identityPrefix}; ; {
		c, seen := r.Range(from, everything.upper), 0
		for seen < bytesPerCursor {
			if !c.Next() {
				return nil
			}
			key, value := c.Key(), c.Value()
			if err := visit(key, value); err != nil {
				return err
			}
			seen += len(key) + len(value)
		}
		from = append(slices.Clone(c.Key()), 0)
		c.Close()
	}
}

// Restore makes a journal with a new store id in dir, which must be empty or missing. load hands set
// what Reader.Dump gave, and complete then gets the open journal, to add its files. If either fails,
// dir is left empty; after a crash, Open refuses it.
func Restore(ctx context.Context, dir string, load func(set func(key, value []byte) error) error, complete func(*Journal) error) (err error) {
	j := newJournal(ctx, Options{Dir: dir})
	if len(j.contents()) > 0 {
		return fmt.Errorf("%s is not empty; name a new directory", dir)
	}
	if err = j.markUnfinished(); err == nil {
		err = j.load(load)
	}
	if err == nil {
		var restored *Journal
		if restored, err = start(ctx, Options{Dir: dir, Node: j.identity.Node}); err == nil {
			err = errors.Join(complete(restored), restored.Close())
		}
	}
	if err != nil {
		for _, name := range slices.DeleteFunc(j.contents(), func(name string) bool { return name == datadir.Unfinished }) {
			if stuck := j.disk.RemoveAll(j.path(name)); stuck != nil {
				return errors.Join(err, stuck)
			}
		}
	}
	return errors.Join(err, j.markFinished())
}

// contents lists the journal's directory, but for what a new volume comes with.
func (j *Journal) contents() []string {
	names, _ := j.disk.List(j.options.Dir) // one that cannot be listed cannot be synced either
	return slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" })
}

func (j *Journal) markUnfinished() error {
	if err := j.makeDirectory(j.options.Dir); err != nil {
		return err
	}
	file, err := j.disk.Create(j.path(datadir.Unfinished), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), j.syncDirectory(j.options.Dir))
}

func (j *Journal) markFinished() error {
	dir := j.options.Dir
	return errors.Join(j.syncDirectory(dir), j.disk.RemoveAll(j.path(datadir.Unfinished)), j.syncDirectory(dir))
}

func (j *Journal) load(keys func(set func(key, value []byte) error) error) error {
	if err := j.open(); err != nil {
		return err
	}
	return j.guard(0, func() (err error) {
		defer func() { err = errors.Join(err, j.db.Close()) }()
		batch := j.db.NewBatch()
		defer batch.Close()
		err = keys(func(key, value []byte) error {
			if bytes.Equal(key, identityKey) {
				if err := j.identity.decode(value); err != nil {
					return err
				}
				j.identity.StoreID = rand.Text()
				value = j.identity.encode()
			}
			if err := batch.Set(key, value, nil); err != nil || batch.Len() < fullBatchBytes {
				return err
			}
			if j.measure() < roomToOpen {
				return ErrNoSpace
			}
			defer batch.Reset()
			return batch.Commit(pebble.NoSync)
		})
		if err != nil {
			return err
		}
		if j.identity.StoreID == "" {
			return errors.New("the copy has no identity")
		}
		return errors.Join(batch.Commit(pebble.NoSync), j.db.Flush())
	})
}
