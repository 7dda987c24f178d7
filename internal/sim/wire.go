package sim

import (
	"context"
	"net"
	"time"
)

const (
	latency = time.Millisecond
	// hangUpTime is how long a server goes on with a request before it learns that the client has gone.
	hangUpTime = time.Second
	// maxPipelined is more requests than any client has under way on one connection.
	maxPipelined = 16
)

// A wire is one connection. It carries whole requests and replies, so that a fault can strike between them.
type wire struct {
	world *world
	// client is nil for a partner.
	client    *life
	listener  *listener
	near, far net.Conn
	replies   *frames
	// connected ends when the client has hung up.
	connected context.Context
}

// newWire returns the client's end.
func newWire(w *world, client *life, l *listener, far net.Conn) net.Conn {
	end, near := net.Pipe()
	connected, hangUp := context.WithCancel(w.ctx)
	x := &wire{w, client, l, near, far, newFrames(far), connected}
	for _, side := range []*life{client, l.owner} {
		if side != nil {
			context.AfterFunc(side.power, func() { _ = near.Close() })
		}
	}
	context.AfterFunc(w.ctx, func() { _ = near.Close() })
	requests := make(chan frame, maxPipelined)
	go func() {
		defer close(requests)
		defer hangUp()
		for from := newFrames(near); ; {
			request, err := l.protocol.request(from)
			if err != nil {
				return
			}
			requests <- request
		}
	}()
	go func() {
		working := true
		for request := range requests {
			if working = working && x.exchange(request); !working {
				_ = near.Close()
			}
		}
		_ = far.Close()
	}()
	return end
}

// exchange reports whether the connection has survived.
func (x *wire) exchange(request frame) bool {
	ctx, server := x.world.ctx, x.listener.owner
	if !x.client.online(ctx) || !server.online(ctx) {
		return false
	}
	// From here the request has left, and arrives even if its sender dies.
	arrives, late := x.pass(request.at, request)
	if x.client.awaitWaking(ctx); !arrives || !x.world.sleep(latency) || !server.online(ctx) {
		return false
	}
	if late || x.client.replaced() {
		request.bytes = x.listener.protocol.late(request.bytes)
	}
	reply, err := roundTrip(x.connected, x.listener.protocol, x.far, x.replies, request)
	if err != nil || !server.online(ctx) {
		return false
	}
	if arrives, _ = x.pass(reply.at, request); !arrives || !server.online(ctx) || !x.client.online(ctx) {
		return false
	}
	if _, err = x.near.Write(reply.bytes); err == nil && reply.at == beforeReceipt {
		x.world.schedule.reach(afterReceipt, server)
	}
	return err == nil
}

func roundTrip(connected context.Context, speaks protocol, far net.Conn, replies *frames, request frame) (frame, error) {
	defer context.AfterFunc(connected, func() { _ = far.SetDeadline(time.Now().Add(hangUpTime)) })()
	// A server may answer before it has read the whole request.
	go far.Write(request.bytes) //nolint:errcheck // then no reply comes
	return speaks.reply(replies, request)
}

// pass takes a request, or its reply, over a boundary.
func (x *wire) pass(at boundary, request frame) (arrives, late bool) {
	f := x.world.schedule.reach(at, x.client, x.listener.owner)
	if f == nil {
		return true, false
	}
	switch f.kind {
	case lost:
		if f.random.IntN(2) == 0 {
			<-x.connected.Done() // the client gets no reset, and has to time out
		}
		return false, false
	case delayed:
		defer x.world.schedule.lasting()()
		return x.world.sleep(f.duration()), true
	case repeated:
		x.world.schedule.later(f.duration(), func() { x.repeat(request) })
	}
	return true, false
}

// repeat sends a request again, as a proxy might, on a connection of its own.
func (x *wire) repeat(request frame) {
	l := x.listener
	// A node that has lost its disk since would rightly take a sender's repeat for a new message.
	if request.at != beforeIntake {
		l = x.world.network.listener(l.Addr().String())
	}
	if !l.owner.online(x.world.ctx) {
		return
	}
	far, err := l.connect(x.world.ctx)
	if err != nil {
		return
	}
	defer far.Close()
	gone, hangUp := context.WithCancel(x.world.ctx)
	hangUp()
	request.bytes = l.protocol.late(request.bytes)
	_, _ = roundTrip(gone, l.protocol, far, newFrames(far), request)
}
