package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"
)

const (
	gibibyte = 1 << 30

	toAWebhook, toAMailbox        = "to a webhook", "to a mailbox"
	transit                metric = "s from first to last byte"
)

var largePayload = scenario{
	name: "large-payload", about: "One payload of 1 GiB",
	setUp:      among(contender{toAWebhook, passToWebhook}, contender{toAMailbox, passToMailbox}),
	targets:    []target{figure(memory, toAWebhook).atMost(300), figure(memory, toAMailbox).atMost(300)},
	mostRounds: 1,
}

type digest [sha256.Size]byte

func digestOf(payload io.Reader) (digest, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, payload)
	return digest(hash.Sum(nil)), err
}

func passToWebhook(ctx context.Context, t *trial) (figures, error) {
	arrived := make(chan digest, 1)
	n, err := t.startWebhookNode(ctx, func(_ http.ResponseWriter, r *http.Request) error {
		got, err := digestOf(r.Body)
		select {
		case arrived <- got:
			return err
		default:
			return errors.New("doubled: the payload came again")
		}
	})
	if err != nil {
		return nil, err
	}
	return t.pass(ctx, n, gibibyte, func() (digest, error) {
		select {
		case got := <-arrived:
			return got, nil
		case <-ctx.Done():
			return digest{}, context.Cause(ctx)
		case <-time.After(httpClient.Timeout):
			return digest{}, errors.New("lost: the webhook has not got the payload")
		}
	})
}

func passToMailbox(ctx context.Context, t *trial) (figures, error) {
	n, err := t.startNode(ctx, "relay", toMailbox)
	if err != nil {
		return nil, err
	}
	return t.pass(ctx, n, gibibyte, func() (digest, error) { return n.collectPayload(ctx) })
}

// collectPayload waits for the mailbox's one large message.
func (n *node) collectPayload(ctx context.Context) (got digest, err error) {
	pulled, err := n.pull(ctx, 4*patience)
	if err != nil {
		return got, err
	}
	if len(pulled.Messages) != 1 {
		return got, fmt.Errorf("the mailbox has %d messages, not one", len(pulled.Messages))
	}
	err = n.download(ctx, pulled.Messages[0].BodyURL, func(r *http.Response) (err error) {
		got, err = digestOf(r.Body)
		return err
	})
	return got, errors.Join(err, n.acknowledge(ctx, pulled))
}

// pass sends a node the payload, and compares what receive gets at the far end.
func (t *trial) pass(ctx context.Context, n *node, fullSize int64, receive func() (digest, error)) (figures, error) {
	size := max(scaled(t.settings, fullSize), 2*mebibyte) // a smaller one would not stream
	sent, taken := sha256.New(), figures{}
	payload := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
	return taken, t.profiled(ctx, func() error {
		begin := time.Now()
		if err := call(ctx, http.MethodPost, n.URL+"/v1/to/"+recipient, token, payload, nil); err != nil {
			return err
		}
		got, err := receive()
		if err != nil {
			return err
		}
		if got != digest(sent.Sum(nil)) {
			return errors.New("altered: the payload arrived with another digest")
		}
		taken[transit] = time.Since(begin).Seconds()
		taken[memory], err = peakMebibytes(n.Process)
		return err
	}, n)
}
