package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/relay/relay/internal/testkit"
)

//go:embed _profiler/profiler.go
var profilerSource []byte

// profilerFlags returns the GOFLAGS that add the profiler to the relay command, which is otherwise built as it is shipped.
func profilerFlags(dir string) (string, error) {
	command, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/relay/relay/cmd/relay").Output()
	if err != nil {
		return "", fmt.Errorf("find the relay command: %w", err)
	}
	flags, err := exec.Command("go", "env", "GOFLAGS").Output()
	if err != nil {
		return "", fmt.Errorf("read GOFLAGS: %w", err)
	}
	source, path := filepath.Join(dir, "profiler.go"), filepath.Join(dir, "overlay.json")
	added := filepath.Join(strings.TrimSpace(string(command)), "bench_profiler.go")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {added: source}})
	err = errors.Join(err, os.WriteFile(source, profilerSource, 0o600), os.WriteFile(path, overlay, 0o600))
	return fmt.Sprintf("%s '-overlay=%s'", strings.TrimSpace(string(flags)), path), err
}

var notInFileNames = regexp.MustCompile(`[^a-z0-9]+`)

// profiled calls measure, and with -profile saves what the nodes did meanwhile. Nil nodes are passed over.
func (t *trial) profiled(ctx context.Context, measure func() error, nodes ...*node) error {
	if t.profiles == "" {
		return measure()
	}
	nodes = slices.DeleteFunc(nodes, func(n *node) bool { return n == nil })
	if err := setProfiling(ctx, nodes, true); err != nil {
		return err
	}
	if err := errors.Join(measure(), setProfiling(ctx, nodes, false)); err != nil {
		return err
	}
	for _, n := range nodes {
		name := t.label
		if len(nodes) > 1 {
			name += "-" + n.name
		}
		name = notInFileNames.ReplaceAllString(strings.ToLower(name), "-")
		for _, kind := range []string{"cpu", "heap"} {
			profile, err := os.ReadFile(n.profileFile(kind))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(t.profiles, name+"."+kind+".pprof"), profile, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}

func setProfiling(ctx context.Context, nodes []*node, on bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, n := range nodes {
		n.Signal(syscall.SIGUSR1)
		err := testkit.Await(ctx, func() bool {
			_, err := os.Stat(n.profileFile("running"))
			return (err == nil) == on
		})
		if err != nil {
			return fmt.Errorf("the profiler does not answer: %w", err)
		}
	}
	return nil
}

func (n *node) profileFile(kind string) string {
	return filepath.Join(os.TempDir(), fmt.Sprintf("profile-%d.%s", n.PID(), kind))
}
