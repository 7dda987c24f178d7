package main

import (
	"context"
	"fmt"

	"github.com/relay/relay/internal/testkit/workload"
)

// Every server is sent the same requests.
const (
	recipient = "orders"
	token     = "token-of-the-benchmark-sender"
)

// A server is a running contender that takes messages at POST /v1/to/{recipient}.
type server struct {
	address string
	// collect records all the messages that the server holds.
	collect func(context.Context, *workload.History) error
	stop    func()
}

type starter func(ctx context.Context, dir string) (server, error)

// intake measures acknowledgements a second. There is no figure unless the server
// then holds every message that it acknowledged: once, in order and unchanged.
func intake(start starter, connections int) measurement {
	return func(ctx context.Context, r round) (float64, error) {
		s, err := start(ctx, r.dir)
		if err != nil {
			return 0, err
		}
		defer s.stop()

		l := load{round: r, address: s.address, connections: connections}
		tallies, err := l.run(ctx)
		if err != nil {
			return 0, err
		}
		history := l.history(tallies)
		if err := s.collect(ctx, history); err != nil {
			return 0, fmt.Errorf("read the messages back: %w", err)
		}
		if err := history.Verdict().Err(); err != nil {
			return 0, err
		}
		return l.rate(tallies), nil
	}
}
