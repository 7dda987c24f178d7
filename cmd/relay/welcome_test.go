package main

import (
	"net"
	"strings"
	"testing"

	"github.com/relay/relay/relay"
)

func TestANodeWithOnlyPeersIsNotShownAsOpen(t *testing.T) {
	path := writeConfig(t, "peers: {edge: {token: 0123456789abcdef}}")
	var checked strings.Builder
	if code := run(t.Context(), []string{"check", path}, &checked, &checked); code != 0 || strings.Contains(checked.String(), "open node") {
		t.Errorf("check exits with %d, and says: %s", code, &checked)
	}

	config, err := relay.LoadConfig(path)
	succeed(t, err)
	address := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8080}
	if text := welcome(config, relay.Addrs{Partner: address, Admin: address}); strings.Contains(text, "/v1/to/") {
		t.Errorf("serve suggests sending without credentials, which the node refuses:\n%s", text)
	}
}
