package partner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/relay/relay/internal/testkit/workload"
)

// A Mailbox is one mailbox of a node, and how to read it.
type Mailbox struct {
	Client *Client
	Name   string
	// Max is the most messages in a pull.
	Max int
	// Lease is how long a pull whose answer was lost holds its groups.
	Lease time.Duration
	// IDOf, if set, finds a message's id in its payload, in place of the envelope's.
	IDOf func(payload []byte) string
}

// A Refusal turns down one message of a lease.
type Refusal struct {
	From string `json:"from"`
	ID   string `json:"id"`
}

// Pull waits up to wait for messages, and returns them with their lease. If that runs out
// before the large payloads are fetched, it returns none.
func (b Mailbox) Pull(ctx context.Context, wait time.Duration) (lease string, messages []workload.Message, err error) {
	var answer struct {
		Lease    string `json:"lease"`
		Messages []struct {
			ID    string `json:"id"`
			Group string `json:"group"`
			Body  []byte `json:"body_base64"`
			URL   string `json:"body_url"`
		} `json:"messages"`
	}
	path := b.path(fmt.Sprintf("pull?max=%d&wait=%v&lease=%v", b.Max, wait, b.Lease))
	if err := b.Client.call(ctx, request{method: http.MethodPost, path: path}, &answer); err != nil {
		return "", nil, fmt.Errorf("pull: %w", err)
	}
	for _, m := range answer.Messages {
		if m.URL != "" {
			if err := b.Client.call(ctx, request{method: http.MethodGet, path: m.URL}, &m.Body); leaseEnded(err) {
				return "", nil, nil
			} else if err != nil {
				return "", nil, fmt.Errorf("fetching %s: %w", m.ID, err)
			}
		}
		if b.IDOf != nil {
			m.ID = b.IDOf(m.Body)
		}
		messages = append(messages, workload.Message{ID: m.ID, Group: m.Group, Payload: m.Body})
	}
	return answer.Lease, messages, nil
}

// Ack acknowledges a lease. It reports false if the lease had run out, so that nothing was settled.
func (b Mailbox) Ack(ctx context.Context, lease string, refusals ...Refusal) (settled bool, err error) {
	body, err := json.Marshal(struct {
		Lease  string    `json:"lease"`
		Refuse []Refusal `json:"refuse,omitempty"`
	}{lease, refusals})
	if err != nil {
		return false, err
	}
	err = b.Client.call(ctx, request{
		method: http.MethodPost,
		path:   b.path("ack"),
		header: map[string]string{"Content-Type": "application/json"},
		body:   body,
	}, nil)
	if leaseEnded(err) {
		return false, nil
	}
	return err == nil, err
}

func leaseEnded(err error) bool {
	problem, ok := errors.AsType[*Problem](err)
	return ok && problem.Code == "LeaseUnknown"
}

// Read pulls and acknowledges until ctx ends or the node refuses, records all
// that it sees in history, and returns why it stopped. Several may run at once.
func (b Mailbox) Read(ctx context.Context, history *workload.History) error {
	for {
		offered := history.Pulling()
		lease, messages, err := b.Pull(ctx, attemptTimeout/3)
		if err != nil {
			return err
		}
		if len(messages) == 0 {
			continue
		}
		settle := offered(messages...)
		settled, err := b.Ack(ctx, lease)
		if err != nil {
			return fmt.Errorf("ack: %w", err)
		}
		if settled {
			settle()
		}
	}
}

func (b Mailbox) path(operation string) string {
	return "/v1/mailboxes/" + url.PathEscape(b.Name) + "/" + operation
}
