package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

const readerToken = "token-of-the-benchmark-reader"

// relayConfig turns authentication on, and leaves all else at its default.
var relayConfig = fmt.Sprintf(`
parties:
  acme: {token: %q, may_send_to: [%[2]s]}
  %[2]s: {token: %[3]q}
routes:
  - {to: %[2]s, mailbox: {}}
`, token, recipient, readerToken)

func startRelay(ctx context.Context, dir string) (server, error) {
	node, err := nodeproc.Launch(ctx, dir, nodeproc.Options{Config: relayConfig})
	if err != nil {
		return server{}, err
	}
	mailbox := partner.Mailbox{Client: partner.New(node.URL, readerToken), Name: recipient, Max: 1000, Lease: time.Minute}
	return server{
		address: strings.TrimPrefix(node.URL, "http://"),
		collect: func(ctx context.Context, history *workload.History) error { return drain(ctx, mailbox, history) },
		stop:    node.Kill,
	}, nil
}

func drain(ctx context.Context, mailbox partner.Mailbox, history *workload.History) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	for {
		lease, messages, err := mailbox.Pull(ctx, 200*time.Millisecond)
		if err != nil || len(messages) == 0 {
			return err
		}
		settle := history.Offered(messages...)
		settled, err := mailbox.Ack(ctx, lease)
		if err != nil {
			return err
		}
		if !settled {
			return errors.New("a lease ran out")
		}
		settle()
	}
}
