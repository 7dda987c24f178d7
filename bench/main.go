// Bench measures Relay beside other systems. Each contender is a process of its
// own, and rounds are interleaved, so ratios hold even where the figures drift.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

type options struct {
	settings
	pattern, parent, resultsFile, chartFile string
	list                                    bool
}

func parseFlags() (o options, err error) {
	// The temporary directory is often in memory, where a sync costs nothing.
	cache, _ := os.UserCacheDir()
	o.progress = os.Stderr
	flag.BoolVar(&o.list, "list", false, "list the scenarios, and run none")
	flag.StringVar(&o.pattern, "run", "", "run the scenarios whose names match this `regexp` (default all but the soak)")
	flag.Func("skip", "leave out the contenders whose names match this `regexp`", func(pattern string) (err error) {
		o.skip, err = regexp.Compile(pattern)
		return err
	})
	flag.IntVar(&o.rounds, "rounds", 5, "how often each contender is measured, at most; 0 only reports on -results")
	flag.DurationVar(&o.duration, "duration", 3*time.Second, "the measured part of a turn")
	flag.DurationVar(&o.warmUp, "warm-up", time.Second, "the part of a turn before that")
	flag.Float64Var(&o.scale, "scale", 1, "multiply the scenarios' own sizes and times by this, for a quick try")
	flag.StringVar(&o.parent, "dir", cache, "a `directory` on the disk to be measured")
	flag.StringVar(&o.profiles, "profile", "", "save Relay's CPU and heap profiles of each measured part in this `directory`")
	flag.StringVar(&o.resultsFile, "results", "", "update this JSON `file` with the scenarios that are run, and report on all of it")
	flag.StringVar(&o.chartFile, "chart", "", "draw the rates in this SVG `file`")
	flag.Parse()
	if flag.NArg() > 0 || o.rounds < 0 || o.duration <= 0 || o.warmUp < 0 || o.scale <= 0 {
		return o, errors.New("want a positive -duration and -scale, nothing negative, and no arguments but flags; see -help")
	}
	return o, nil
}

func run() error {
	o, err := parseFlags()
	if err != nil {
		return err
	}
	if o.list {
		for _, sc := range scenarios {
			fmt.Printf("%-16s %s\n", sc.name, sc.about)
		}
		return nil
	}
	chosen, err := choose(o.pattern)
	if err != nil {
		return err
	}
	all, err := loadResults(o.resultsFile)
	if err != nil {
		return err
	}
	if o.rounds > 0 {
		fmt.Printf("%s %s/%s, %d cores; up to %d rounds of %v; scale %v\n\n",
			runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), o.rounds, o.duration, o.scale)
		err = o.measure(chosen, all)
	}
	fmt.Print(all.table())
	if o.chartFile != "" {
		err = errors.Join(err, all.saveChart(o.chartFile))
	}
	return err
}

// measure goes on after a scenario that fails, which then has no result.
func (o options) measure(chosen []scenario, all results) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if o.parent, err = filepath.Abs(o.parent); err != nil {
		return err
	}
	if o.dir, err = os.MkdirTemp(o.parent, "relay-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(o.dir)
	if err := o.prepare(); err != nil {
		return err
	}
	var failures []error
	for _, sc := range chosen {
		begin := time.Now()
		r, err := sc.run(ctx, o.settings)
		if ctx.Err() != nil {
			return errors.Join(append(failures, context.Cause(ctx))...)
		}
		if err != nil {
			fmt.Fprintln(o.progress, err)
		}
		fmt.Fprintf(o.progress, "%s took %v\n\n", sc.name, time.Since(begin).Round(time.Second))
		all[sc.name], failures = r, append(failures, err)
		if o.resultsFile != "" {
			failures = append(failures, all.save(o.resultsFile))
		}
	}
	return errors.Join(failures...)
}

func (s *settings) prepare() error {
	// The load's own heap is tiny, so by default it would be collected all the time, on the contender's cores.
	debug.SetGCPercent(1000)
	s.programs = s.dir
	if s.profiles != "" {
		flags, err := profilerFlags(s.dir)
		if err = errors.Join(err, os.Setenv("GOFLAGS", flags), os.MkdirAll(s.profiles, 0o750)); err != nil {
			return err
		}
	}
	// Brokers and the relay command's binary go where temporary files do.
	return os.Setenv("TMPDIR", s.dir)
}

func choose(pattern string) (chosen []scenario, err error) {
	matcher, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	for _, sc := range scenarios {
		if matcher.MatchString(sc.name) && (pattern != "" || !sc.onRequest) {
			chosen = append(chosen, sc)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no scenario matches %q; -list shows them", pattern)
	}
	return chosen, nil
}
