package api

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/link"
)

// Access is how every listener of a node treats callers that do not prove who they are.
type Access struct {
	Failures *auth.Failures
	// TrustProxies lets a listener that asks for no credentials answer through a proxy.
	TrustProxies bool
}

// guardOpen stands in for authentication on a listener that asks for no credentials.
func (a Access) guardOpen(caller auth.Caller, r *http.Request) error {
	err := guardWebPages(r)
	if err == nil && !a.TrustProxies {
		err = guardProxied(r)
	}
	if err != nil {
		a.Failures.Note(caller, r, err)
	}
	return err
}

// identify authenticates r. Browsers add Basic credentials and client certificates to any page's
// requests, so those do not count across sites.
func (a Access) identify(caller auth.Caller, names *auth.Directory, r *http.Request) (name string, err error) {
	if !auth.HasBearer(r) {
		err = guardCrossSite(r)
	}
	if err == nil {
		name, err = names.Identify(r)
	}
	if err == nil {
		// A reload removes credentials before it replaces the handler that knows them.
		err = names.Confirm(r, name)
	}
	if err != nil {
		a.Failures.Note(caller, r, err)
	}
	return name, err
}

// actAs has each step of the request check that the credential which proved name still stands.
func (x *exchange) actAs(names *auth.Directory, name string) {
	request := x.request
	x.confirmCaller = func() error { return names.Confirm(request, name) }
	x.request = request.WithContext(link.WithCaller(request.Context(), x.confirmCaller))
}

// endWith ends the request's context when its caller's standing ends, so that no wait outlasts a credential.
func (x *exchange) endWith(standing context.Context) (release func()) {
	ctx, cancel := context.WithCancel(x.request.Context())
	x.request = x.request.WithContext(ctx)
	stop := context.AfterFunc(standing, cancel)
	return func() {
		stop()
		cancel()
	}
}

// guardWebPages keeps them away from a listener that asks for no credentials. A page can reach
// loopback from another site, or make its own name resolve to loopback; Host gives away the second.
func guardWebPages(r *http.Request) error {
	if !isLoopback(r.Host) {
		return hop.Errorf(hop.Forbidden, "without credentials this node answers only as localhost or a loopback address, not as %.200q", r.Host)
	}
	return guardCrossSite(r)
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
