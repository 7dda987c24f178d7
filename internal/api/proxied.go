package api

import (
	"net/http"
	"strings"

	"github.com/relay/relay/hop"
)

// proxyHeaders are how the names of the headers begin that proxies add, in canonical form.
var proxyHeaders = []string{
	"Forwarded", "Via", "X-Forwarded-", "X-Original-", "X-Real-Ip", "X-Client-Ip", "True-Client-Ip",
	"Cdn-Loop", "Cf-Connecting-Ip", "X-Envoy-", "X-Amzn-Trace-Id", "X-Arr-", "X-Varnish",
}

// guardProxied refuses what shows that it came through a proxy, which makes the whole world look like loopback.
func guardProxied(r *http.Request) error {
	sign := signOfProxy(r)
	if sign == "" {
		return nil
	}
	return hop.Errorf(hop.Forbidden, "the request came through a proxy (it has %.80s), and this listener asks for no credentials: "+
		"give the node parties and admin.token, or set open: true", sign)
}

func signOfProxy(r *http.Request) string {
	for name := range r.Header {
		for _, start := range proxyHeaders {
			if strings.HasPrefix(name, start) {
				return "the header " + name
			}
		}
	}
	// nginx's plain proxy_pass adds no header and rewrites Host, but speaks a version that today's clients do not.
	if !r.ProtoAtLeast(1, 1) {
		return "the version HTTP/1.0"
	}
	return ""
}
