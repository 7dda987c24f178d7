//go:build real

package console_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/chromedp/chromedp"
)

// slowConsole serves a node's console, whose overview cannot finish loading until release is called.
func slowConsole(t *testing.T) (address string, release func()) {
	_, addrs := startNode(t, "node: slow")
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: addrs.Admin.String()})
	}}
	released := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/admin/links" {
			select {
			case <-released:
			case <-t.Context().Done():
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, func() { close(released) }
}

func TestAPageThatHasLoadedTakesTheFocusUnlessTheOperatorMovedIt(t *testing.T) {
	b := openBrowser(t)
	for _, c := range []struct{ movedTo, want string }{{"", "Overview"}, {"Gaps", "Gaps"}} {
		address, release := slowConsole(t)
		b.do(chromedp.Navigate(address))
		b.reads("nav", "Gaps")
		if c.movedTo != "" {
			b.focus("nav", c.movedTo)
		}
		release()
		b.reads("main", "Backlog")
		if got := evaluate[string](b, `document.activeElement.innerText`); got != c.want {
			t.Errorf("the focus is on %q, want %q", got, c.want)
		}
	}
}
