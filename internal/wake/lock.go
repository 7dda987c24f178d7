package wake

import "context"

// A Lock may be held across a sync or a request. Unlike with a sync.Mutex, the wait for it can be
// given up or be a case of a select, and simulated time passes meanwhile. Sending to it takes it.
type Lock chan struct{}

// NewLock returns a lock that is free.
func NewLock() Lock { return make(Lock, 1) }

// NewSlots returns a lock that so many can hold at once.
func NewSlots(holders int) Lock { return make(Lock, holders) }

// Lock waits for as long as it takes.
func (l Lock) Lock() { l <- struct{}{} }

// Acquire takes the lock, unless ctx ends first.
func (l Lock) Acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Unlock frees the lock.
func (l Lock) Unlock() { <-l }
