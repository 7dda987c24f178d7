package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/segmentio/encoding/json"
)

// Every HTTP server is sent the same requests.
const (
	recipient = "orders"
	token     = "token-of-the-benchmark-sender"
)

// postSingles sends each message as a request of its own. Further header lines must end in CRLF.
func postSingles(address, headers string) dialler {
	head := requestHead(address, "/v1/to/"+recipient) +
		fmt.Sprintf("%sContent-Type: application/octet-stream\r\nContent-Length: %d\r\n", headers, payloadSize)
	return dialHTTP(address, func(request []byte, batch []message) []byte {
		m := &batch[0]
		return append(fmt.Appendf(request, "%sIdempotency-Key: %s\r\nRelay-Group: %s\r\n\r\n", head, m.ID, m.Group), m.Payload...)
	})
}

// postBatches sends JSON Lines to a node.
func postBatches(address string, numbered bool) dialler {
	head := requestHead(address, "/v1/batch")
	return dialHTTP(address, func(request []byte, batch []message) []byte {
		body := make([]byte, 0, len(batch)*2*payloadSize)
		for _, m := range batch {
			body = fmt.Appendf(body, `{"to":%q,"id":%q,"group":%q,`, recipient, m.ID, m.Group)
			if numbered {
				body = fmt.Appendf(body, `"sequence":%d,`, m.number+1)
			}
			body = append(base64.StdEncoding.AppendEncode(append(body, `"body_base64":"`...), m.Payload), "\"}\n"...)
		}
		return append(fmt.Appendf(request, "%sContent-Length: %d\r\n\r\n", head, len(body)), body...)
	})
}

func requestHead(address, path string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n", path, address, token)
}

// dialHTTP writes to sockets itself, since the load shares the machine with what it measures.
func dialHTTP(address string, appendRequest func([]byte, []message) []byte) dialler {
	return func(ctx context.Context, _ int) (sender, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		answers := bufio.NewReader(conn)
		var request []byte
		var answer bytes.Buffer
		return func(batch []message) error {
			request = appendRequest(request[:0], batch)
			if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
				return err
			}
			if _, err := conn.Write(request); err != nil {
				return err
			}
			response, err := http.ReadResponse(answers, nil)
			if err != nil {
				return err
			}
			return readAnswer(response, &answer)
		}, nil
	}
}

// readAnswer reads a response's body, and fails unless its status is 2xx.
func readAnswer(response *http.Response, body *bytes.Buffer) error {
	defer response.Body.Close()
	body.Reset()
	if _, err := body.ReadFrom(io.LimitReader(response.Body, 16*mebibyte)); err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the server answered %s: %.300s", response.Status, body)
	}
	return nil
}

// call makes one request, and decodes its answer into result unless that is nil.
// With the standard decoder, reading a mailbox would cost about as much as serving it.
func call(ctx context.Context, method, url, bearer string, body io.Reader, result any) error {
	response, err := request(ctx, method, url, bearer, body)
	if err != nil {
		return err
	}
	answer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(answer)
	if err := readAnswer(response, answer); err != nil || result == nil {
		return err
	}
	return json.Unmarshal(answer.Bytes(), result)
}

var (
	httpClient = &http.Client{Timeout: 5 * patience, Transport: &http.Transport{MaxIdleConnsPerHost: 32, IdleConnTimeout: 5 * time.Second}}
	buffers    = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

func request(ctx context.Context, method, url, bearer string, body io.Reader) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	if bearer != "" {
		r.Header.Set("Authorization", "Bearer "+bearer)
	}
	return httpClient.Do(r)
}
