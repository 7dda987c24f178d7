// Package post makes the HTTP calls of lease links, and tells a link's faults from a message's.
package post

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"time"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

const (
	// A party can have many receivers behind the fence. So those may send no large heads, and take no other link's place for one.
	maxFencedResponseHeader = 8 << 10
	// An unwanted response is read this far, for this long, so that its connection can be used again.
	maxDiscard     = 64 << 10
	maxDiscardTime = time.Second
	// Shorter than most servers' own, so that a call rarely meets a connection that is being closed.
	idleTimeout       = 30 * time.Second
	fewestConnections = 4
)

// Options describe a receiver. The caller has checked them; zero means zero, not a default.
type Options struct {
	// URL may hold a user and password, which are sent as Basic credentials.
	URL *url.URL
	// Headers are added to every call.
	Headers http.Header
	TLS     *tls.Config
	// Proxy is as in http.Transport.
	Proxy func(*http.Request) (*url.URL, error)
	// Fence, if set, limits the addresses that are dialled. No proxy is used then, since it would dial for us.
	Fence       *Fence
	Concurrency int
	// Timeout bounds a call, and starts afresh with its connection and with each MiB that is sent or received.
	Timeout time.Duration
}

// A Body is the part of link.Payload that a call needs.
type Body interface {
	Size() int64
	Bytes() (data []byte, inMemory bool)
	Open(offset int64) (io.ReadCloser, error)
}

// A Client calls one receiver. It is safe for concurrent use.
type Client struct {
	options   Options
	host      host.Host
	transport *http.Transport
	// bounded is transport, with a limit on the memory for the heads of answers.
	bounded http.RoundTripper
}

// New returns a client that dials from the host of ctx.
//
// It speaks HTTP/1.1 only. A call that times out then takes its connection with it, where HTTP/2
// would send the next call down the same dead one.
func New(ctx context.Context, options Options) *Client {
	transport := &http.Transport{
		Proxy:                  options.Proxy,
		OnProxyConnectResponse: checkTunnel,
		TLSClientConfig:        options.TLS,
		TLSHandshakeTimeout:    options.Timeout,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    options.Concurrency,
		// A dial outlives the call that began it, so without a limit those that wait for a descriptor would pile up.
		MaxConnsPerHost: 2 * max(options.Concurrency, fewestConnections),
		IdleConnTimeout: idleTimeout,
	}
	machine := host.From(ctx).ForCaller(transport.CloseIdleConnections)
	if options.Fence != nil {
		transport.DialContext, transport.Proxy = options.Fence.dialler(machine), nil
		transport.MaxResponseHeaderBytes = maxFencedResponseHeader
		return &Client{options, machine, transport, transport}
	}
	transport.DialContext = machine.Dial
	return &Client{options, machine, transport, machine.BoundAnswerHeads(transport)}
}

// Close ends the client's connections, once no call is under way.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Header returns what every call begins with.
func (c *Client) Header() http.Header {
	header := http.Header{"User-Agent": {"Relay"}}
	maps.Copy(header, c.options.Headers)
	return header
}

// Post makes one call, and returns what read makes of its answer, if there is one. It goes to the
// transport directly, which follows no redirect.
func (c *Client) Post(ctx context.Context, header http.Header, body Body, read func(*Answer) link.Result) link.Result {
	call := startCall(ctx, c.options.Timeout)
	defer call.end()
	request, err := c.request(call, header, body)
	if err != nil {
		return Unreadable(err)
	}
	response, err := c.bounded.RoundTrip(request)
	if err != nil {
		return call.failure(err)
	}
	defer response.Body.Close()
	var unread io.Reader = response.Body
	if response.StatusCode == http.StatusSwitchingProtocols { // whose body no deadline would end
		unread = http.NoBody
	}
	result := read(&Answer{response.StatusCode, response.Header, response.ContentLength, meter{call: call, r: unread}})
	call.timer.Reset(min(c.options.Timeout, maxDiscardTime))
	_, _ = io.CopyN(io.Discard, unread, maxDiscard)
	return result
}

func (c *Client) request(call *call, header http.Header, body Body) (*http.Request, error) {
	target := *c.options.URL
	target.User = nil
	request := &http.Request{
		Method: http.MethodPost, URL: &target, Host: header.Get("Host"), Header: header,
		Close:         c.host.CallersCrowded(),
		ContentLength: body.Size(), GetBody: func() (io.ReadCloser, error) { return call.open(body) },
	}
	if user := c.options.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	var err error
	request.Body, err = request.GetBody()
	return request.WithContext(httptrace.WithClientTrace(call.ctx, call.trace())), err
}

// An Answer is a receiver's response. Reading it reads the body, within the call's deadline.
type Answer struct {
	Status int
	Header http.Header
	// Size is -1 if it is not known.
	Size int64
	meter
}

// TimedOut reports whether the call's deadline has passed.
func (a *Answer) TimedOut() bool { return errors.Is(context.Cause(a.call.ctx), errTimeout) }
