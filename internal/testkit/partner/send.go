package partner

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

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
	return receipt, receipt.check(to, m)
}

// SendBatch is Send for many messages in one request.
func (c *Client) SendBatch(ctx context.Context, to string, messages []workload.Message) error {
	type line struct {
		To       string `json:"to"`
		ID       string `json:"id"`
		Group    string `json:"group,omitempty"`
		Sequence uint64 `json:"sequence,omitempty"`
		Body     []byte `json:"body_base64,omitempty"`
	}
	lines := make([]line, len(messages))
	for i, m := range messages {
		lines[i] = line{to, m.ID, m.Group, m.Sequence, m.Payload}
	}
	body, err := json.Marshal(lines)
	if err != nil {
		return err
	}
	var answer struct {
		Receipts []Receipt `json:"receipts"`
	}
	if err := c.call(ctx, request{method: http.MethodPost, path: "/v1/batch", body: body}, &answer); err != nil {
		return err
	}
	if len(answer.Receipts) != len(messages) {
		return fmt.Errorf("%d receipts for %d messages", len(answer.Receipts), len(messages))
	}
	for i, m := range messages {
		if err := answer.Receipts[i].check(to, m); err != nil {
			return err
		}
	}
	return nil
}

func (receipt Receipt) check(to string, m workload.Message) error {
	sum := sha256.Sum256(m.Payload)
	if receipt.ID != m.ID || receipt.To != to || receipt.Digest != "sha-256=:"+base64.StdEncoding.EncodeToString(sum[:])+":" {
		return fmt.Errorf("the receipt is for another message: %+v", receipt)
	}
	return nil
}

// To returns Send in the form that workload.Plan.Send takes.
func (c *Client) To(recipient string) func(context.Context, workload.Message) error {
	return func(ctx context.Context, m workload.Message) error {
		_, err := c.Send(ctx, recipient, m)
		return err
	}
}
