package post

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

func TestFenceAllowsPublicAddressesAndTheNetworksThatItIsGiven(t *testing.T) {
	fence := Fence{Networks: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}}
	for want, addresses := range map[bool]string{
		true: "203.0.113.7 2001:db8::7 64:ff9b::cb00:7107 10.1.2.3 ::ffff:10.1.2.3",
		false: "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.2.0.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 " +
			":: ::1 ::ffff:127.0.0.1 ::7f00:1 fe80::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 64:ff9b::7f00:1 64:ff9b:1::1 2002:7f00:1:: 2002:7f00:1::%eth0",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if fence.Allows(netip.MustParseAddr(address)) != want {
				t.Errorf("%s: allowed should be %v", address, want)
			}
		}
	}
}

// The dialler only takes notes: nothing is contacted.
func TestFenceChecksTheAddressThatIsDialled(t *testing.T) {
	var answer, dialled []string
	ctx := host.With(t.Context(), host.Host{
		Resolve: func(context.Context, string) (addresses []netip.Addr, _ error) {
			for _, text := range answer {
				addresses = append(addresses, netip.MustParseAddr(text))
			}
			return addresses, nil
		},
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			dialled = append(dialled, address)
			return nil, errors.New("no network")
		},
	})
	client := New(ctx, Options{
		URL: &url.URL{Scheme: "http", Host: "hooks.example"}, Fence: &Fence{}, Timeout: time.Minute,
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: "203.0.113.99:3128"}),
	})
	var result link.Result
	for _, answer = range [][]string{{"203.0.113.7"}, {"10.0.0.1", "203.0.113.8"}, {"127.0.0.1"}} {
		result = client.Post(ctx, client.Header(), link.Bytes(nil), (*Answer).Judge)
	}
	if !slices.Equal(dialled, []string{"203.0.113.7:80", "203.0.113.8:80"}) {
		t.Errorf("dialled %v", dialled)
	}
	if result.Verdict != link.Down || !strings.Contains(result.Reason, "does not allow") || strings.Contains(result.Reason, "127") {
		t.Errorf("%+v", result)
	}
}

func TestFencedReceiverMayAnswerWithOnlyASmallHead(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		w.Header().Set("Filler", strings.Repeat("x", size))
	}))
	defer server.Close()
	loopback := &Fence{Networks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}
	for _, c := range []struct {
		fence *Fence
		size  int
		taken bool
	}{{nil, 60_000, true}, {loopback, 7_000, true}, {loopback, 9_000, false}} {
		address := &url.URL{Scheme: "http", Host: server.Listener.Addr().String(), RawQuery: strconv.Itoa(c.size)}
		client := New(t.Context(), Options{URL: address, Fence: c.fence, Timeout: time.Minute})
		result := client.Post(t.Context(), client.Header(), link.Bytes(nil), (*Answer).Judge)
		client.Close()
		if (result.Verdict == link.Done) != c.taken {
			t.Errorf("%d bytes of headers, fence %v: %+v", c.size, c.fence, result)
		}
	}
}
