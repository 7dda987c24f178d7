package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

const (
	// lookInterval is for news that no member could bring.
	lookInterval = 30 * time.Second
	// retryPause follows a failure of work that no link's control backs off.
	retryPause = 500 * time.Millisecond
)

// A contradiction keeps a new member out of a cluster that its settings do not fit.
type contradiction struct{ error }

// A follower applies the register to a home. It stops the home's reading for each entry that changes
// what is to be read, so that such a change has one place among the messages.
type follower struct {
	*Member
	reading *task
}

func (m *Member) followRegister(ctx context.Context) {
	f := follower{Member: m}
	defer f.stopReading()
	control := m.home.Control(engine.Source, engine.Cluster)
	for wait := time.Duration(0); wake.Sleep(ctx, wait, m.stale); {
		before := m.known.Load().Version
		err := f.catchUp(ctx)
		if wait = lookInterval; err != nil {
			if wait = retryPause; ctx.Err() == nil {
				control.Down(err)
			}
		} else if f.troubled() != nil {
			control.Up()
		}
		m.trouble.Store(&err)
		m.looked.Fire()
		if m.known.Load().Version != before {
			poke(m.survey.due)
		}
	}
}

func (f *follower) stopReading() {
	f.reading.stop()
	f.reading = nil
}

// keepReading starts only once the register has been read, which may show that this store was replaced.
func (f *follower) keepReading(ctx context.Context) {
	if f.reading == nil {
		f.reading = start(ctx, func(ctx context.Context) { f.home.Control(engine.Source, engine.Cluster).Run(ctx, f.read) })
	}
}

func (f *follower) catchUp(ctx context.Context) error {
	entries, latest, err := f.readRegister(ctx)
	known := f.known.Load()
	if err == nil && !latest.founded() && !known.founded() {
		if err = f.add(ctx, entry{Found: f.founding()}); err == nil {
			entries, latest, err = f.readRegister(ctx)
		}
	}
	switch {
	case err != nil:
		return err
	case known.founded() && (latest.Founding.ID != known.Founding.ID || latest.Version < known.Version):
		return fmt.Errorf("topic %q lacks what this member has read there: Kafka has lost data, or is another cluster", f.settings.register().Topic)
	case !known.founded():
		if err := latest.check(&f.settings); err != nil {
			return contradiction{err}
		}
	}
	for _, e := range entries[known.Version:] {
		if err = f.finishDropping(ctx); err == nil {
			err = f.apply(ctx, e)
		}
		if err != nil {
			break
		}
	}
	f.keepReading(ctx)
	return cmp.Or(err, f.finishDropping(ctx))
}

func (m *Member) founding() *founding {
	return &founding{ID: rand.Text(), Founders: m.Members(), Homes: m.settings.Homes, Partitions: cmp.Or(m.settings.Partitions, kafka.DefaultPartitions)}
}

func (m *Member) readRegister(ctx context.Context) (entries []entry, latest view, err error) {
	lines, err := m.settings.register().Read(ctx)
	entries = make([]entry, len(lines))
	for i, line := range lines {
		// All members pass over the same lines, so a stranger's record does no harm.
		if json.Unmarshal(line, &entries[i]) != nil {
			entries[i] = entry{}
		}
		latest, _ = latest.after(entries[i])
	}
	return entries, latest, err
}

// add appends to the register, and has it read again.
func (m *Member) add(ctx context.Context, e entry) error {
	defer poke(m.stale)
	line, _ := json.Marshal(e) // It holds only text and numbers.
	return m.settings.register().Add(ctx, line)
}

func (f *follower) apply(ctx context.Context, e entry) (err error) {
	next, fitted := f.known.Load().after(e)
	self, act := f.settings.Self, func(*knowledge) ([]link.Checkpoint, error) { return nil, nil }
	switch {
	case !fitted:
	case e.Join != nil && e.Join.Member == self, e.Move != nil && e.Move.To == self:
		f.stopReading()
	case e.Move != nil && e.Move.From == self:
		f.stopReading()
		act, err = f.release(e.Move.Recipient), f.home.Leave(ctx, e.Move.Recipient)
	case e.Moved != nil && e.Moved.To == self:
		f.stopReading()
		act, err = f.adopt(*e.Moved), f.home.Welcome(ctx, e.Moved.Recipient)
	case e.Moved != nil && e.Moved.From == self:
		f.stopReading()
		act = forget(e.Moved.Recipient)
	}
	if err != nil {
		return err
	}
	return f.change(ctx, func(k *knowledge) ([]link.Checkpoint, error) {
		checkpoints, err := act(k)
		k.view = next
		return checkpoints, err
	})
}

func (f *follower) finishDropping(ctx context.Context) error {
	recipient := f.known.Load().Dropping
	if recipient == "" {
		return nil
	}
	if err := f.home.Drop(ctx, recipient); err != nil {
		return fmt.Errorf("deleting what is left of %q, which has moved: %w", recipient, err)
	}
	return f.change(ctx, func(k *knowledge) ([]link.Checkpoint, error) {
		k.Dropping = ""
		return nil, nil
	})
}
