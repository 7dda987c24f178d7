package engine

import (
	"context"
	"sync"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/wake"
)

// watches holds the callers who wait for news of a message.
type watches struct {
	mu    sync.Mutex
	byRef map[Ref]*watch
}

type watch struct {
	news wake.Signal
	// expecting counts those of the watchers who wait for a reply.
	watchers, expecting int
}

// change adds or removes watchers, and returns the message's signal.
func (w *watches) change(ref Ref, watchers, expecting int) *wake.Signal {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := w.byRef[ref]
	if found == nil {
		if w.byRef == nil {
			w.byRef = map[Ref]*watch{}
		}
		found = &watch{}
		w.byRef[ref] = found
	}
	found.expecting += expecting
	if found.watchers += watchers; found.watchers == 0 {
		delete(w.byRef, ref)
	}
	return &found.news
}

func (w *watches) expected(ref Ref) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byRef[ref] != nil && w.byRef[ref].expecting > 0
}

func (w *watches) wake(refs []Ref) {
	if len(refs) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, ref := range refs {
		if found := w.byRef[ref]; found != nil {
			found.news.Fire()
		}
	}
}

// Await waits until a message has come as far as until asks, or has failed. When ctx ends or the
// engine drains, it returns the state reached.
func (e *Engine) Await(ctx context.Context, ref Ref, until Wait) (Status, error) {
	return e.await(ctx, ref, func(s Status) bool {
		return until == WaitStored || s.State.Final() || until == WaitForwarded && s.State == hop.Forwarded
	})
}

func (e *Engine) await(ctx context.Context, ref Ref, enough func(Status) bool) (Status, error) {
	news := e.watches.change(ref, 1, 0)
	defer e.watches.change(ref, -1, 0)
	for {
		changed := news.Wait()
		status, err := e.Status(ref)
		if err != nil || enough(status) || ctx.Err() != nil || e.draining.Err() != nil {
			return status, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-e.draining.Done():
		}
	}
}
