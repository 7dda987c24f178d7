package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/relay/relay/internal/testkit/workload"
)

const (
	usual   = "usual"
	oneHeld = "one group held"
)

var heldGroup = scenario{
	name: "held-group", about: "1,000 groups to one webhook, which answers one of them with 500",
	setUp:   among(contender{oneHeld, drainToWebhook(true)}, contender{usual, drainToWebhook(false)}),
	targets: []target{ratio(rate, oneHeld, usual).atLeast(0.9)},
}

// startWebhookNode starts a receiver, and a node that routes to it. An error of receive fails the trial.
func (t *trial) startWebhookNode(ctx context.Context, receive func(http.ResponseWriter, *http.Request) error) (*node, error) {
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := receive(w, r); err != nil {
			t.abort(err)
		}
	}))
	t.cleanup(receiver.Close)
	return t.startNode(ctx, "relay", route(webhookLink(receiver.URL)))
}

func webhookLink(url string) string { return fmt.Sprintf("webhook: {url: %q}", url) }

// drainToWebhook measures the groups that are not held. Only then is the held one let through, to be checked like the rest.
func drainToWebhook(hold bool) measurement {
	return func(ctx context.Context, t *trial) (figures, error) {
		l := newLedger(t.seed, usualGroups)
		var failing atomic.Bool
		var failures atomic.Int64
		failing.Store(hold)
		n, err := t.startWebhookNode(ctx, func(w http.ResponseWriter, r *http.Request) error {
			payload, err := io.ReadAll(io.LimitReader(r.Body, 2*payloadSize))
			if err != nil {
				return err
			}
			m := workload.Message{ID: r.Header.Get("Relay-Id"), Group: r.Header.Get("Relay-Group"), Payload: payload}
			if m.Group == groupName(0) && failing.Load() {
				failures.Add(1)
				w.WriteHeader(http.StatusInternalServerError)
				return nil
			}
			return l.receive(m)
		})
		if err != nil {
			return nil, err
		}
		const link = "webhook/" + recipient
		count := max(scaled(t.settings, 30_000), 2*usualGroups)
		if err := n.dam(ctx, link, l, count); err != nil {
			return nil, err
		}
		if hold {
			count -= int(l.made[0])
		}
		taken, err := t.release(ctx, link, l, count, n)
		if err != nil {
			return nil, err
		}
		if hold {
			if err := awaitCount(ctx, func() (float64, error) { return float64(failures.Load()), nil }, 1, pollInterval); err != nil {
				return nil, fmt.Errorf("calls for the held group: %w", err)
			}
		}
		failing.Store(false)
		return taken, l.awaitAll(ctx)
	}
}
