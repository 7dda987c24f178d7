package lab

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/internal/channel"
)

// A Gateway is a reverse proxy that buffers and records the hop protocol's requests.
type Gateway struct {
	target    string
	transport http.RoundTripper
	life      context.Context

	mu     sync.Mutex
	calls  []*Call
	meddle Fault
}

// A Call is a request that has reached a gateway.
type Call struct {
	*channel.Body
	Operation channel.Operation
	Header    http.Header
	Raw       []byte

	gateway *Gateway
	answer  *Answer
}

// An Answer is what a node said to a call. Body is empty unless the status is 200.
type Answer struct {
	*channel.Body
	Status int
	Header http.Header
	Raw    []byte
}

// Gateway serves at http://host what the node named target does.
func (l *Lab) Gateway(host, target string) *Gateway {
	g := &Gateway{target: target, transport: l.Transport(), life: l.t.Context(), meddle: (*Call).Forward}
	l.Serve(host, g)
	return g
}

// Meddle has f answer each call from now on. If it returns nil, the caller's connection breaks.
func (g *Gateway) Meddle(f Fault) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.meddle = f
}

// Calls returns those so far, of some operations or of all.
func (g *Gateway) Calls(only ...channel.Operation) []*Call {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.calls), func(c *Call) bool { return len(only) > 0 && !slices.Contains(only, c.Operation) })
}

// ServeHTTP implements http.Handler.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	raw, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	call := &Call{Body: decodeBody(raw), Operation: channel.Operation(path.Base(r.URL.Path)), Header: r.Header.Clone(), Raw: raw, gateway: g}
	g.mu.Lock()
	g.calls = append(g.calls, call)
	meddle := g.meddle
	g.mu.Unlock()
	answer := meddle(call)
	if answer == nil {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), answer.Header)
	w.WriteHeader(answer.Status)
	_, _ = w.Write(answer.Raw)
}

func decodeBody(raw []byte) *channel.Body {
	body, err := channel.Decode(bytes.NewReader(raw), channel.Limits{Request: channel.MaxRequest, Batch: channel.MaxBatch})
	if err != nil {
		return &channel.Body{}
	}
	return body
}

// Forward sends the call to the node, whether or not its caller still waits. It returns nil if no answer comes.
func (c *Call) Forward() *Answer {
	g := c.gateway
	request, err := http.NewRequestWithContext(g.life, http.MethodPost, "http://"+g.target+channel.Path+string(c.Operation), bytes.NewReader(c.Raw))
	if err != nil {
		return nil
	}
	request.Header = c.Header
	response, err := g.transport.RoundTrip(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	raw, err := io.ReadAll(response.Body)
	if err != nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	c.answer = &Answer{decodeBody(raw), response.StatusCode, response.Header, raw}
	return c.answer
}

// Answer returns the node's last answer to the call, or an empty one.
func (c *Call) Answer() *Answer {
	c.gateway.mu.Lock()
	defer c.gateway.mu.Unlock()
	if c.answer == nil {
		return &Answer{Body: &channel.Body{}}
	}
	return c.answer
}

// Hold lets time pass, but not beyond the end of the test.
func (c *Call) Hold(d time.Duration) {
	select {
	case <-time.After(d):
	case <-c.gateway.life.Done():
	}
}
