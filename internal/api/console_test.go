package api

import (
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
)

func TestConsoleLoadsWithoutATokenUnderAStrictPolicy(t *testing.T) {
	stranger := operate(t, openNode(t)).as("nobody")
	page := stranger.get("/", "Sec-Fetch-Site: cross-site")
	equal(t, page.status, http.StatusOK)
	if policy := page.header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") ||
		!strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %q", policy)
	}
	script := stranger.get("/console/app.js")
	equal(t, script.header.Get("Content-Type"), "text/javascript; charset=utf-8")
	equal(t, stranger.get("/console/app.js", "If-None-Match: "+script.header.Get("Etag")).status, http.StatusNotModified)
	stranger.get("/console/..%2Fconsole.go").refused(http.StatusNotFound, hop.NotFound, "")

	equal(t, len(stranger.get("/v1/admin/summary").header.Values("Www-Authenticate")), 2)
	equal(t, stranger.get("/v1/admin/summary", "X-Requested-With: console").header.Values("Www-Authenticate"), []string{`Bearer realm="relay"`})
}
