package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/partner"
)

const (
	senderName  = "acme"
	readerToken = "token-of-the-benchmark-reader"

	// parties turns authentication on. Whatever a scenario does not add to it is at its default.
	parties = "parties:\n" +
		"  " + senderName + ": {token: " + token + ", may_send_to: [" + recipient + "]}\n" +
		"  " + recipient + ": {token: " + readerToken + "}\n"
)

// route returns the configuration that gives the recipient a link.
func route(link string) string { return fmt.Sprintf("routes:\n  - {to: %s, %s}\n", recipient, link) }

var toMailbox = route("mailbox: {}")

// A node is a process of the relay command.
type node struct {
	*nodeproc.Node
	name, address string
}

func (t *trial) startNode(ctx context.Context, name, config string) (*node, error) {
	dir, err := os.MkdirTemp(t.dir, name)
	if err != nil {
		return nil, err
	}
	process, err := nodeproc.Launch(ctx, dir, nodeproc.Options{Config: "node: " + name + "\n" + parties + config})
	if err != nil {
		return nil, err
	}
	t.cleanup(func() { process.Kill() }) // a restart replaces the process
	return &node{Node: process, name: name, address: strings.TrimPrefix(process.URL, "http://")}, nil
}

// fill sends so many messages as quickly as it can.
func (n *node) fill(ctx context.Context, l *ledger, groups span, total int, numbered bool) error {
	batches := load{ledger: l, dial: postBatches(n.address, numbered), connections: min(4, groups.count), batch: 500, groups: groups, total: total}
	return batches.run(ctx, new(atomic.Bool))
}

func (n *node) mailbox() partner.Mailbox {
	return partner.Mailbox{Client: partner.New(n.URL, readerToken), Name: recipient, Max: 1000, Lease: patience}
}

// read empties the node's mailbox into a ledger until the result is called, or the trial ends.
// Stopping leaves no lease open, so that reading can start again.
func (t *trial) read(ctx context.Context, n *node, l *ledger) (stop func()) {
	mailbox := n.mailbox()
	return t.background(ctx, func(reading context.Context) error {
		defer mailbox.Client.HTTP.CloseIdleConnections()
		for reading.Err() == nil {
			if err := pull(ctx, mailbox, l); err != nil {
				t.abort(err)
				break
			}
		}
		return nil
	})
}

func pull(ctx context.Context, mailbox partner.Mailbox, l *ledger) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	lease, messages, err := mailbox.Pull(ctx, 250*time.Millisecond)
	if err != nil || len(messages) == 0 {
		return err
	}
	for _, m := range messages {
		if err := l.receive(m); err != nil {
			return err
		}
	}
	settled, err := mailbox.Ack(ctx, lease)
	if err == nil && !settled {
		return errors.New("a lease ran out")
	}
	return err
}

// drain reads the mailbox until it has given all that was acknowledged, and checks that it has no more.
func (t *trial) drain(ctx context.Context, n *node, l *ledger) error {
	stop := t.read(ctx, n, l)
	err := l.awaitAll(ctx)
	stop()
	if err != nil {
		return err
	}
	if _, surplus, err := n.mailbox().Pull(ctx, 0); err != nil || len(surplus) == 0 {
		return err
	}
	return errors.New("doubled: the mailbox has more than was sent")
}

// operate posts to the admin listener.
func (n *node) operate(ctx context.Context, path string) error {
	return call(ctx, http.MethodPost, n.AdminURL+"/v1/admin/"+path, "", nil, nil)
}

// call makes one request, and decodes its answer into result unless that is nil.
func call(ctx context.Context, method, url, bearer string, body io.Reader, result any) error {
	response, err := request(ctx, method, url, bearer, body)
	if err != nil {
		return err
	}
	var answer bytes.Buffer
	if err := readAnswer(response, &answer); err != nil || result == nil {
		return err
	}
	return json.Unmarshal(answer.Bytes(), result)
}

var httpClient = &http.Client{Timeout: 5 * patience}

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
