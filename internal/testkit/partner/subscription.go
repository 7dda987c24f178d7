package partner

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
)

// A Subscription has a recipient's messages copied to a consumer, which is given in JSON.
type Subscription struct {
	Recipient  string            `json:"recipient"`
	Filter     string            `json:"filter"`
	Consumer   json.RawMessage   `json:"consumer"`
	Continuity map[string]string `json:"continuity"`
}

// A Version is the node's word on when a subscription took its present form.
type Version struct {
	Number  uint64 `json:"version"`
	CutOver struct {
		Position uint64 `json:"position"`
	} `json:"cut_over"`
}

// Subscribe creates or changes a subscription.
func (c *Client) Subscribe(ctx context.Context, name string, s Subscription) (v Version, err error) {
	body, err := json.Marshal(s)
	if err == nil {
		err = c.call(ctx, request{method: http.MethodPut, path: "/v1/subscriptions/" + url.PathEscape(name), body: body}, &v)
	}
	return v, err
}
