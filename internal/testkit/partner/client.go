// Package partner is a careful HTTP client of a node: it repeats a request until
// it has an answer. It is written from the API's manual and shares no code with the node.
package partner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	attemptTimeout = 30 * time.Second
	retryPause     = 25 * time.Millisecond
	maxAnswerBytes = 256 << 20
)

// A Client speaks for one party. It is safe for concurrent use, and gives up only when a context ends.
type Client struct {
	// HTTP may be replaced before the first request, to reach another network.
	HTTP *http.Client

	url, token string
	retries    atomic.Int64
}

// New returns a client of the node at url. For an open node the token is empty.
func New(url, token string) *Client {
	return &Client{
		HTTP:  &http.Client{Timeout: attemptTimeout, Transport: &http.Transport{MaxIdleConnsPerHost: 256}},
		url:   url,
		token: token,
	}
}

// Retries returns how many requests had to be repeated.
func (c *Client) Retries() int64 { return c.retries.Load() }

// A Problem is a node's refusal.
type Problem struct {
	Status int    `json:"-"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
}

// Error returns the status, the code and the detail.
func (p *Problem) Error() string { return fmt.Sprintf("%d %s: %s", p.Status, p.Code, p.Detail) }

type request struct {
	method, path string
	header       map[string]string
	body         []byte
}

// call decodes a 2xx answer into result, unless that is nil. It repeats the
// request after a broken connection, 429 or 502 to 504; any other status is a *Problem.
func (c *Client) call(ctx context.Context, r request, result any) error {
	for {
		response, body, err := c.attempt(ctx, r)
		pause := retryPause
		if err == nil {
			if response.StatusCode/100 == 2 {
				return decode(body, result)
			}
			err = problemOf(response.StatusCode, body)
			if !retryable(response.StatusCode) {
				return err
			}
			if seconds, err := strconv.Atoi(response.Header.Get("Retry-After")); err == nil {
				pause = time.Duration(seconds) * time.Second
			}
		}
		select {
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		case <-time.After(pause):
			c.retries.Add(1)
		}
	}
}

func decode(body []byte, result any) error {
	switch result := result.(type) {
	case nil:
		return nil
	case *[]byte:
		*result = body
		return nil
	}
	return json.Unmarshal(body, result)
}

func (c *Client) attempt(ctx context.Context, r request) (*http.Response, []byte, error) {
	outgoing, err := http.NewRequestWithContext(ctx, r.method, c.url+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, nil, err
	}
	for name, value := range r.header {
		if value != "" {
			outgoing.Header.Set(name, value)
		}
	}
	if c.token != "" {
		outgoing.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.HTTP.Do(outgoing)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	return response, body, err
}

func retryable(status int) bool {
	return status == http.StatusTooManyRequests || (status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout)
}

func problemOf(status int, body []byte) *Problem {
	p := &Problem{Status: status}
	if json.Unmarshal(body, p) != nil {
		p.Detail = fmt.Sprintf("%.200q", body)
	}
	return p
}
