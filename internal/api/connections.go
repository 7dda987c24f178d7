package api

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/relay/relay/internal/memory"
)

type connectionsKey struct{}

// ShareConnections has the parties of a server share the number of connections that it can have. One counts against a
// party while it has a request under way. Without that, one party's long polls or slow uploads could take them all.
// An idle one needs no counting, since it can be closed.
func ShareConnections(server *http.Server, count int) {
	all, earlier := memory.NewShares(int64(count)), server.ConnContext
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if earlier != nil {
			ctx = earlier(ctx, conn)
		}
		return context.WithValue(ctx, connectionsKey{}, all)
	}
}

// occupyConnection counts the exchange's connection against a party until the exchange ends, or refuses it.
func (x *exchange) occupyConnection(party string) error {
	all, _ := x.request.Context().Value(connectionsKey{}).(*memory.Pool)
	if all == nil || x.occupied != nil {
		return nil
	}
	x.occupied = all.Empty(party)
	if !x.occupied.Resize(1) {
		x.Header().Set("Connection", "close")
		// The server would otherwise keep the connection until it had read the body.
		_ = http.NewResponseController(x.ResponseWriter).SetReadDeadline(time.Now())
		return memory.ErrFull()
	}
	return nil
}
