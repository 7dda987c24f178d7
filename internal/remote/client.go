// Package remote is the command line's client of a node's partner and admin listeners.
package remote

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// maxAnswer is well above a pull's 8 MiB of payloads in base64 and its 1,000 envelopes.
const maxAnswer = 128 << 20

// Options say how to reach one listener.
type Options struct {
	// URL may have a path, behind a proxy.
	URL   *url.URL
	Token string
	TLS   *tls.Config
	// Header is sent with every request.
	Header http.Header
	// Silence is how long a request may go on without a byte moving. A transfer may take any time.
	Silence time.Duration
}

// A Client calls one listener. It follows no redirect, which could turn a POST into a GET.
type Client struct {
	options   Options
	transport *http.Transport
}

// New calls nobody yet.
func New(o Options) *Client {
	return &Client{o, &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        o.TLS,
		DisableCompression:     true,
		ExpectContinueTimeout:  2 * time.Second,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: 128 << 10,
	}}
}

// Close ends the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// A Request is one call.
type Request struct {
	// Method is GET if empty. Path is percent-encoded, as by Path.
	Method, Path string
	Query        url.Values
	Header       http.Header
	// Body, if set, gives Size bytes.
	Body io.Reader
	Size int64
	// Wait is how long the node may keep its answer back, beyond Options.Silence.
	Wait time.Duration
}

// Path appends names to a path, each as one segment.
func Path(prefix string, names ...string) string {
	for _, name := range names {
		if name == "." || name == ".." {
			prefix += "/" + strings.Repeat("%2E", len(name))
		} else {
			prefix += "/" + url.PathEscape(name)
		}
	}
	return prefix
}

// Open makes one attempt, and returns a 2xx answer, whose body the caller closes. A refusal is
// a *hop.Error. Retryable tells which errors may pass, those of reading the body too.
func (c *Client) Open(ctx context.Context, r Request) (*http.Response, error) {
	target := strings.TrimRight(c.options.URL.String(), "/") + r.Path
	if len(r.Query) > 0 {
		target += "?" + r.Query.Encode()
	}
	dog := watch(ctx, c.options.Silence+r.Wait)
	request, err := http.NewRequestWithContext(dog.ctx, r.Method, target, nil)
	if err != nil {
		dog.stop()
		return nil, err
	}
	if r.Size > 0 {
		request.Body, request.ContentLength = io.NopCloser(upload{r.Body, dog}), r.Size
	}
	maps.Copy(request.Header, c.options.Header)
	maps.Copy(request.Header, r.Header)
	if c.options.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.options.Token)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		defer dog.stop()
		return nil, dog.explain(fmt.Errorf("no answer from %s: %w", c.options.URL, err))
	}
	response.Body = download{response.Body, dog}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, refusalOf(response)
	}
	return response, nil
}

// Call is Open for an answer in JSON, which it decodes into result unless that is nil.
func (c *Client) Call(ctx context.Context, r Request, result any) error {
	response, err := c.Open(ctx, r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err != nil {
		return err
	}
	if result == nil && response.StatusCode == http.StatusNoContent || result != nil && json.Unmarshal(body, result) == nil {
		return nil
	}
	return errors.New("the answer is not a node's; check the URL")
}

// Post calls with body as JSON, or with none if that is nil.
func (c *Client) Post(ctx context.Context, path string, body, result any) error {
	r := Request{Method: http.MethodPost, Path: path}
	if body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			return err
		}
		r.Body, r.Size, r.Header = bytes.NewReader(encoded), int64(len(encoded)), http.Header{"Content-Type": {"application/json"}}
	}
	return c.Call(ctx, r, result)
}

// Each visits the items of one of the admin listener's lists, page by page, until visit returns false.
func Each[T any](ctx context.Context, c *Client, path string, filter url.Values, visit func(T) bool) error {
	query := url.Values{}
	maps.Copy(query, filter)
	for {
		var page struct {
			Items []T `json:"items"`
			// A list of messages has its items under this name.
			Messages []T    `json:"messages"`
			Next     string `json:"next"`
		}
		if err := c.Call(ctx, Request{Path: path, Query: query}, &page); err != nil {
			return err
		}
		for _, item := range append(page.Items, page.Messages...) {
			if !visit(item) {
				return nil
			}
		}
		if page.Next == "" {
			return nil
		}
		query.Set("after", page.Next)
	}
}
