package as4

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/post"
)

// A caller makes requests of one partner.
type caller struct {
	packer
	client *post.Client
}

// dial returns a caller on the host of ctx, whose client must be closed.
func (p packer) dial(ctx context.Context) caller { return caller{p, post.New(ctx, p.partner.Endpoint)} }

// A wire is a message as it travels.
type wire struct {
	contentType string
	size        int64
	// data is all of a message that has no attachments.
	data []byte
	open func() io.ReadCloser
}

func packedWire(p *ebms.Packed) wire {
	if p.Size == int64(len(p.Envelope)) {
		return bareWire(p.ContentType, p.Envelope)
	}
	return wire{contentType: p.ContentType, size: p.Size, open: p.Open}
}

func bareWire(contentType string, data []byte) wire {
	return wire{contentType, int64(len(data)), data, func() io.ReadCloser { return io.NopCloser(bytes.NewReader(data)) }}
}

func (w wire) Size() int64                       { return w.size }
func (w wire) Bytes() ([]byte, bool)             { return w.data, w.data != nil }
func (w wire) Open(int64) (io.ReadCloser, error) { return w.open(), nil }

// usualAnswer is the memory that an answer may take without asking, so that no receipt is lost for lack of room.
const usualAnswer = 256 << 10

// call posts a message, and has read judge an ebMS message in the answer, whatever the status. Without
// one, a status of success is Sent.
func (c caller) call(ctx context.Context, w wire, read func(*ebms.Received, link.Result) link.Result) link.Result {
	header := c.client.Header()
	header.Set("Content-Type", w.contentType)
	header.Set("Mime-Version", "1.0")
	return c.client.Post(ctx, header, w, func(answer *post.Answer) link.Result {
		byStatus := answer.Judge()
		if byStatus.Verdict == link.Done {
			byStatus = link.Result{Verdict: link.Sent}
		}
		if answer.Size == 0 || answer.Status == http.StatusNoContent {
			return byStatus
		}
		room := c.answers.Empty(c.partner.Name)
		defer room.Release()
		storage := c.storage
		storage.Hold = func(bytes int64) bool { return bytes <= usualAnswer || room.Resize(bytes) }
		received, err := ebms.Read(ctx, answer.Header.Get("Content-Type"), answer, storage)
		if err == nil {
			defer received.Close()
			return read(received, byStatus)
		}
		fault, isFault := errors.AsType[*ebms.Fault](err)
		switch {
		case answer.TimedOut():
			return link.Result{Verdict: link.Unanswered, Reason: "the answer did not end within " + c.partner.Endpoint.Timeout.String()}
		case isFault && isPermanent(fault) && byStatus.Verdict != link.Down && byStatus.Verdict != link.Denied:
			return link.Result{Verdict: link.Refuse, Reason: "the partner answered with " + ebms.AsError(err).Description}
		case isFault && byStatus.Verdict == link.Sent:
			return link.Result{Verdict: link.Retry, Reason: "the partner answered with " + ebms.AsError(err).Description}
		}
		byStatus.Reason = cmp.Or(byStatus.Reason, "the answer is no ebMS message: "+ebms.AsError(err).Description)
		return byStatus
	})
}

// isPermanent reports whether a fault blames the message: SOAP's own words for that, and those of WS-Security.
func isPermanent(fault *ebms.Fault) bool {
	switch fault.Code {
	case "Sender", "Client", "MustUnderstand", "VersionMismatch", "InvalidSecurity", "InvalidSecurityToken", "FailedAuthentication",
		"FailedCheck", "SecurityTokenUnavailable", "UnsupportedSecurityToken", "UnsupportedAlgorithm":
		return true
	}
	return false
}

// push sends a user message. It returns Sent if the answer says nothing of it.
func (c caller) push(ctx context.Context, id string, packed *ebms.Packed) link.Result {
	return c.call(ctx, packedWire(packed), func(r *ebms.Received, byStatus link.Result) link.Result {
		// An error needs no signature here: it loses nothing, and a partner that does not know the key cannot sign it.
		if result, found := judgeErrors(&r.Message, byStatus); found {
			return result
		}
		for i, signal := range r.Signals {
			if signal.Receipt != nil {
				return c.judgeReceipt(ctx, r, &r.Signals[i], id, packed.References)
			}
		}
		return byStatus
	})
}

// judgeErrors turns the first failure in a message into a verdict. byStatus is what HTTP said, if anything.
func judgeErrors(m *ebms.Message, byStatus link.Result) (result link.Result, found bool) {
	for _, signal := range m.Signals {
		for _, reported := range signal.Errors {
			if !reported.Warning && reported.Code != ebms.EmptyChannel {
				return judgeError(reported, byStatus), true
			}
		}
	}
	return result, false
}

// duplicateDetected is what phase4 answers a repeat with, in place of a receipt.
const duplicateDetected ebms.Code = "EBMS:4001"

func judgeError(reported *ebms.Error, byStatus link.Result) link.Result {
	result := link.Result{Verdict: link.Refuse, Reason: "the partner answered " + describe(reported), RetryAfter: byStatus.RetryAfter}
	switch {
	case reported.Code == duplicateDetected:
		result.Code, result.Reason = hop.MissingReceipt, "the partner has seen the id but gives no receipt, so ask whether it has the message: "+describe(reported)
	case !reported.Code.Temporary():
	case byStatus.Verdict == link.Down || byStatus.Verdict == link.Denied || byStatus.Verdict == link.Unanswered:
		result.Verdict = byStatus.Verdict
	default:
		result.Verdict = link.Retry
	}
	return result
}

func (c caller) judgeReceipt(ctx context.Context, r *ebms.Received, signal *ebms.Signal, id string, sent []wssec.Reference) link.Result {
	err := r.Verify(ctx, c.policy(c.partner, c.now()))
	if err == nil {
		err = signal.CheckReceipt(id, sent)
	}
	if err == nil {
		return c.partner.receipted(r)
	}
	// An answer that broke off proves nothing either way.
	refusal := ebms.AsError(err)
	if refusal.Code.Temporary() || refusal.Code == ebms.MimeInconsistency {
		return link.Result{Verdict: link.Retry, Reason: "the answer could not be read: " + describe(refusal)}
	}
	return invalidReceipt(refusal)
}

func invalidReceipt(why *ebms.Error) link.Result {
	reason := describe(ebms.Errorf(ebms.InvalidReceipt, "%s; the partner may have the message", why.Description))
	return link.Result{Verdict: link.Refuse, Reason: reason}
}

// receipted is the result of a receipt that has passed every check.
func (p *Partner) receipted(r *ebms.Received) link.Result {
	result := link.Result{Verdict: link.Done}
	if r.Signer != nil {
		result.Evidence = &link.Evidence{Party: p.Name, ContentType: "application/soap+xml", Data: r.Envelope, Keep: p.KeepReceipts}
	}
	return result
}

// awaited is the result of an attempt whose receipt comes in a request of its own.
func (p *Partner) awaited() link.Result {
	reason := describe(ebms.Errorf(ebms.MissingReceipt, "none came within %s", p.ResendAfter))
	return link.Result{Verdict: link.Sent, Code: hop.MissingReceipt, Reason: reason, RetryAfter: p.ResendAfter}
}
