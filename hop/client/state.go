package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

const stateFormat = 1

// saved is what the program keeps. The CBOR keys are a disk format: never reuse or renumber one.
type saved struct {
	Format      int               `cbor:"1,keyasint"`
	Store       string            `cbor:"2,keyasint"`
	Checkpoints map[string][]byte `cbor:"3,keyasint"`
	// Owed are the outcomes that follow the position Paid.
	Paid uint64        `cbor:"4,keyasint"`
	Owed []hop.Outcome `cbor:"5,keyasint"`
}

// state is the client's store: the part of a node's journal that the hop protocol needs.
type state struct {
	name  string
	store Store
	// saving holds a token while the program saves.
	saving wake.Lock

	mu      sync.Mutex
	saved   saved
	failure error
	// changed is closed and replaced when saved changes.
	changed chan struct{}
}

func loadState(ctx context.Context, name string, store Store) (*state, error) {
	s := &state{name: name, store: store, saving: wake.NewLock(), changed: make(chan struct{})}
	var raw []byte
	var err error
	if store != nil {
		if raw, err = store.Load(ctx); err != nil {
			return nil, fmt.Errorf("loading the client's state: %w", err)
		}
	}
	if len(raw) == 0 {
		s.saved = saved{Format: stateFormat, Store: rand.Text(), Checkpoints: map[string][]byte{}}
		return s, s.change(ctx, Batch{}, func(*saved) error { return nil })
	}
	if err := cbor.Unmarshal(raw, &s.saved); err != nil {
		return nil, fmt.Errorf("the client's state is damaged: %w", err)
	}
	if s.saved.Format != stateFormat || s.saved.Checkpoints == nil {
		return nil, fmt.Errorf("the client's state has format %d; this release reads format %d", s.saved.Format, stateFormat)
	}
	return s, nil
}

func (s *state) snapshot() saved {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saved
}

func (s *state) watch() (changed <-chan struct{}, owes bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed, len(s.saved.Owed) > 0
}

// broken returns the failure after which nobody knows what the program has saved.
func (s *state) broken() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// change has the program save an edited state with a batch, and only then lets the state be seen.
func (s *state) change(ctx context.Context, pulled Batch, edit func(*saved) error) error {
	if err := s.saving.Acquire(ctx); err != nil {
		return err
	}
	defer s.saving.Unlock()
	if err := s.broken(); err != nil {
		return err
	}
	next := s.snapshot()
	next.Checkpoints = maps.Clone(next.Checkpoints)
	if err := edit(&next); err != nil {
		return err
	}
	if err := s.keep(ctx, next, pulled); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failure = fmt.Errorf("saving the client's state: %w", err)
		return s.failure
	}
	s.publish(next)
	return nil
}

func (s *state) keep(ctx context.Context, next saved, pulled Batch) error {
	if s.store == nil {
		return nil
	}
	mode, err := cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC}.EncMode()
	if err != nil {
		return err
	}
	raw, err := mode.Marshal(next)
	if err != nil {
		return err
	}
	return s.store.Save(ctx, raw, pulled)
}

func (s *state) publish(next saved) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.saved, s.changed = next, make(chan struct{})
}

func (s *state) Node() string                    { return s.name }
func (s *state) StoreID() string                 { return s.snapshot().Store }
func (s *state) Load(key string) ([]byte, error) { return s.snapshot().Checkpoints[key], nil }

func (s *state) Save(ctx context.Context, checkpoints ...link.Checkpoint) error {
	return s.change(ctx, Batch{}, func(next *saved) error { return next.move(checkpoints) })
}

func (s *saved) move(checkpoints []link.Checkpoint) error {
	for _, c := range checkpoints {
		if !bytes.Equal(s.Checkpoints[c.Key], c.Old) {
			return link.ErrStale
		}
		s.Checkpoints[c.Key] = c.New
	}
	return nil
}

// Accept gives the program a batch together with the mark, and the outcomes that it then owes.
// It has no dead letter to hold a group with, so a bad message refuses its batch. A node checks what it
// sends, so the damage is on the way or on this disk, and the next try mends it.
func (s *state) Accept(ctx context.Context, r link.Request) ([]hop.Receipt, error) {
	pulled := Batch{Outcomes: r.Outcomes}
	owed := make([]hop.Outcome, len(r.Messages))
	for i, m := range r.Messages {
		if m.Fault != nil {
			return nil, m.Fault
		}
		if m.Payload.Digest() != m.Digest {
			return nil, hop.Errorf(hop.DigestMismatch, "the payload of message %q has the digest %s, not %s", m.ID, m.Payload.Digest(), m.Digest)
		}
		m.Hops++
		pulled.Messages = append(pulled.Messages, Message{m.Envelope, readable(m.Payload)})
		event := hop.Event{Node: s.name, Event: string(hop.Delivered), At: time.Now()}
		owed[i] = hop.Outcome{From: m.From, ID: m.ID, Digest: m.Digest, State: hop.Delivered, Trail: []hop.Event{event}, Stamp: m.Stamp}
	}
	return nil, s.change(ctx, pulled, func(next *saved) error {
		next.Owed = append(slices.Clip(next.Owed), owed...)
		return next.move(r.Checkpoints)
	})
}

func readable(p link.Payload) Payload {
	if large, ok := p.(largePayload); ok {
		return large.Payload
	}
	data, _ := p.Bytes()
	return bytes.NewReader(data)
}

// owedOutcomes is the state as a queue of outcomes.
type owedOutcomes struct{ state *state }

// outcomeOverhead is more than an outcome of one event takes, beside its texts.
const outcomeOverhead = 170

func (o owedOutcomes) Ready(after uint64) <-chan struct{} {
	changed, _ := o.state.watch()
	s := o.state.snapshot()
	return readyIf(s.Paid+uint64(len(s.Owed)) > max(after, s.Paid), changed)
}

func (o owedOutcomes) Next(after uint64, maxBytes int) (outcomes []hop.Outcome, through uint64, err error) {
	s := o.state.snapshot()
	through = max(after, s.Paid)
	for _, outcome := range s.Owed[through-s.Paid:] {
		event := outcome.Trail[0]
		if maxBytes -= outcomeOverhead + len(outcome.From) + len(outcome.ID) + len(event.Node) + len(event.Reason); maxBytes < 0 && len(outcomes) > 0 {
			break
		}
		outcomes, through = append(outcomes, outcome), through+1
	}
	return outcomes, through, nil
}

func (o owedOutcomes) Confirmed() (uint64, error) { return o.state.snapshot().Paid, nil }

// Confirm saves nothing: outcomes that a crash brings back are harmless to send again.
func (o owedOutcomes) Confirm(ctx context.Context, through uint64) error {
	if err := o.state.saving.Acquire(ctx); err != nil {
		return err
	}
	defer o.state.saving.Unlock()
	s := o.state.snapshot()
	s.Owed, s.Paid = s.Owed[through-s.Paid:], through
	o.state.publish(s)
	return nil
}
