package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relay/relay/internal/testkit/workload"
)

// readers is how many pull at once, so that the node has work while an answer is being checked.
const readers = 2

type lease struct {
	ID       string `json:"lease"`
	Messages []struct {
		ID       string `json:"id"`
		Original string `json:"original"`
		Group    string `json:"group"`
		Body     []byte `json:"body_base64"`
		BodyURL  string `json:"body_url"`
	} `json:"messages"`
}

type refusal struct {
	From   string `json:"from"`
	ID     string `json:"id"`
	Reason string `json:"reason"`
}

func (n *node) pull(ctx context.Context, wait time.Duration) (l lease, err error) {
	url := fmt.Sprintf("%s/v1/mailboxes/%s/pull?max=1000&wait=%v&lease=10m", n.URL, n.mailbox, wait)
	err = call(ctx, http.MethodPost, url, n.token, nil, &l)
	return l, err
}

func (n *node) acknowledge(ctx context.Context, l lease, refusals ...refusal) error {
	body, err := json.Marshal(struct {
		Lease  string    `json:"lease"`
		Refuse []refusal `json:"refuse,omitempty"`
	}{l.ID, refusals})
	if err != nil {
		return err
	}
	return call(ctx, http.MethodPost, n.URL+"/v1/mailboxes/"+n.mailbox+"/ack", n.token, bytes.NewReader(body), nil)
}

// download calls use with the payload of a message that did not come with its lease.
func (n *node) download(ctx context.Context, bodyURL string, use func(*http.Response) error) error {
	response, err := request(ctx, http.MethodGet, n.URL+bodyURL, n.token, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return use(response)
}

// take enters one lease of messages in a ledger, and acknowledges it.
func (n *node) take(ctx context.Context, l *ledger) error {
	pulled, err := n.pull(ctx, 200*time.Millisecond)
	if err != nil || len(pulled.Messages) == 0 {
		return err
	}
	for _, m := range pulled.Messages {
		if m.BodyURL != "" {
			var body bytes.Buffer
			if err := n.download(ctx, m.BodyURL, func(r *http.Response) error { return readAnswer(r, &body) }); err != nil {
				return err
			}
			m.Body = body.Bytes()
		}
		if err := l.receive(workload.Message{ID: cmp.Or(m.Original, m.ID), Group: m.Group, Payload: m.Body}); err != nil {
			return err
		}
	}
	return n.acknowledge(ctx, pulled)
}

// reading empties the mailbox into a ledger for as long as work takes. It leaves no lease open.
func (n *node) reading(ctx context.Context, l *ledger, work func(context.Context) error) error {
	return alongside(ctx, work, func(ctx context.Context, over *atomic.Bool) error {
		all, ctx := errgroup.WithContext(ctx)
		for range readers {
			all.Go(func() (err error) {
				for err == nil && !over.Load() {
					err = n.take(ctx, l)
				}
				return err
			})
		}
		return all.Wait()
	})
}

// drain reads the mailbox until it has given all that was acknowledged, and checks that it has no more.
func (n *node) drain(ctx context.Context, l *ledger) error {
	if err := n.reading(ctx, l, l.awaitAll); err != nil {
		return err
	}
	if surplus, err := n.pull(ctx, 0); err != nil || len(surplus.Messages) == 0 {
		return err
	}
	return errors.New("doubled: the mailbox has more than was sent")
}
