package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/testkit/nodeproc"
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
	// mailbox is the one that is read, with token.
	mailbox, token string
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
	return &node{Node: process, name: name, address: strings.TrimPrefix(process.URL, "http://"), mailbox: recipient, token: readerToken}, nil
}

// fill sends so many messages as quickly as it can.
func (n *node) fill(ctx context.Context, l *ledger, groups span, total int, numbered bool) error {
	batches := load{ledger: l, dial: postBatches(n.address, numbered), connections: min(4, groups.count), batch: 500, groups: groups, total: total}
	return batches.run(ctx, new(atomic.Bool))
}

// operate posts to the admin listener.
func (n *node) operate(ctx context.Context, path string) error {
	return call(ctx, http.MethodPost, n.AdminURL+"/v1/admin/"+path, "", nil, nil)
}

// inspect decodes a list of the admin listener.
func inspect[T any](ctx context.Context, n *node, path string) ([]T, error) {
	var list struct {
		Items []T `json:"items"`
	}
	err := call(ctx, http.MethodGet, n.AdminURL+"/v1/admin/"+path, "", nil, &list)
	return list.Items, err
}

// backlog counts the messages that the node's links have yet to settle.
func (n *node) backlog(ctx context.Context) (count float64, err error) {
	links, err := inspect[struct {
		Backlog float64 `json:"backlog"`
	}](ctx, n, "links")
	for _, link := range links {
		count += link.Backlog
	}
	return count, err
}

// startLasting starts a node that outlasts the turns. Its mailbox is read and checked after the last.
func (t *trial) startLasting(ctx context.Context, config string, groups int) (*node, *ledger, error) {
	n, err := t.startNode(ctx, "relay", config)
	l := newLedger(t.seed, groups)
	t.finally(func(ctx context.Context) error { return n.awake(func() error { return n.drain(ctx, l) }) })
	return n, l, err
}

// awake runs work on a lasting node, which is frozen between its turns.
func (n *node) awake(work func() error) error {
	n.Resume()
	defer func() { n.Pause() }()
	return work()
}

// release resumes a link of the first node, and returns the rate at which so many messages then arrive.
func (t *trial) release(ctx context.Context, link string, l *ledger, count int, nodes ...*node) (taken figures, err error) {
	err = t.profiled(ctx, func() error {
		begin := time.Now()
		if err := nodes[0].operate(ctx, "links/"+link+"/resume"); err != nil {
			return err
		}
		err := l.await(ctx, int64(count))
		taken = figures{rate: float64(count) / time.Since(begin).Seconds()}
		return err
	}, nodes...)
	return taken, err
}

// dam pauses a link, and queues so many messages for it.
func (n *node) dam(ctx context.Context, link string, l *ledger, count int) error {
	if err := n.operate(ctx, "links/"+link+"/pause"); err != nil {
		return err
	}
	return n.fill(ctx, l, usualSpan, count, false)
}
