package partner

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// A Status is a message's receipt with its present state, and its trail.
type Status struct {
	Receipt
	Trail []Step `json:"trail"`
}

// A Step is what one node did with a message.
type Step struct {
	Node   string    `json:"node"`
	Event  string    `json:"event"`
	At     time.Time `json:"at"`
	Reason string    `json:"reason"`
}

// Status returns what has become of a message.
func (c *Client) Status(ctx context.Context, id string) (Status, error) {
	var status Status
	err := c.call(ctx, request{method: http.MethodGet, path: "/v1/messages/" + url.PathEscape(id)}, &status)
	return status, err
}

// AwaitDelivered returns nil once the node says that the message was delivered.
func (c *Client) AwaitDelivered(ctx context.Context, id string) error {
	for {
		status, err := c.Status(ctx, id)
		switch {
		case err != nil:
			return fmt.Errorf("status of %s: %w", id, err)
		case status.State == "delivered":
			return nil
		case status.State == "failed":
			return fmt.Errorf("message %s failed: %+v", id, status.Trail)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("message %s is still %s: %w", id, status.State, context.Cause(ctx))
		case <-time.After(retryPause):
		}
	}
}

// Count returns how many of the party's messages the node lists in a state.
func (c *Client) Count(ctx context.Context, state string) (count int, err error) {
	for after := ""; ; {
		var page struct {
			Messages []struct{} `json:"messages"`
			Next     string     `json:"next"`
		}
		query := url.Values{"state": {state}, "limit": {"1000"}, "after": {after}}
		if err := c.call(ctx, request{method: http.MethodGet, path: "/v1/messages?" + query.Encode()}, &page); err != nil {
			return 0, fmt.Errorf("list: %w", err)
		}
		count += len(page.Messages)
		if after = page.Next; after == "" {
			return count, nil
		}
	}
}
