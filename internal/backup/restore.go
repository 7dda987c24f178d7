package backup

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// Verify reads a backup to its end, and fails unless it is whole.
func Verify(ctx context.Context, in io.Reader) (*Manifest, error) {
	r, err := newReader(ctx, in)
	if err == nil {
		err = r.readKeys(func(_, _ []byte) error { return nil })
	}
	if err == nil {
		err = r.readRest(func(_ string, data io.Reader) error {
			_, err := io.Copy(io.Discard, data)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	return &r.Manifest, nil
}

// Restore makes a store of a backup in dir, which must be empty or missing and stays so on an error.
// The store has a new id, and a node that opens it pauses its last-hop links and sources.
func Restore(ctx context.Context, in io.Reader, dir string) (m *Manifest, storeID string, err error) {
	r, err := newReader(ctx, in)
	if err != nil {
		return nil, "", err
	}
	err = journal.Restore(ctx, dir, r.readKeys, func(j *journal.Journal) error {
		storeID = j.StoreID()
		err := r.readRest(func(name string, data io.Reader) error {
			_, err := j.WriteFile(name, 0, data)
			return err
		})
		if err != nil {
			return err
		}
		return j.Update(ctx, func(tx *journal.Tx) error {
			t := store.Write(tx)
			t.SetCount(store.PauseLinks, store.PauseRestored)
			t.MarkAllMaybeSent()
			detail := fmt.Sprintf("store %s as of %s", r.StoreID, r.Taken.Format(time.RFC3339))
			t.LogAction(&store.Action{At: host.From(ctx).Now().UTC(), Actor: "relay restore", Action: "restore", Detail: detail})
			return nil
		})
	})
	if err != nil {
		return nil, "", err
	}
	return &r.Manifest, storeID, nil
}

type reader struct {
	Manifest
	ctx    context.Context
	frames frameReader
	// unread is what Read has left of the present frame.
	unread []byte
}

func newReader(ctx context.Context, in io.Reader) (*reader, error) {
	r := &reader{ctx: ctx, frames: frameReader{in: in, sum: sha256.New()}}
	if err := r.frames.open(); err != nil {
		return nil, err
	}
	if r.frames.kind != originFrame || json.Unmarshal(r.frames.body, &r.Origin) != nil {
		return nil, r.frames.errDamaged()
	}
	return r, nil
}

func (r *reader) next() error {
	if err := context.Cause(r.ctx); err != nil {
		return err
	}
	return r.frames.next()
}

func (r *reader) readKeys(set func(key, value []byte) error) error {
	for {
		if err := r.next(); err != nil || r.frames.kind != keysFrame {
			return err
		}
		for rest := r.frames.body; len(rest) > 0; {
			key, afterKey, _ := cutField(rest)
			value, afterValue, ok := cutField(afterKey)
			if !ok || len(key) == 0 {
				return r.frames.errDamaged()
			}
			if err := set(key, value); err != nil {
				return err
			}
			rest = afterValue
		}
	}
}

// readRest gives each file to keep, which reads it to its end, and then checks the backup's own.
func (r *reader) readRest(keep func(name string, data io.Reader) error) error {
	for r.frames.kind == fileFrame {
		if err := keep(string(r.frames.body), r); err != nil {
			return err
		}
	}
	if r.frames.kind != endFrame || json.Unmarshal(r.frames.body, &r.Contents) != nil {
		return r.frames.errDamaged()
	}
	r.Bytes = r.frames.offset
	switch _, err := io.ReadFull(r.frames.in, make([]byte, 1)); {
	case err == nil:
		return errors.New("the backup is damaged: something follows its end")
	case !errors.Is(err, io.EOF):
		return err
	}
	return nil
}

// Read gives the data of one file, and stops at the frame that follows it.
func (r *reader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if err := r.next(); err != nil {
			return 0, err
		}
		if r.frames.kind != dataFrame {
			return 0, io.EOF
		}
		r.unread = r.frames.body
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
