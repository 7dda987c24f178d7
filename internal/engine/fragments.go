package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

const (
	// fragmentLifetime is how long an upload can be resumed after an outage.
	fragmentLifetime = 7 * 24 * time.Hour
	// idleUpload is longer than any request may take, and so than the pause between two fragments.
	idleUpload = 10 * time.Minute
	// resumeWithin is how long a peer that is back has to go on with an upload.
	resumeWithin = time.Minute
)

// Fragments returns the store for payloads that arrive in pieces.
func (e *Engine) Fragments() link.Fragments { return fragments{e} }

type fragments struct{ *Engine }

func (f fragments) stored(key string) (stored *store.Fragments, err error) {
	err = f.view(func(r store.Reader) { stored = r.Fragments(key) })
	return stored, err
}

func (f fragments) Held(key string) (int64, error) {
	stored, err := f.stored(key)
	if stored == nil {
		return 0, err
	}
	return stored.Size, nil
}

func (f fragments) Append(ctx context.Context, key string, offset int64, data []byte) (int64, error) {
	if offset < 0 || offset > f.rules().MaxPayload-int64(len(data)) {
		return 0, f.rules().errTooLarge()
	}
	// Two writers of one file could leave bytes in it that neither digest covered.
	unlock, err := f.lockUpload(ctx, key)
	if err != nil {
		return 0, err
	}
	defer unlock()
	stored, err := f.stored(key)
	if stored == nil && err == nil && offset == 0 {
		stored, err = f.begin(ctx, key)
	}
	if stored == nil || err != nil {
		return 0, err
	}
	if offset > stored.Size || offset+int64(len(data)) <= stored.Size {
		return stored.Size, nil
	}
	others, err := f.othersBeside(key, stored)
	if err != nil {
		return 0, err
	}
	if err := f.checkUploadShare(others+stored.Size, offset+int64(len(data))-stored.Size); err != nil {
		return 0, err
	}
	written, err := f.journal.WriteFile(stored.File, stored.Size, bytes.NewReader(data[stored.Size-offset:]))
	if err != nil {
		return 0, explainWrite(err)
	}
	stored.Size += written
	err = f.update(ctx, func(c *change) error {
		if now := c.Fragments(key); now == nil || now.File != stored.File {
			c.Loosen(stored.File)
			stored.Size = 0
			return nil
		}
		stored.Touched = c.now
		c.PutFragments(key, stored)
		return nil
	})
	return stored.Size, err
}

// othersBeside returns how much of its sender's other uploads counts against an upload. The first max_payload
// does not, or those that go ahead together could all wait for one another.
func (f fragments) othersBeside(key string, own *store.Fragments) (size int64, err error) {
	// Even an empty one takes a file.
	const least = 64 << 10
	sender, _ := path.Split(key)
	err = f.view(func(r store.Reader) {
		for _, other := range r.FragmentsUnder(sender) {
			if other.File != own.File {
				size += max(other.Size, least)
			}
		}
	})
	return max(size-f.rules().MaxPayload, 0), err
}

func (f fragments) begin(ctx context.Context, key string) (*store.Fragments, error) {
	stored := &store.Fragments{File: rand.Text()}
	return stored, f.update(ctx, func(c *change) error {
		stored.Touched = c.now
		c.KeepFile(stored.File)
		c.PutFragments(key, stored)
		c.setTimer(c.now.Add(fragmentLifetime), store.FragmentTimer, key)
		return nil
	})
}

type uploadKey string

func (f fragments) lockUpload(ctx context.Context, key string) (unlock func(), err error) {
	done := make(chan struct{})
	for {
		holder, taken := f.uploads.files.LoadOrStore(uploadKey(key), done)
		if !taken {
			return func() {
				f.uploads.files.Delete(uploadKey(key))
				close(done)
			}, nil
		}
		select {
		case <-holder.(chan struct{}):
		case <-ctx.Done():
			return nil, unavailable(ctx.Err())
		}
	}
}

func (f fragments) Whole(_ context.Context, key string) (link.Payload, error) {
	stored, err := f.stored(key)
	if err != nil {
		return nil, err
	}
	if stored == nil || stored.Size == 0 {
		return link.Bytes(nil), nil
	}
	file, err := f.journal.ReadFile(stored.File, 0, stored.Size)
	if err != nil {
		return nil, unavailable(err)
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return nil, unavailable(err)
	}
	return &filePayload{f.Engine, stored.File, stored.Size, hop.Digest(sum.Sum(nil))}, nil
}

func (f fragments) Drop(ctx context.Context, key string) error {
	return f.update(ctx, func(c *change) error {
		c.DropFragments(key)
		return nil
	})
}

// DropFragments drops the payloads whose keys begin with prefix.
func (e *Engine) DropFragments(ctx context.Context, prefix string) error {
	return e.update(ctx, func(c *change) error {
		for key := range c.AllFragments() {
			if strings.HasPrefix(key, prefix) {
				c.DropFragments(key)
			}
		}
		return nil
	})
}

// IdleFragments implements link.IdleFragments.
func (e *Engine) IdleFragments(owns func(key string) bool) (heard func(context.Context)) {
	var lastHeard store.Time
	return func(ctx context.Context) {
		now, before := store.At(e.now()), lastHeard
		if now.Sub(before).Abs() < resumeWithin {
			return
		}
		lastHeard = now
		var idle []string
		err := e.view(func(r store.Reader) {
			for key, stored := range r.AllFragments() {
				if owns(key) && stored.Touched.Add(idleUpload) < before {
					idle = append(idle, key)
				}
			}
		})
		for _, key := range idle {
			err = errors.Join(err, e.Fragments().Drop(ctx, key))
		}
		e.warn(ctx, err, "dropping idle fragments")
	}
}

func (c *change) reviewFragments(key string) {
	if stored := c.Fragments(key); stored != nil && c.now.Sub(stored.Touched) < fragmentLifetime {
		c.setTimer(stored.Touched.Add(fragmentLifetime), store.FragmentTimer, key)
	} else {
		c.DropFragments(key)
	}
}
