package api

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"

	"github.com/relay/relay/internal/memory"
)

type connectionKey struct{}

// A connection is what a request knows of its own, and of the listener's others.
type connection struct {
	conn   net.Conn
	shares *memory.Pool
	lobby  *lobby
}

// connection returns nil on a server that does not share its connections.
func (x *exchange) connection() *connection {
	c, _ := x.request.Context().Value(connectionKey{}).(*connection)
	return c
}

// ShareConnections has the parties of a server share the number of connections that it can have. One counts against a
// party while it has a request under way. Without that, one party's long polls or slow uploads could take them all.
// An idle one needs no counting, since it can be closed.
func ShareConnections(server *http.Server, count int) {
	shares, unknown, earlier := memory.NewShares(int64(count)), &lobby{}, server.ConnContext
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if earlier != nil {
			ctx = earlier(ctx, conn)
		}
		return context.WithValue(ctx, connectionKey{}, &connection{conn, shares, unknown})
	}
}

// occupyConnection counts the exchange's connection against a party until the exchange ends, or refuses it.
func (x *exchange) occupyConnection(party string) error {
	c := x.connection()
	if c == nil || x.occupied != nil {
		return nil
	}
	x.occupied = c.shares.Empty(party)
	if !x.resize(x.occupied, 1) {
		x.Header().Set("Connection", "close")
		return memory.ErrFull()
	}
	return nil
}

// Abort closes a connection at once. Closing TLS itself would wait for the client to take a last record.
func Abort(conn net.Conn) { _ = belowTLS(conn).Close() }

func belowTLS(conn net.Conn) net.Conn {
	if secured, ok := conn.(*tls.Conn); ok {
		return secured.NetConn()
	}
	return conn
}
