// Package webhook delivers messages by HTTP POST: the payload as it came, the envelope in headers,
// and signatures as Standard Webhooks defines them.
package webhook

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/post"
)

// Defaults of a link that says nothing.
const (
	DefaultConcurrency = 32
	DefaultTimeout     = 30 * time.Second
)

// Options describe a receiver. None of its headers is Reserved.
type Options struct {
	post.Options
	// Keys each sign every call.
	Keys []Key
}

// A Spooler keeps replies as link.Intake does, each within a share of the disk.
type Spooler interface {
	SpoolFrom(ctx context.Context, share string, r io.Reader, size int64) (p link.Payload, release func(), err error)
}

// A Courier calls one receiver. It is safe for concurrent use.
type Courier struct {
	options Options
	replies Spooler
	client  *post.Client
}

// New returns a courier that dials from the host of ctx.
func New(ctx context.Context, options Options, replies Spooler) *Courier {
	return &Courier{options, replies, post.New(ctx, options.Options)}
}

// Close ends the courier's connections, once no call is under way.
func (c *Courier) Close() { c.client.Close() }

// Reserved reports whether a header is one that the courier sets itself, or that HTTP does.
func Reserved(name string) bool {
	name = http.CanonicalHeaderKey(name)
	return strings.HasPrefix(name, envelope.Prefix) || strings.HasPrefix(name, envelope.EventPrefix) || slices.Contains([]string{
		idHeader, timestampHeader, signatureHeader, envelope.IdempotencyKey, envelope.ContentDigest, envelope.Hops,
		"Content-Type", "Content-Encoding", "Content-Length", "Traceparent", "Tracestate",
		"Connection", "Expect", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	}, name)
}

// Carry makes one call.
func (c *Courier) Carry(ctx context.Context, m *link.Message) link.Result {
	header, err := c.header(ctx, m)
	if err != nil {
		return post.Unreadable(err)
	}
	return c.client.Post(ctx, header, m.Payload, func(answer *post.Answer) link.Result {
		result := answer.Judge()
		if result.Verdict == link.Done && m.ReplyWanted {
			return c.keepReply(ctx, m, answer)
		}
		return result
	})
}

func (c *Courier) header(ctx context.Context, m *link.Message) (http.Header, error) {
	header := c.client.Header()
	envelope.Write(header, &m.Envelope)
	id := idOf(m)
	header.Set(idHeader, id)
	// This also lets the transport repeat a call that met a connection just as the receiver closed it.
	header.Set(envelope.IdempotencyKey, id)
	header.Set(envelope.Attempt, strconv.Itoa(m.Attempt))
	header.Set(envelope.Hops, strconv.Itoa(m.Hops+1))
	return header, sign(ctx, header, c.options.Keys, m.Payload)
}

// keepReply has the message sent again if its reply was lost in a way that a second call can mend.
func (c *Courier) keepReply(ctx context.Context, m *link.Message, answer *post.Answer) link.Result {
	// Each flow has its own share, so that neither a sender nor a receiver can cost another its replies.
	payload, release, err := c.replies.SpoolFrom(ctx, m.From+"/"+m.To, answer, answer.Size)
	switch code := hop.CodeOf(err); {
	case code == hop.TooLarge:
		return link.Result{Verdict: link.Done, Code: code, Reason: "the reply was not kept, because it is larger than max_payload"}
	case code == hop.QuotaExceeded:
		return link.Result{Verdict: link.Done, Code: code, Reason: "the reply was not kept, because it exceeds its share of the node's disk"}
	case code == hop.DiskFull:
		return link.Result{Verdict: link.Down, Reason: "the reply could not be kept, because the disk is full"}
	case answer.TimedOut() && err != nil:
		return link.Result{Verdict: link.Unanswered, Reason: "the reply did not arrive within " + c.options.Timeout.String()}
	case err != nil:
		return link.Result{Verdict: link.Retry, Reason: "the reply broke off, or could not be kept"}
	}
	return link.Result{Verdict: link.Done, Reply: &link.Reply{
		ContentType:     ifCarriable(answer.Header.Get("Content-Type")),
		ContentEncoding: ifCarriable(strings.Join(answer.Header.Values("Content-Encoding"), ", ")),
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
