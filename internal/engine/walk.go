package engine

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

// A walk applies a changed setting to what is stored already. It goes in steps, and goes on after a restart.
type walk struct {
	// checkpoint holds the digest and, until the walk has ended, its position.
	checkpoint string
	// digest stands for the setting. It is nil if there is nothing to apply.
	digest []byte
	// start is the first position. No position is empty.
	start []byte
	// step reads on from a position without holding up the writer. next is nil at the end.
	step func(r store.Reader, position []byte) (write func(*change), next []byte)
}

// beginWalks begins a walk for each setting that the change's rules have changed.
func (c *change) beginWalks() {
	for _, w := range []walk{c.rules.retentionWalk(), c.rules.receiptsWalk(), c.rules.evidenceWalk()} {
		was := c.Checkpoint(w.checkpoint)
		switch {
		case w.digest == nil && was != nil:
			c.PutCheckpoint(w.checkpoint, nil)
		case !bytes.HasPrefix(was, w.digest):
			c.PutCheckpoint(w.checkpoint, slices.Concat(w.digest, w.start))
		}
	}
}

// continueWalk goes on for about as long as housekeeping otherwise rests. It returns the position, or nil at the end.
func (e *Engine) continueWalk(ctx context.Context, walkOf func(*rules) walk) (position []byte, err error) {
	for deadline := time.Now().Add(housekeepingInterval); ; {
		position, err = e.stepWalk(ctx, walkOf(e.rules()))
		if err != nil || position == nil || time.Now().After(deadline) {
			return position, err
		}
	}
}

func (e *Engine) stepWalk(ctx context.Context, w walk) (next []byte, err error) {
	var was []byte
	var write func(*change)
	err = e.view(func(r store.Reader) {
		was = r.Checkpoint(w.checkpoint)
		if position, current := bytes.CutPrefix(was, w.digest); current && w.digest != nil && len(position) > 0 {
			write, next = w.step(r, position)
		}
	})
	if err != nil || bytes.Equal(was, w.digest) {
		return nil, err
	}
	err = e.update(ctx, func(c *change) error {
		if write == nil || !bytes.Equal(c.Checkpoint(w.checkpoint), was) {
			// The setting has changed since the walk began.
			c.beginWalks()
			next = w.start
			return nil
		}
		write(c)
		c.PutCheckpoint(w.checkpoint, slices.Concat(w.digest, next))
		return nil
	})
	return next, err
}
