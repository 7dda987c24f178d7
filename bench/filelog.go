package main

import (
	"cmp"
	"context"
	"os/exec"
	"path/filepath"

	"github.com/relay/relay/bench/filelog"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/workload"
)

func startFileLog(ctx context.Context, t *trial) (server, error) {
	binary, err := t.build(ctx, "filelog", "github.com/relay/relay/bench/filelog/serve")
	if err != nil {
		return server{}, err
	}
	address, err := testkit.ReserveAddress()
	if err != nil {
		return server{}, err
	}
	path := filepath.Join(t.dir, "messages")
	process, err := t.start(ctx, exec.Command(binary, "-listen", address, "-file", path), "ready")
	collect := func(_ context.Context, l *ledger) error {
		var breach error
		err := filelog.Read(path, func(r filelog.Record) {
			breach = cmp.Or(breach, l.receive(workload.Message{ID: r.ID, Group: r.Group, Payload: r.Payload}))
		})
		return cmp.Or(err, breach)
	}
	return server{process: process, dial: postSingles(address, ""), collect: collect}, err
}
