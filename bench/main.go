// Bench measures Relay beside other systems. Each contender is a process of its
// own, and rounds are interleaved, so ratios hold even where the figures drift.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"syscall"
	"time"

	"github.com/relay/relay/internal/testkit/nodeproc"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	// The temporary directory is often in memory, where a sync costs nothing.
	cache, _ := os.UserCacheDir()
	var (
		s       settings
		pattern = flag.String("run", "", "run only the scenarios whose names match this regular expression")
		list    = flag.Bool("list", false, "list the scenarios, and run none")
		parent  = flag.String("dir", cache, "a directory on the disk to be measured")
	)
	flag.IntVar(&s.rounds, "rounds", 7, "how often each contender is measured")
	flag.DurationVar(&s.duration, "duration", 5*time.Second, "the measured part of a round")
	flag.DurationVar(&s.warmUp, "warm-up", time.Second, "the part of a round before that")
	flag.Parse()
	if flag.NArg() > 0 || s.rounds < 1 || s.duration <= 0 || s.warmUp < 0 {
		return fmt.Errorf("want a positive -rounds and -duration, and no arguments but flags; see -help")
	}
	chosen, err := choose(*pattern)
	if err != nil {
		return err
	}
	if *list {
		for _, sc := range chosen {
			fmt.Printf("%-12s %s\n", sc.name, sc.about)
		}
		return nil
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if s.dir, err = os.MkdirTemp(*parent, "relay-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.dir)
	defer nodeproc.RemoveBinary()

	fmt.Printf("%s %s/%s, %d cores; %d rounds of %v, each on an empty store in %s\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), s.rounds, s.duration, *parent)
	for _, sc := range chosen {
		figures, err := sc.run(ctx, s, os.Stderr)
		if err != nil {
			return err
		}
		fmt.Print(sc.report(figures))
	}
	return nil
}

func choose(pattern string) (chosen []scenario, err error) {
	matcher, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	for _, sc := range scenarios {
		if matcher.MatchString(sc.name) {
			chosen = append(chosen, sc)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no scenario matches %q; -list shows them", pattern)
	}
	return chosen, nil
}
