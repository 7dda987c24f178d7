package post

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/relay/relay/internal/host"
)

// A Fence keeps a URL that a party chose out of the operator's own networks.
type Fence struct {
	// Networks may be reached although they are not public.
	Networks []netip.Prefix
}

var errFenced = errors.New("the host has only loopback, link-local, private or reserved addresses, which the agreement does not allow")

// Every public IPv6 address is in globalUnicast. One in translated stands for the IPv4 address that ends it.
var (
	globalUnicast = netip.MustParsePrefix("2000::/3")
	translated    = netip.MustParsePrefix("64:ff9b::/96")
)

// reserved is what netip takes for global, but does not lead to the internet or may lead back from it.
var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"), // shared, as inside carriers and clouds
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("2001::/32"), // Teredo and 6to4 carry an IPv4 address
	netip.MustParsePrefix("2002::/16"),
}

// Allows reports whether an address may be dialled.
func (f *Fence) Allows(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	if translated.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	holds := func(network netip.Prefix) bool { return network.Contains(address) }
	public := address.IsGlobalUnicast() && !address.IsPrivate() && (address.Is4() || holds(globalUnicast))
	return public && !slices.ContainsFunc(reserved, holds) || slices.ContainsFunc(f.Networks, holds)
}

// dialler resolves a name itself and dials the very address that it has checked, so that a second
// answer from DNS cannot change it.
func (f *Fence) dialler(h host.Host) func(ctx context.Context, network, target string) (net.Conn, error) {
	return func(ctx context.Context, network, target string) (conn net.Conn, err error) {
		name, port, err := net.SplitHostPort(target)
		if err != nil {
			return nil, err
		}
		literal, err := netip.ParseAddr(name)
		addresses := []netip.Addr{literal}
		if err != nil {
			if addresses, err = h.Resolve(ctx, name); err != nil {
				return nil, err
			}
		}
		err = errFenced
		for _, address := range addresses {
			if f.Allows(address) && ctx.Err() == nil {
				if conn, err = h.Dial(ctx, network, net.JoinHostPort(address.Unmap().String(), port)); err == nil {
					return conn, nil
				}
			}
		}
		return nil, err
	}
}
