package post

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

// maxRetryAfter keeps one wrong header from silencing a link for good.
const maxRetryAfter = 24 * time.Hour

// Judge goes by the status alone.
func (a *Answer) Judge() link.Result {
	status := a.Status
	if status/100 == 2 {
		return link.Result{Verdict: link.Done}
	}
	result := link.Result{Reason: "the receiver answered " + statusLine(status), RetryAfter: retryAfter(a.Header)}
	switch status {
	case http.StatusProxyAuthRequired:
		result.Verdict = link.Down
	case http.StatusUnauthorized, http.StatusTooManyRequests:
		result.Verdict = link.Denied
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		result.Verdict = link.Unanswered
	case http.StatusGone:
		result.Verdict = link.Gone
	default:
		result.Verdict = link.Retry
	}
	if status/100 == 3 {
		result.Reason += ", and redirects are not followed"
	}
	return result
}

// statusLine uses none of the receiver's own words, which could echo a secret or the payload.
func statusLine(status int) string {
	return strings.TrimSpace(strconv.Itoa(status) + " " + http.StatusText(status))
}

// retryAfter measures a date by the receiver's own clock, where the response shows it.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(until.Sub(now), 0), maxRetryAfter)
}

// Unreadable judges a failure to read a stored payload.
func Unreadable(err error) link.Result {
	if hop.CodeOf(err) == hop.Damaged {
		return link.Result{Verdict: link.Refuse, Code: hop.Damaged, Reason: "the stored payload no longer matches its digest"}
	}
	return link.Result{Verdict: link.Retry, Reason: "the stored payload could not be read" + because(err)}
}

// failure judges a call that got no response. Once the receiver may have seen the message, the
// message may be what broke it, so the link is not surely down.
func (c *call) failure(err error) link.Result {
	timedOut := errors.Is(context.Cause(c.ctx), errTimeout)
	switch unread := c.unread.Load(); {
	case c.ctx.Err() != nil && !timedOut:
		return link.Result{Verdict: link.Down, Reason: "the call was cut off by this node"}
	case timedOut && !c.connected.Load():
		return link.Result{Verdict: link.Down, Reason: "no connection within " + c.timeout.String()}
	case timedOut:
		return link.Result{Verdict: link.Unanswered, Reason: "no answer within " + c.timeout.String()}
	case unread != nil && !errors.Is(*unread, os.ErrClosed):
		return Unreadable(*unread)
	case !c.connected.Load() || isAlert(err):
		return link.Result{Verdict: link.Down, Reason: "no connection" + because(err)}
	}
	return link.Result{Verdict: link.Unanswered, Reason: "the connection ended without a valid answer" + because(err)}
}

// isAlert reports whether the receiver refused the TLS handshake, which in TLS 1.3 shows only after it.
func isAlert(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "remote error"
}

// because gives the causes that are safe to show to a sender. Other errors quote the URL, the
// receiver's bytes or addresses inside the operator's network.
func because(err error) string {
	if errors.Is(err, errFenced) {
		return ": " + errFenced.Error()
	}
	if errors.Is(err, host.ErrNoDescriptor) {
		return ": " + host.ErrNoDescriptor.Error()
	}
	if refused, ok := errors.AsType[tunnelRefusal](err); ok {
		return ": " + refused.Error()
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Sprintf(": %.300s", untrusted.Err)
	}
	if errors.As(err, new(tls.RecordHeaderError)) {
		return ": the receiver does not speak TLS"
	}
	if unknown, ok := errors.AsType[*net.DNSError](err); ok {
		if unknown.IsNotFound {
			return ": no such host"
		}
		return ": the host's name could not be resolved"
	}
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		return ": " + failed.Err.Error()
	}
	failed, ok := errors.AsType[*net.OpError](err)
	switch {
	case !ok:
		return ""
	case failed.Op == "proxyconnect":
		return " to the proxy" + because(failed.Err)
	case errors.As(failed.Err, new(*net.OpError)):
		return because(failed.Err)
	}
	return ": " + failed.Err.Error()
}

// A tunnelRefusal is the status with which a proxy answered CONNECT.
type tunnelRefusal int

func (r tunnelRefusal) Error() string { return "the proxy answered " + statusLine(int(r)) }

func checkTunnel(_ context.Context, _ *url.URL, _ *http.Request, response *http.Response) error {
	if response.StatusCode != http.StatusOK {
		return tunnelRefusal(response.StatusCode)
	}
	return nil
}
