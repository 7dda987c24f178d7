package api

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/convert"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// A watchedPayload calls a function whenever it is opened.
type watchedPayload struct {
	link.Payload
	opened func()
}

func (p watchedPayload) Open(offset int64) (io.ReadCloser, error) {
	p.opened()
	return p.Payload.Open(offset)
}

// converting has a route that counts how often its conversion begins to read a stored payload.
func converting(options convert.Options, passes *atomic.Int64) engine.Config {
	options.MaxSize = engine.DefaultMaxPayload
	routes := mailboxes()
	routes[0].Convert = func(ctx context.Context, m *link.Message) error {
		m.Payload = watchedPayload{m.Payload, func() { passes.Add(1) }}
		return convert.New(options)(ctx, m)
	}
	return engine.Config{Routes: routes}
}

// leasePacked sends a large text as gzip, and returns it with the address of its payload in a lease.
func (c client) leasePacked() (text, url string) {
	text = "\uFEFF" + strings.Repeat("0123456789", link.MaxInline/5)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, text)
	must(c.t, err)
	must(c.t, w.Close())
	c.post("/v1/to/erp", packed.String(), "Content-Type: text/plain", "Content-Encoding: gzip").receipt()
	return text, c.pull("erp", "").Messages[0].BodyURL
}

// occupyTurn holds the turn at reading whole payloads, until the function that it returns is called.
func (c client) occupyTurn() (release func()) {
	released := make(chan struct{})
	go func() {
		_ = c.engine.CheckPayload(c.t.Context(), "other", watchedPayload{link.Bytes(nil), func() { <-released }})
	}()
	synctest.Wait()
	return func() { close(released) }
}

func TestRangeOfAConvertedPayloadIsConvertedOnceAndInTurn(t *testing.T) {
	var passes atomic.Int64
	simulate(t, converting(convert.Options{Gunzip: true}, &passes), http1, func(t *testing.T, c client) {
		text, url := c.leasePacked()
		passes.Store(0)
		equal(t, c.get(url, "Range: bytes=2000000-2000009").body, text[2000000:2000010])
		equal(t, passes.Load(), 1)
		equal(t, c.get(url, "Range: bytes=-5").body, text[len(text)-5:])

		defer c.occupyTurn()()
		passes.Store(0)
		c.get(url, "Range: bytes=2000000-2000009").refused(http.StatusTooManyRequests, hop.QuotaExceeded, "")
		equal(t, passes.Load(), 0)
		// These convert only what they send.
		equal(t, c.get(url, "Range: bytes=0-9").body, text[:10])
		equal(t, digestOf(c.get(url).body), digestOf(text))
	})
}

func TestLeasedPayloadFollowsAChangedConversionInTurn(t *testing.T) {
	var passes atomic.Int64
	simulate(t, converting(convert.Options{Gunzip: true}, &passes), http1, func(t *testing.T, c client) {
		text, url := c.leasePacked()
		config := converting(convert.Options{Gunzip: true, UTF8: true}, &passes)
		config.Defaults = engine.DefaultTerms()
		finish, err := c.engine.Reconfigure(t.Context(), "test", "", config, patience)
		must(t, err)
		must(t, finish(t.Context()))
		want := digestOf(strings.TrimPrefix(text, "\uFEFF"))

		release := c.occupyTurn()
		refused := c.get(url)
		release()
		refused.refused(http.StatusTooManyRequests, hop.QuotaExceeded, "")
		equal(t, digestOf(c.get(url).body), want)

		defer c.occupyTurn()()
		equal(t, digestOf(c.get(url).body), want)
	})
}
