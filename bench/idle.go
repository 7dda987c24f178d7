package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/relay/relay/internal/testkit"
)

const coreShare metric = "% of a core"

var idleRoutes = scenario{
	name: "idle-routes", about: "1,000 idle routes: mailboxes, webhooks and topics",
	setUp:      among(contender{relay, idle}),
	targets:    []target{figure(coreShare, relay).atMost(1)},
	mostRounds: 1,
}

func idle(ctx context.Context, t *trial) (figures, error) {
	// An idle link connects to nothing, so nothing need listen.
	unused, err := testkit.ReserveAddress()
	if err != nil {
		return nil, err
	}
	links := []string{"mailbox: {}", webhookLink("http://" + unused), "kafka: {}"}
	var config strings.Builder
	// The first line goes on with the parties: a mailbox needs a reader.
	fmt.Fprintf(&config, "  reader: {token: token-of-the-idle-reader, may_read: ['*']}\nkafka: {brokers: [%q]}\nroutes:\n", unused)
	for i := range 1000 {
		fmt.Fprintf(&config, "  - {to: recipient-%d, %s}\n", i, links[i%len(links)])
	}
	n, err := t.startNode(ctx, "relay", config.String())
	if err != nil {
		return nil, err
	}
	if err := sleep(ctx, t.warmUp); err != nil {
		return nil, err
	}
	taken := figures{}
	return taken, t.profiled(ctx, func() error {
		rates, err := growth(ctx, scaled(t.settings, 20*time.Second), processorSeconds(n.Process))
		if err != nil {
			return err
		}
		taken[coreShare] = 100 * rates[0]
		taken[memory], err = peakMebibytes(n.Process)
		return err
	}, n)
}
