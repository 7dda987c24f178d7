package api

import (
	"net"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/internal/memory"
)

// A lobby holds a listener's requests whose senders are not yet known. They share one party's room, so
// those who stall there must make way for those who do not.
type lobby struct {
	mu sync.Mutex
	// visitors has the oldest first.
	visitors []*visitor
}

type visitor struct {
	lobby *lobby
	conn  net.Conn
	since time.Time
	// left is closed once it has given its room back.
	left chan struct{}
}

// lobbyPatience is how long a request may stay whoever else comes, so that a burst does not cut itself off.
const lobbyPatience = time.Second

// enterLobby does nothing on a server of the program's own, whose connections are not the node's to close.
func (x *exchange) enterLobby() (leave func()) {
	c := x.connection()
	if c == nil || c.lobby == nil {
		return func() {}
	}
	l := c.lobby
	v := &visitor{lobby: l, conn: c.conn, left: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	v.since = time.Now()
	l.visitors = append(l.visitors, v)
	x.visitor = v
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.visitors = slices.DeleteFunc(l.visitors, func(other *visitor) bool { return other == v })
		x.visitor = nil
		close(v.left)
	})
}

// resize is Claim.Resize. A request in the lobby takes the room of those that have stalled there.
func (x *exchange) resize(claim *memory.Claim, size int64) bool {
	for !claim.Resize(size) {
		if x.visitor == nil || !x.visitor.oustOldest() {
			return false
		}
	}
	return true
}

// oustOldest closes the connection of a request that came well before v, and reports whether there was one.
func (v *visitor) oustOldest() bool {
	oldest := v.lobby.takeOldest(v.since.Add(-lobbyPatience))
	if oldest == nil {
		return false
	}
	Abort(oldest.conn)
	<-oldest.left
	return true
}

func (l *lobby) takeOldest(before time.Time) *visitor {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.visitors) == 0 || !l.visitors[0].since.Before(before) {
		return nil
	}
	oldest := l.visitors[0]
	l.visitors = slices.Delete(l.visitors, 0, 1)
	return oldest
}
