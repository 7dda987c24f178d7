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
	shares *memory.Pool
	// These are nil on a server of the program's own.
	conn  net.Conn
	lobby *lobby
	keep  func(net.Conn)
}

// connection returns nil on a server that does not share its connections.
func (x *exchange) connection() *connection {
	c, _ := x.request.Context().Value(connectionKey{}).(*connection)
	return c
}

// ShareConnections has the parties of a server share the number of connections that it can have. One counts against a
// party while it has a request under way. Without that, one party's long polls or slow uploads could take them all.
// The others need no counting, since they can be closed: keep is called when a request begins to count.
func ShareConnections(server *http.Server, count int, keep func(net.Conn)) {
	shares, unknown, earlier := memory.NewShares(int64(count)), &lobby{}, server.ConnContext
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if earlier != nil {
			ctx = earlier(ctx, conn)
		}
		return context.WithValue(ctx, connectionKey{}, &connection{shares, conn, unknown, keep})
	}
}

// ShareRequests does the same on a server of the program's own, where each request is taken to have a connection.
func ShareRequests(next http.Handler, count int) http.Handler {
	all := &connection{shares: memory.NewShares(int64(count))}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(connectionKey{}) == nil {
			r = r.WithContext(context.WithValue(r.Context(), connectionKey{}, all))
		}
		next.ServeHTTP(w, r)
	})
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
