// Package lab runs whole nodes in simulated time, on disks and a network in memory, with gateways
// between them that see and disturb the hop protocol. A node named edge listens at http://edge.
package lab

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// patience is how much simulated time a test waits for anything.
const patience = 10 * time.Minute

// A Lab is the world of one test.
type Lab struct {
	t       *testing.T
	network *network
	// desk is the machine of the test itself.
	desk *machine
}

// Run runs a test in a lab of its own, and stops all that it started.
func Run(t *testing.T, test func(*testing.T, *Lab)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		power, switchOff := context.WithCancel(context.Background())
		t.Cleanup(switchOff)
		n := &network{listeners: map[string]*listener{}}
		test(t, &Lab{t, n, &machine{network: n, power: power}})
	})
}

// Dial connects to an address of the lab.
func (l *Lab) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return l.desk.dial(ctx, network, address)
}

// Transport reaches the lab's addresses, and no others.
func (l *Lab) Transport() *http.Transport {
	return &http.Transport{DialContext: l.Dial, MaxIdleConnsPerHost: 16}
}

// Serve has a handler answer at http://host.
func (l *Lab) Serve(host string, handler http.Handler) {
	l.t.Helper()
	socket, err := l.desk.listen("tcp", host+":80")
	if err != nil {
		l.t.Fatal(err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: patience, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(socket) }()
	l.t.Cleanup(func() { _ = server.Close() })
}

// Await lets time pass until reached reports true.
func (l *Lab) Await(what string, reached func() bool) {
	l.t.Helper()
	start := time.Now()
	for pause := time.Millisecond; !reached(); pause = min(2*pause, time.Second) {
		if time.Since(start) > patience {
			l.t.Fatalf("waited in vain for %s", what)
		}
		time.Sleep(pause)
	}
}
