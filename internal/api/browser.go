package api

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/auth"
)

// guardOpen keeps web pages away from a listener that asks for no credentials. A page can reach
// loopback from another site, or make its own name resolve to loopback; Host gives away the second.
func guardOpen(r *http.Request) error {
	if !isLoopback(r.Host) {
		return hop.Errorf(hop.Forbidden, "without credentials this node answers only as localhost or a loopback address, not as %.200q", r.Host)
	}
	return guardCrossSite(r)
}

// identify authenticates r. Browsers add Basic credentials and client certificates to any page's
// requests, so those do not count across sites.
func identify(names *auth.Directory, r *http.Request) (string, error) {
	if !auth.HasBearer(r) {
		if err := guardCrossSite(r); err != nil {
			return "", err
		}
	}
	return names.Identify(r)
}

// guardCrossSite differs from http.CrossOriginProtection in refusing GET too.
func guardCrossSite(r *http.Request) error {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return nil
	case "":
		origin := r.Header.Get("Origin")
		if origin == "" {
			return nil
		}
		if u, err := url.Parse(origin); err == nil && u.Host != "" && strings.EqualFold(u.Host, r.Host) {
			return nil
		}
	}
	return hop.Errorf(hop.Forbidden, "the request comes from a web page of another origin")
}

func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	if address, err := netip.ParseAddr(name); err == nil {
		return address.IsLoopback()
	}
	// Only HTTP/1.0 may name no host, and no browser speaks it.
	return host == "" || strings.EqualFold(name, "localhost")
}
