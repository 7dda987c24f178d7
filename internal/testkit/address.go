package testkit

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"
)

// These ports lie below the range that the kernel gives to outgoing
// connections, which could otherwise take the port of a server that is down.
const (
	lowestPort = 20000
	portCount  = 12000
)

// claims keeps the sockets of ReserveAddress from the garbage collector.
var claims struct {
	sync.Mutex
	sockets []net.PacketConn
}

// ReserveAddress returns a free TCP address on loopback, for a server that may
// stop and come back on it. Until this process ends no other call returns it,
// here or in another test binary: the UDP port of the same number is the claim.
func ReserveAddress() (string, error) {
	for range 1000 {
		address := net.JoinHostPort("127.0.0.1", strconv.Itoa(lowestPort+rand.IntN(portCount)))
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			claim.Close()
			continue
		}
		claims.Lock()
		claims.sockets = append(claims.sockets, claim)
		claims.Unlock()
		return address, listener.Close()
	}
	return "", errors.New("no free port on loopback")
}

// Address is ReserveAddress for a test.
func Address(t testing.TB) string {
	t.Helper()
	address, err := ReserveAddress()
	if err != nil {
		t.Fatal(err)
	}
	return address
}
