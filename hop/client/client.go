// Package client lets a program push messages to a node and pull messages from it, each exactly once
// and in order, without running a node. The node knows the program as a peer that has no url.
//
// The program keeps a small state for the client. What is pulled is saved together with that state,
// which is what makes pulling exact. Pushing rests on ids: after an error or a crash, push the same
// messages again, and the node drops those that it has.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/wake"
)

// A Message is an envelope and its payload.
type Message struct {
	// Envelope needs ID, From and To for pushing. Size and Digest are taken from Payload.
	hop.Envelope
	Payload Payload
}

// A Payload is a message's bytes. *bytes.Reader, *strings.Reader and *io.SectionReader are ones.
// A payload above 1 MiB is never whole in memory.
type Payload interface {
	io.ReaderAt
	Size() int64
}

// A Batch is what one pull has brought.
type Batch struct {
	// Messages count as delivered once they are saved. Their payloads can be read only until Save returns.
	Messages []Message
	// Outcomes say what became of messages that were pushed. One may come more than once.
	Outcomes []hop.Outcome
}

// A Store keeps the client's state, and what it pulls.
type Store interface {
	// Load returns the state that was last saved, or nothing.
	Load(ctx context.Context) (state []byte, err error)
	// Save durably keeps both the state and the batch, which may be empty, or neither: in one database
	// transaction, say. Calls do not overlap. After an error the client must be opened again.
	Save(ctx context.Context, state []byte, pulled Batch) error
}

// Config says which node a client calls, and as whom.
type Config struct {
	// URL is the node's, up to /hop/v1/, and Node is its name.
	URL, Node string
	// Name is the peer that the node knows the program as. One client at a time may use it.
	Name string
	// Token is that peer's. It may be empty if Transport has a client certificate.
	Token string
	// Transport sets TLS and proxies. The default is like http.DefaultTransport.
	Transport http.RoundTripper
	// Store may be nil for a client that never pulls messages. Outcomes are then dropped.
	Store Store
	// Dir holds a large payload while it is pulled. The default is os.TempDir.
	Dir string
	// Log is told when the node, or the program's state, has lost data.
	Log zerolog.Logger
}

// A Client is safe for concurrent use. Its methods try again after a failure of the network or the
// node until their context ends, and then return the last failure too. A refusal wraps a *hop.Error.
type Client struct {
	dialler *channel.Dialler
	state   *state
	outbox  *outbox
	// own is the transport that Open made, if it made one.
	own *http.Transport
	// Each holds a token while its direction is in use.
	pushing, pulling wake.Lock
}

// Open loads the client's state, or makes one. It does not call the node.
func Open(ctx context.Context, config Config) (*Client, error) {
	target, err := url.Parse(config.URL)
	switch {
	case err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Host == "":
		return nil, errors.New("the client's URL must begin with https:// or http:// and a host")
	case config.Node == "" || config.Name == "":
		return nil, errors.New("the client needs the node's name, and the name of the peer that it is")
	}
	c := &Client{outbox: newOutbox(), pushing: wake.NewLock(), pulling: wake.NewLock()}
	if c.state, err = loadState(ctx, config.Name, config.Store); err != nil {
		return nil, err
	}
	if config.Transport == nil {
		c.own = &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: channel.UsualInFlight + 2, IdleConnTimeout: 30 * time.Second}
		config.Transport = c.own
	}
	end := channel.NewEnd(channel.Config{
		Peer: config.Node, Store: c.state, Queue: c.outbox, Outcomes: owedOutcomes{c.state},
		Fragments: &fragmentFiles{dir: cmp.Or(config.Dir, os.TempDir()), store: c.state.StoreID()},
		Limits:    channel.Limits{InFlight: channel.UsualInFlight, InSequence: true}, Log: config.Log,
		SendOnly: config.Store == nil,
	})
	c.dialler = channel.NewDialler(end, channel.Remote{URL: target, Token: config.Token, Transport: config.Transport})
	return c, nil
}

// Close ends the client's idle connections, once no call is under way.
func (c *Client) Close() {
	if c.own != nil {
		c.own.CloseIdleConnections()
	}
}

// Push returns nil once the node has the messages on disk. While the node has no room, it waits.
// After an error any first part of them may have arrived: push the same ones again.
//
// A message that the node will not deliver does not fail the push. Its outcome says so, and the node
// keeps outcomes until they are pulled, and has no room once too many wait: a program that never calls
// Pull should push with Exchange.
func (c *Client) Push(ctx context.Context, messages ...Message) error {
	return c.withOutbox(ctx, messages, func() error { return c.dialler.Flush(ctx) })
}

// Pull waits for so long for messages or outcomes, saves one batch of them, and tells the node that
// its messages are delivered. It returns nil if nothing came.
func (c *Client) Pull(ctx context.Context, wait time.Duration) error {
	if err := c.pulling.Acquire(ctx); err != nil {
		return err
	}
	defer c.pulling.Unlock()
	// Paying first keeps the state small, whatever crashes came between.
	if err := c.payOutcomes(ctx); err != nil {
		return err
	}
	deadline := time.Now().Add(wait)
	if err := c.persist(ctx, func() error { return c.dialler.Pull(ctx, time.Until(deadline)) }); err != nil {
		return err
	}
	return c.payOutcomes(ctx)
}

// Exchange is Push, and a Pull that does not wait. As a rule the two share one request.
func (c *Client) Exchange(ctx context.Context, messages ...Message) error {
	if err := c.pulling.Acquire(ctx); err != nil {
		return err
	}
	defer c.pulling.Unlock()
	pulled := false
	return c.withOutbox(ctx, messages, func() (err error) {
		for !pulled {
			if pulled, err = c.dialler.Exchange(ctx); err != nil {
				return err
			}
		}
		return c.dialler.Flush(ctx)
	})
}

// withOutbox has send push the messages, and forgets them whatever comes of it.
func (c *Client) withOutbox(ctx context.Context, messages []Message, send func() error) error {
	prepared, err := prepare(messages)
	if err != nil {
		return err
	}
	if err := c.pushing.Acquire(ctx); err != nil {
		return err
	}
	defer c.pushing.Unlock()
	c.outbox.messages = prepared
	if err = c.persist(ctx, send); len(c.outbox.messages) > 0 {
		err = errors.Join(err, c.dialler.Blocked())
	}
	if err != nil {
		c.dialler.Abandon()
		c.outbox.abandon()
	}
	return err
}

// payOutcomes returns once the node has all the outcomes that it is owed. A push that is under way takes them along.
func (c *Client) payOutcomes(ctx context.Context) error {
	for {
		changed, owes := c.state.watch()
		if !owes {
			return nil
		}
		select {
		case <-changed:
		case c.pushing <- struct{}{}:
			defer c.pushing.Unlock()
			return c.persist(ctx, func() error { return c.dialler.Flush(ctx) })
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// persist calls attempt until it succeeds, fails for good or ctx ends.
func (c *Client) persist(ctx context.Context, attempt func() error) error {
	var last error
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		if err := c.state.broken(); err != nil {
			return err
		}
		err := attempt()
		switch {
		case err == nil || !isPassing(err):
			return err
		case ctx.Err() == nil:
			last = err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			if last == nil {
				return ctx.Err()
			}
			return fmt.Errorf("%w, after: %w", ctx.Err(), last)
		}
	}
}

func isPassing(err error) bool {
	switch hop.CodeOf(err) {
	case hop.Unauthenticated, hop.Forbidden, hop.NotFound, hop.Conflict, hop.TooLarge, hop.UnknownVersion, hop.Damaged:
		return false
	default:
		return true
	}
}
