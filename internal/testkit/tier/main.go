// Tier runs the tests that a build tag adds, and no others. They share one relay command and one
// broker. At the end it names the tests that were skipped, which go test hides.
//
//	go run ./internal/testkit/tier TAG [flags of go test]
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/nodeproc"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: tier TAG [flags of go test]")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "tier:", err)
		os.Exit(1)
	}
}

func run(tag string, flags []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	tests, err := addedBy(ctx, tag)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "relay-tier-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	skips := filepath.Join(scratch, "skips")

	defer nodeproc.RemoveBinary()
	binary, err := nodeproc.Binary()
	if err != nil {
		return err
	}
	env := append(os.Environ(), nodeproc.BinaryVariable+"="+binary, testkit.SkipsVariable+"="+skips)
	// Without Java, each test that needs a broker says so itself.
	if os.Getenv(kafkatest.BrokersVariable) == "" && kafkatest.HasJava() {
		broker, err := kafkatest.Launch(ctx, kafkatest.Options{})
		if err != nil {
			return err
		}
		defer broker.Close()
		env = append(env, kafkatest.BrokersVariable+"="+strings.Join(broker.Addrs, ","))
	}

	// Go's cache knows nothing of the other programs, hence -count=1.
	own := []string{"test", "-count=1", "-tags=" + tag, "-run=^(" + strings.Join(tests.names, "|") + ")$"}
	test := exec.CommandContext(ctx, "go", slices.Concat(own, flags, tests.packages)...)
	test.Env, test.Stdout, test.Stderr = env, os.Stdout, os.Stderr
	failure := test.Run()
	report, err := testkit.ReportSkips(skips)
	if err != nil {
		return err
	}
	fmt.Print(report)
	return failure
}
