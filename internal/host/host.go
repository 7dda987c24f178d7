// Package host is a node's only way to its disk, network and wall clock. Tests put a simulated machine in the
// context that opens a node; no public option is needed, so none has to be kept for good.
package host

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A Disk is a file system.
type Disk = vfs.FS

// A File is an open file of a Disk.
type File = vfs.File

// An OpenOption is an argument of Disk.Open.
type OpenOption = vfs.OpenOption

// A Host is a machine. A nil field means the real one's.
type Host struct {
	Disk Disk
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Resolve is for those who must know an address before they dial it.
	Resolve func(ctx context.Context, name string) ([]netip.Addr, error)
	Listen  func(network, address string) (net.Listener, error)
	// Now is the wall clock, which can jump. It is for times that are stored; waits use package time.
	Now func() time.Time

	// These are set by Ration.
	descriptors    *descriptors
	unrationedDial dialFunc
	// party is set by ForParty.
	party string
}

type contextKey struct{}

// With returns a context under which nodes run on h.
func With(ctx context.Context, h Host) context.Context {
	return context.WithValue(ctx, contextKey{}, h)
}

// From returns the host of ctx, with every field set.
func From(ctx context.Context) Host {
	h, _ := ctx.Value(contextKey{}).(Host)
	if h.Disk == nil {
		h.Disk = vfs.Default
	}
	if h.Dial == nil {
		h.Dial = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
	}
	if h.Resolve == nil {
		h.Resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		}
	}
	if h.Listen == nil {
		h.Listen = net.Listen
	}
	if h.Now == nil {
		h.Now = time.Now
	}
	return h
}
