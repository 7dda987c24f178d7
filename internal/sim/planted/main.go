// Command planted shows that the simulator can fail. It builds the simulator on a copy of the code
// with bugs in it, and runs seeds against each bug until the checker reports the expected breach.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/relay/relay/internal/testkit"
)

// simulatorTest is the test that runs the seeds.
const simulatorTest = "TestPromiseHoldsUnderFaults"

func main() {
	seeds := flag.Int("seeds", 2000, "the most seeds for one bug")
	only := flag.String("run", "", "try only the bugs with this `text` in their names")
	flag.Parse()
	if err := run(*seeds, *only); err != nil {
		fmt.Fprintln(os.Stderr, "planted:", err)
		os.Exit(1)
	}
}

func run(seeds int, only string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	scratch, err := os.MkdirTemp("", "relay-planted")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	simulator, err := buildSimulator(ctx, scratch)
	if err != nil {
		return err
	}
	var escaped []error
	for _, b := range bugs {
		if !strings.Contains(b.name, only) {
			continue
		}
		finding, err := try(ctx, simulator, b, seeds)
		if err != nil {
			finding, escaped = "NOT CAUGHT", append(escaped, fmt.Errorf("%s: %w", b.name, err))
		}
		fmt.Printf("%-44s %s\n", b.name, finding)
	}
	return errors.Join(escaped...)
}

// buildSimulator writes the simulator's test binary into scratch, with the bugs planted, and returns its path.
func buildSimulator(ctx context.Context, scratch string) (string, error) {
	planted, err := plantInShipped(ctx)
	if err != nil {
		return "", err
	}
	overlay, err := writeOverlay(scratch, planted)
	if err != nil {
		return "", err
	}
	dir, err := findSimulator(ctx)
	if err != nil {
		return "", err
	}
	binary := filepath.Join(scratch, "sim.test")
	_, err = testkit.Go(ctx, "test", "-overlay", overlay, "-vet=off", "-c", "-o", binary, dir)
	return binary, err
}

// plantInShipped returns the files that put every bug into the shipped code.
func plantInShipped(ctx context.Context) (testkit.Sources, error) {
	shipped, err := testkit.Shipped(ctx)
	if err != nil {
		return nil, err
	}
	return plant(shipped, bugs)
}

// findSimulator returns the folder that has simulatorTest.
func findSimulator(ctx context.Context) (string, error) {
	tests, err := testkit.Tests(ctx)
	if err != nil {
		return "", err
	}
	for path, text := range tests {
		if strings.Contains(text, "\nfunc "+simulatorTest+"(") {
			return filepath.Dir(path), nil
		}
	}
	return "", fmt.Errorf("no package has %s", simulatorTest)
}

// try returns the first seed whose verdict has the bug's breach.
func try(ctx context.Context, simulator string, b bug, seeds int) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	command := exec.CommandContext(ctx, simulator, "-test.v", "-test.run", simulatorTest, fmt.Sprint("-sim.seeds=", seeds), fmt.Sprint("-sim.failures=", seeds))
	command.Env = append(os.Environ(), trialVariable+"="+b.name)
	command.Stderr = os.Stderr
	output, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	defer func() {
		cancel()
		_ = command.Wait() // it was killed, or has failed as it should
	}()
	if err != nil {
		return "", err
	}
	breach := regexp.MustCompile(`(seed \d+): \d+ acknowledged.*, ([1-9]\d* ` + b.breach + `)`)
	lines := bufio.NewScanner(output)
	for lines.Buffer(nil, 16<<20); lines.Scan(); {
		if found := breach.FindStringSubmatch(lines.Text()); found != nil {
			return fmt.Sprintf("caught by %s: %s", found[1], found[2]), nil
		}
	}
	return "", errors.Join(fmt.Errorf("no seed had a message %s", b.breach), lines.Err())
}
