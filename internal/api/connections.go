package api

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/relay/relay/internal/memory"
)

// A connection counts against a party while it has requests under way. Without that, one party's long
// polls or slow uploads could take all of a listener's. An idle one needs no counting, since it can be closed.
type connection struct {
	all *memory.Pool

	mu       sync.Mutex
	requests int
	claim    *memory.Claim
}

type connectionKey struct{}

// ShareConnections has the parties of a server share the number of connections that it can have.
func ShareConnections(server *http.Server, count int) {
	all, earlier := memory.NewShares(int64(count)), server.ConnContext
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if earlier != nil {
			ctx = earlier(ctx, conn)
		}
		return context.WithValue(ctx, connectionKey{}, &connection{all: all})
	}
}

// occupyConnection counts the exchange's connection against a party until the exchange ends, or refuses it.
func (x *exchange) occupyConnection(party string) error {
	c, _ := x.request.Context().Value(connectionKey{}).(*connection)
	if c == nil || x.occupied != nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.requests == 0 {
		c.claim = c.all.Empty(party)
		if !c.claim.Resize(1) {
			c.claim.Release()
			x.Header().Set("Connection", "close")
			// The server would otherwise keep the connection until it had read the body.
			_ = http.NewResponseController(x.ResponseWriter).SetReadDeadline(time.Now())
			return memory.ErrFull()
		}
	}
	c.requests++
	x.occupied = c
	return nil
}

// vacate ends one request's use of a connection, which may be nil.
func (c *connection) vacate() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests--
	if c.requests == 0 {
		c.claim.Release()
	}
}
