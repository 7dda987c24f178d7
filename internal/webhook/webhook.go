// Package webhook delivers messages by HTTP POST: the payload as it came, the envelope in headers,
// and signatures as Standard Webhooks defines them.
package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

// Defaults of a link that says nothing.
const (
	DefaultConcurrency = 32
	DefaultTimeout     = 30 * time.Second
)

const (
	maxResponseHeader = 64 << 10
	// An unwanted response is read this far, for this long, so that its connection can be used again.
	maxDiscard     = 64 << 10
	maxDiscardTime = time.Second
	// Shorter than most servers' own, so that a call rarely meets a connection that is being closed.
	idleTimeout = 30 * time.Second
)

// Options describe a receiver. The caller has checked them; zero means zero, not a default.
type Options struct {
	// URL may hold a user and password, which are sent as Basic credentials.
	URL *url.URL
	// Keys each sign every call.
	Keys []Key
	// Headers are added to every call. None is Reserved.
	Headers http.Header
	TLS     *tls.Config
	// Proxy is as in http.Transport.
	Proxy       func(*http.Request) (*url.URL, error)
	Concurrency int
	// Timeout bounds a call, and starts afresh with each MiB that is sent or received.
	Timeout time.Duration
}

// A Spooler keeps replies. It is part of link.Intake.
type Spooler interface {
	Spool(ctx context.Context, r io.Reader, size int64) (p link.Payload, release func(), err error)
}

// A Courier calls one receiver. It is safe for concurrent use.
type Courier struct {
	options   Options
	replies   Spooler
	transport *http.Transport
}

// New returns a courier that dials from the host of ctx.
//
// It speaks HTTP/1.1 only. A call that times out then takes its connection with it, where HTTP/2
// would send the next call down the same dead one.
func New(ctx context.Context, options Options, replies Spooler) *Courier {
	return &Courier{options, replies, &http.Transport{
		DialContext:            host.From(ctx).Dial,
		Proxy:                  options.Proxy,
		OnProxyConnectResponse: checkTunnel,
		TLSClientConfig:        options.TLS,
		TLSHandshakeTimeout:    options.Timeout,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    options.Concurrency,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxResponseHeader,
	}}
}

// Close ends the courier's connections, once no call is under way.
func (c *Courier) Close() { c.transport.CloseIdleConnections() }

// Reserved reports whether a header is one that the courier sets itself, or that HTTP does.
func Reserved(name string) bool {
	name = http.CanonicalHeaderKey(name)
	return strings.HasPrefix(name, envelope.Prefix) || strings.HasPrefix(name, envelope.EventPrefix) || slices.Contains([]string{
		idHeader, timestampHeader, signatureHeader, envelope.IdempotencyKey, envelope.ContentDigest,
		"Content-Type", "Content-Encoding", "Content-Length", "Traceparent", "Tracestate",
		"Connection", "Expect", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	}, name)
}

// Carry makes one call. It goes to the transport directly, which follows no redirect.
func (c *Courier) Carry(ctx context.Context, m *link.Message) link.Result {
	header, err := c.header(ctx, m)
	if err != nil {
		return unreadable(err)
	}
	call := startCall(ctx, c.options.Timeout)
	defer call.end()
	request, err := c.request(call, header, m.Payload)
	if err != nil {
		return unreadable(err)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return call.failure(err)
	}
	defer response.Body.Close()

	result := judge(response)
	if result.Verdict == link.Done && m.ReplyWanted {
		return c.keepReply(call, response)
	}
	call.timer.Reset(min(c.options.Timeout, maxDiscardTime))
	if response.StatusCode != http.StatusSwitchingProtocols { // whose body no deadline would end
		_, _ = io.CopyN(io.Discard, response.Body, maxDiscard)
	}
	return result
}

func (c *Courier) header(ctx context.Context, m *link.Message) (http.Header, error) {
	header := http.Header{"User-Agent": {"Relay"}}
	for name, values := range c.options.Headers {
		header[name] = values
	}
	envelope.Write(header, &m.Envelope)
	id := ID(m.From, m.ID)
	header.Set(idHeader, id)
	// This also lets the transport repeat a call that met a connection just as the receiver closed it.
	header.Set(envelope.IdempotencyKey, id)
	header.Set(envelope.Attempt, strconv.Itoa(m.Attempt))
	return header, sign(ctx, header, c.options.Keys, m.Payload)
}

func (c *Courier) request(call *call, header http.Header, payload link.Payload) (*http.Request, error) {
	target := *c.options.URL
	target.User = nil
	request := &http.Request{
		Method: http.MethodPost, URL: &target, Host: header.Get("Host"), Header: header,
		ContentLength: payload.Size(), GetBody: func() (io.ReadCloser, error) { return call.open(payload) },
	}
	if user := c.options.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	var err error
	request.Body, err = request.GetBody()
	return request.WithContext(httptrace.WithClientTrace(call.ctx, call.trace())), err
}

// keepReply has the message sent again if its reply was lost in a way that a second call can mend.
func (c *Courier) keepReply(call *call, response *http.Response) link.Result {
	payload, release, err := c.replies.Spool(call.ctx, &meter{call: call, r: response.Body}, response.ContentLength)
	switch code := hop.CodeOf(err); {
	case code == hop.TooLarge:
		return link.Result{Verdict: link.Done, Code: code, Reason: "the reply was not kept, because it is larger than max_payload"}
	case code == hop.DiskFull:
		return link.Result{Verdict: link.Down, Reason: "the reply could not be kept, because the disk is full"}
	case errors.Is(context.Cause(call.ctx), errTimeout) && err != nil:
		return link.Result{Verdict: link.Unanswered, Reason: "the reply did not arrive within " + call.timeout.String()}
	case err != nil:
		return link.Result{Verdict: link.Retry, Reason: "the reply broke off, or could not be kept"}
	}
	return link.Result{Verdict: link.Done, Reply: &link.Reply{
		ContentType:     ifCarriable(response.Header.Get("Content-Type")),
		ContentEncoding: ifCarriable(strings.Join(response.Header.Values("Content-Encoding"), ", ")),
		Payload:         payload,
		Release:         release,
	}}
}

// ifCarriable drops a description that would have the whole reply refused.
func ifCarriable(description string) string {
	if (&hop.Envelope{From: "a", To: "b", ContentEncoding: description}).Validate() != nil {
		return ""
	}
	return description
}
