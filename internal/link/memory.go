package link

import "context"

// A Claim is a part of the node's memory budget.
type Claim interface {
	Size() int64
	// Resize can always make it smaller.
	Resize(size int64) bool
	// Release may be called again.
	Release()
}

// PeerMemory counts the bodies that cross to and from one peer. A Stream counts the messages that go out.
type PeerMemory interface {
	// Incoming waits for room for a batch, until ctx ends.
	Incoming(ctx context.Context, size int64) (Claim, error)
	// Early is for a batch that has to wait for another, whose room it must not take. It returns nil if there is no other.
	Early(size int64) Claim
	// Outgoing returns room for outcomes or fragments: as much as there is up to most, or nil if that is less than least.
	Outgoing(least, most int64) Claim
}
