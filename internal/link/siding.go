package link

import (
	"context"

	"github.com/relay/relay/hop"
)

// A Siding is where a stream's large messages wait while their payloads go ahead in fragments, so
// that they hold up no group but their own. Limit.Large sends them there.
//
// A message on the siding has no number. Once the far end holds its payload it
// rejoins the queue, and Next gives it like any other. After a restart it may step aside again.
type Siding interface {
	// Uploads returns the messages whose payloads are to be sent now. At most so many, of so many bytes
	// together, are under way at once; one counts from its first mention here until it is confirmed.
	// One that the far end has no room for gives up its place; see Room.KeepWithin.
	// A payload that is larger by itself is given all the same, for the link to turn it back.
	Uploads(most int, bytes int64) ([]Message, error)
	// Holds reports whether a message with some payload is on the siding, or has just rejoined the queue.
	// One that waits for room does not count, since its fragments would take that room from others.
	Holds(digest hop.Digest) bool
	// Rejoin ends an upload, because the payload is sent or because Next is to find what is wrong with it.
	Rejoin(ctx context.Context, m *Message) error
	// Unfinish says that the far end may have refused a fragment of some payload. If its message has
	// rejoined the queue already, it may step aside again.
	Unfinish(digest hop.Digest)
}

// IdleFragments drops the uploads that a peer has given up without saying so: those that it does not go on with
// although it is there. Its uploads are the keys of Fragments that owns accepts. Whoever stores them calls heard
// whenever the peer shows itself, from one goroutine at a time, and never between Whole and accepting that payload.
type IdleFragments func(owns func(key string) bool) (heard func(context.Context))
