package partner

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/relay/relay/internal/testkit/workload"
)

// A Receipt is the node's word that it has a message.
type Receipt struct {
	ID        string `json:"id"`
	To        string `json:"to"`
	State     string `json:"state"`
	Duplicate bool   `json:"duplicate"`
	Digest    string `json:"digest"`
}

// Send posts m to a recipient until there is a receipt, and checks that it is m's.
func (c *Client) Send(ctx context.Context, to string, m workload.Message) (Receipt, error) {
	var receipt Receipt
	header := map[string]string{"Idempotency-Key": m.ID, "Relay-Group": m.Group, "Content-Type": "application/octet-stream"}
	if m.Sequence != 0 {
		header["Relay-Sequence"] = strconv.FormatUint(m.Sequence, 10)
	}
	err := c.call(ctx, request{method: http.MethodPost, path: "/v1/to/" + url.PathEscape(to), header: header, body: m.Payload}, &receipt)
	if err != nil {
		return receipt, err
	}
	sum := sha256.Sum256(m.Payload)
	if receipt.ID != m.ID || receipt.To != to || receipt.Digest != "sha-256=:"+base64.StdEncoding.EncodeToString(sum[:])+":" {
		return receipt, fmt.Errorf("the receipt is for another message: %+v", receipt)
	}
	return receipt, nil
}

// To returns Send in the form that workload.Plan.Send takes.
func (c *Client) To(recipient string) func(context.Context, workload.Message) error {
	return func(ctx context.Context, m workload.Message) error {
		_, err := c.Send(ctx, recipient, m)
		return err
	}
}

// Status returns the receipt of a message, with its present state.
func (c *Client) Status(ctx context.Context, id string) (Receipt, error) {
	var receipt Receipt
	err := c.call(ctx, request{method: http.MethodGet, path: "/v1/messages/" + url.PathEscape(id)}, &receipt)
	return receipt, err
}

// AwaitDelivered returns nil once the node says that the message was delivered.
func (c *Client) AwaitDelivered(ctx context.Context, id string) error {
	for {
		receipt, err := c.Status(ctx, id)
		switch {
		case err != nil:
			return fmt.Errorf("status of %s: %w", id, err)
		case receipt.State == "delivered":
			return nil
		case receipt.State == "failed":
			return fmt.Errorf("message %s failed", id)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("message %s is still %s: %w", id, receipt.State, context.Cause(ctx))
		case <-time.After(retryPause):
		}
	}
}
