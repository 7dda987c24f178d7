package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/cockroachdb/pebble/v2"
)

// A Reader reads within one View or Update, on that goroutine. Its methods return no errors:
// a read that fails abandons the function, so that no code can take a fault for a missing key.
type Reader struct {
	journal *Journal
	source  interface {
		NewIter(*pebble.IterOptions) (*pebble.Iterator, error)
		Get(key []byte) ([]byte, io.Closer, error)
	}
	// lookup serves every Probe, and every Get after the first few. It keeps its files open, and unlike Pebble's own Get
	// uses the bloom filters of the bottom level; but it visits every level, even for a recent key.
	lookup  *pebble.Iterator
	gets    int
	cursors []*Cursor

	// In an Update these are the batch, how many of its writes lookup has seen, and the counters.
	batch    *pebble.Batch
	seen     uint32
	counters *counters
}

type abandoned struct{ err error }

// Abort abandons the View or Update, which returns err. It does not return.
func (r *Reader) Abort(err error) { panic(abandoned{err}) }

func (r *Reader) check(err error) {
	if err == nil {
		return
	}
	// Pebble tells its listener of damage in tables, but not in blob files.
	if pebble.IsCorruptionError(err) {
		err = fmt.Errorf("%w: %w", err, ErrDamaged)
		r.journal.fail(err)
	}
	r.Abort(err)
}

func (r *Reader) run(f func() error) (err error) {
	defer func() {
		for _, c := range r.cursors {
			c.Close()
		}
		r.cursors = r.cursors[:0]
		switch cause := recover().(type) {
		case nil:
		case abandoned:
			err = cause.err
		default:
			panic(cause)
		}
	}()
	return f()
}

func (r *Reader) close() {
	if r.lookup != nil {
		_ = r.lookup.Close() // its error has already been reported
		r.lookup = nil
	}
	r.gets = 0
}

// plainGets is how many keys a Reader gets before it is worth an iterator.
const plainGets = 16

// Get returns a copy of the value of key, or nil if there is none.
func (r *Reader) Get(key []byte) []byte {
	if r.gets++; r.gets <= plainGets {
		value, closer, err := r.source.Get(key)
		if errors.Is(err, pebble.ErrNotFound) {
			return nil
		}
		r.check(err)
		value = append([]byte{}, value...)
		// Only closing tells that a blob file could not be read.
		r.check(closer.Close())
		return value
	}
	return r.seek(key)
}

// seek is Get by way of lookup.
func (r *Reader) seek(key []byte) []byte {
	options := pebble.IterOptions{UseL6Filters: true}
	if r.lookup == nil {
		var err error
		r.lookup, err = r.source.NewIter(&options)
		r.check(err)
	} else if r.batch != nil && r.seen != r.batch.Count() {
		r.lookup.SetOptions(&options)
	}
	if r.batch != nil {
		r.seen = r.batch.Count()
	}
	if !r.lookup.SeekPrefixGE(key) {
		r.check(r.lookup.Error())
		return nil
	}
	value, err := r.lookup.ValueAndErr()
	r.check(err)
	return append([]byte{}, value...)
}

// Count returns the value of a counter, which starts at zero.
func (r *Reader) Count(name string) int64 {
	if r.counters != nil {
		return r.counters.load(r, name).value
	}
	return r.storedCount(name)
}

func (r *Reader) storedCount(name string) int64 {
	value, _ := binary.Varint(r.Get(counterKey(name)))
	return value
}

// Counters yields the names of the counters that were not zero at the last sync and begin with prefix.
func (r *Reader) Counters(prefix string) iter.Seq[string] {
	return func(yield func(string) bool) {
		c := r.Range(counterKey(prefix), []byte{counterPrefix + 1})
		defer c.Close()
		for c.Next() && bytes.HasPrefix(c.Key()[1:], []byte(prefix)) && yield(string(c.Key()[1:])) {
		}
	}
}

// Range returns a cursor over the keys from lower up to, but without, upper. In an Update it shows
// the writes made before this call.
func (r *Reader) Range(lower, upper []byte) *Cursor {
	if bytes.Compare(lower, upper) >= 0 {
		return &Cursor{}
	}
	iterator, err := r.source.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	r.check(err)
	c := &Cursor{reader: r, iterator: iterator}
	r.cursors = append(r.cursors, c)
	return c
}

// A Cursor walks keys in order. It starts before the first, and ends with its View or Update.
type Cursor struct {
	reader   *Reader
	iterator *pebble.Iterator
	started  bool
}

// Next moves to the next key, and reports whether there is one.
func (c *Cursor) Next() bool {
	switch {
	case c.iterator == nil:
		return false
	case c.started:
		return c.moved(c.iterator.Next())
	}
	return c.moved(c.iterator.First())
}

// Seek moves to the first key that is not below key, and reports whether there is one.
func (c *Cursor) Seek(key []byte) bool {
	return c.iterator != nil && c.moved(c.iterator.SeekGE(key))
}

func (c *Cursor) moved(valid bool) bool {
	c.started = true
	if !valid {
		c.reader.check(c.iterator.Error())
	}
	return valid
}

// Key returns the present key, which is valid until the cursor moves.
func (c *Cursor) Key() []byte { return c.iterator.Key() }

// Value returns the present value, which is valid until the cursor moves.
func (c *Cursor) Value() []byte {
	value, err := c.iterator.ValueAndErr()
	c.reader.check(err)
	return value
}

// Close frees the cursor early.
func (c *Cursor) Close() {
	if c.iterator != nil {
		_ = c.iterator.Close() // its error has already been reported
		c.iterator = nil
	}
}
