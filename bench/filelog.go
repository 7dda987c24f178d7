package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/relay/relay/bench/filelog"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/workload"
)

func startFileLog(ctx context.Context, dir string) (server, error) {
	binary, path := filepath.Join(dir, "filelog"), filepath.Join(dir, "messages")
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, "github.com/relay/relay/bench/filelog/serve")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if err := testkit.Run(build); err != nil {
		return server{}, err
	}
	address, err := testkit.ReserveAddress()
	if err != nil {
		return server{}, err
	}
	process, err := testkit.StartProcess(exec.Command(binary, "-listen", address, "-file", path), filepath.Join(dir, "filelog.log"))
	if err != nil {
		return server{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := process.AwaitOutput(ctx, "ready"); err != nil {
		process.Kill()
		return server{}, err
	}
	collect := func(_ context.Context, history *workload.History) error {
		return filelog.Read(path, func(r filelog.Record) { history.Received(workload.Message(r)) })
	}
	return server{address: address, collect: collect, stop: process.Kill}, nil
}
