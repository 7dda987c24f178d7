package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestRequestWhoseCredentialWasRemovedAfterItWasLetInChangesNothing(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		ctx := link.WithCaller(t.Context(), func() error { return hop.Errorf(hop.Unauthenticated, "removed") })
		n.sendAll("1", "2")
		lease := n.pull("b", 1)

		_, err := n.Accept(ctx, link.Request{Way: link.FromParty, Messages: []link.Submission{submission("3")}})
		n.refused(err, hop.Unauthenticated)
		_, err = n.Pull(ctx, "b", "b", engine.Pull{Max: 1})
		n.refused(err, hop.Unauthenticated)
		_, err = n.Extend(ctx, "b", "b", lease.ID, time.Minute)
		n.refused(err, hop.Unauthenticated)
		_, err = n.Ack(ctx, "b", "b", lease.ID, nil)
		n.refused(err, hop.Unauthenticated)
		n.refused(n.Answer(ctx, ref("2"), link.Result{Verdict: link.Done}), hop.Unauthenticated)
		_, err = n.Unsubscribe(ctx, engine.SubscriptionChange{}, true)
		n.refused(err, hop.Unauthenticated)

		n.ack("b", lease)
		n.want(ids(n.drain("b")), "2")
	})
}
