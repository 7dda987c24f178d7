package engine

func fired() <-chan struct{} {
	now := make(chan struct{})
	close(now)
	return now
}

// A gate is a lock that may be held across a sync. Simulated time cannot pass while a goroutine
// waits for a sync.Mutex.
type gate chan struct{}

func newGate() gate    { return make(gate, 1) }
func (g gate) lock()   { g <- struct{}{} }
func (g gate) unlock() { <-g }
