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

// A Mailbox is one mailbox of a node, and how to read it. Payloads must be small enough to come inline.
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

// Pull waits up to wait for messages, and returns them with their lease.
func (b Mailbox) Pull(ctx context.Context, wait time.Duration) (lease string, messages []workload.Message, err error) {
	var answer struct {
		Lease    string `json:"lease"`
		Messages []struct {
			ID    string `json:"id"`
			Group string `json:"group"`
			Body  []byte `json:"body_base64"`
		} `json:"messages"`
	}
	path := b.path(fmt.Sprintf("pull?max=%d&wait=%v&lease=%v", b.Max, wait, b.Lease))
	if err := b.Client.call(ctx, request{method: http.MethodPost, path: path}, &answer); err != nil {
		return "", nil, fmt.Errorf("pull: %w", err)
	}
	for _, m := range answer.Messages {
		if b.IDOf != nil {
			m.ID = b.IDOf(m.Body)
		}
		messages = append(messages, workload.Message{ID: m.ID, Group: m.Group, Payload: m.Body})
	}
	return answer.Lease, messages, nil
}

// Ack acknowledges a lease. It reports false if the lease had run out, so that nothing was settled.
func (b Mailbox) Ack(ctx context.Context, lease string) (settled bool, err error) {
	body, err := json.Marshal(map[string]string{"lease": lease})
	if err != nil {
		return false, err
	}
	err = b.Client.call(ctx, request{
		method: http.MethodPost,
		path:   b.path("ack"),
		header: map[string]string{"Content-Type": "application/json"},
		body:   body,
	}, nil)
	if problem, ok := errors.AsType[*Problem](err); ok && problem.Code == "LeaseUnknown" {
		return false, nil
	}
	return err == nil, err
}

// Read pulls and acknowledges until ctx ends or the node refuses, records all
// that it sees in history, and returns why it stopped. Several may run at once.
func (b Mailbox) Read(ctx context.Context, history *workload.History) error {
	for {
		lease, messages, err := b.Pull(ctx, attemptTimeout/3)
		if err != nil {
			return err
		}
		if len(messages) == 0 {
			continue
		}
		settle := history.Offered(messages...)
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
