// Command planted shows that the simulator can fail. It builds the simulator on a copy of the code
// with bugs in it, and runs seeds against each bug until the checker reports the expected breach.
// Run it in the root of the module.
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
)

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
	simulator := filepath.Join(scratch, "sim.test")
	if err := withBugs(ctx, ".", scratch, "test", "-vet=off", "-c", "-o", simulator, "./internal/sim"); err != nil {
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

// withBugs runs a go command on the module in root as it is with the bugs planted.
func withBugs(ctx context.Context, root, scratch, verb string, arguments ...string) error {
	root, err := filepath.Abs(root)
	if err != nil {
		return err
	}
	overlay, err := writeOverlay(root, scratch)
	if err != nil {
		return err
	}
	command := exec.CommandContext(ctx, "go", append([]string{verb, "-overlay", overlay}, arguments...)...)
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("go %s: %w\n%s", verb, err, output)
	}
	return nil
}

// try returns the first seed whose verdict has the bug's breach.
func try(ctx context.Context, simulator string, b bug, seeds int) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	command := exec.CommandContext(ctx, simulator, "-test.v", "-test.run", "UnderFaults", fmt.Sprint("-sim.seeds=", seeds), fmt.Sprint("-sim.failures=", seeds))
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
