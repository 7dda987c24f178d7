package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/checkup"
	"github.com/relay/relay/internal/host"
)

// Examine checks that a node of this name could dial the peer. It is safe while that node does.
func (o Options) Examine(ctx context.Context, node string, r *checkup.Report) {
	if o.URL == nil {
		r.Skip(`it dials this node: run "relay doctor" there`)
		return
	}
	transport := o.transport(ctx)
	defer transport.CloseIdleConnections()
	seen := &witness{RoundTripper: transport}
	began := time.Now()
	err := channel.Probe(ctx, node, o.Name, o.Limits, channel.Remote{URL: o.URL, Token: o.Token, Transport: seen})
	refusal, _ := errors.AsType[*hop.Error](err)
	switch code := hop.CodeOf(err); {
	case err == nil:
		r.Pass("%s answers as %q in %s, and admits this node as %q", o.URL, o.Name, time.Since(began).Round(time.Millisecond), node)
	case code == hop.Unauthenticated:
		r.Fail(fmt.Sprintf("the peer must list %q under peers, with this token or client certificate", node), "%v", err)
	case code == hop.Forbidden && strings.HasPrefix(refusal.Detail, "the node at the url"):
		r.Fail("list the peer under its own node name, or correct its url", "%v", err)
	case code == hop.Forbidden:
		r.Fail(fmt.Sprintf("the peer must list these credentials under this node's name, %q", node), "%v", err)
	case code.Retryable():
		r.Fail(`run "relay status" there`, "%v", err)
	case seen.answered:
		r.Fail("check that url leads to the peer's partner listener, or to its hop.listen, and ends before /hop/v1/", "%v", err)
	default:
		r.Fail(checkup.MendDial(err, r.Subject+".url", r.Subject+".tls"), "%v", err)
	}
	if seen.tls != nil && len(seen.tls.VerifiedChains) > 0 {
		r.Validity(host.From(ctx).Now(), seen.tls.VerifiedChains[0]...)
	}
}

// A witness notes how far a request came.
type witness struct {
	http.RoundTripper
	answered bool
	tls      *tls.ConnectionState
}

func (w *witness) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.RoundTripper.RoundTrip(request)
	if err == nil {
		w.answered, w.tls = true, response.TLS
	}
	return response, err
}
