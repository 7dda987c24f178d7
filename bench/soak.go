package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"
)

const (
	firstRate  metric = "messages/s, first minute"
	lastRate   metric = "messages/s, last minute"
	rateKept   metric = "rate, last ÷ first minute"
	diskUse    metric = "MiB on disk, peak"
	diskGrowth metric = "disk, minutes 9–10 ÷ 5–6"
)

var soak = scenario{
	name: "soak", about: "Ten minutes on 64 connections through a mailbox; retention and duplicate window of two minutes",
	setUp: among(contender{relay, endure}),
	// A store that freed nothing would grow by 1.8.
	targets:    []target{figure(rateKept, relay).atLeast(0.8), figure(memory, relay).atMost(256), figure(diskGrowth, relay).atMost(1.2)},
	mostRounds: 1, onRequest: true,
}

func endure(ctx context.Context, t *trial) (figures, error) {
	minute := scaled(t.settings, time.Minute)
	n, err := t.startNode(ctx, "relay", toMailbox+fmt.Sprintf("retention: %dms\ndefaults: {duplicate_window: %[1]dms}\n", max(2*minute.Milliseconds(), 1000)))
	if err != nil {
		return nil, err
	}
	l := newLedger(t.seed, usualGroups)
	t.finally(func(ctx context.Context) error { return n.drain(ctx, l) })

	var rates, disk []float64
	var behind float64
	watch := func(ctx context.Context) error {
		for i := range 10 {
			rate, mebibytes, err := watchMinute(ctx, n, l, minute)
			if err != nil {
				return err
			}
			rates, disk = append(rates, rate), append(disk, mebibytes)
			behind = float64(max(l.acknowledged.Load()-l.received.Load(), 0))
			fmt.Fprintf(t.progress, "minute %d: %s messages/s, %s MiB on disk, %.0f behind\n", i+1, formatFigure(rate), formatFigure(mebibytes), behind)
		}
		return nil
	}
	err = n.reading(ctx, l, func(ctx context.Context) error {
		return singles(l, postSingles(n.address, ""), fullLoad).during(ctx, func(ctx context.Context) error {
			return t.profiled(ctx, func() error { return watch(ctx) }, n)
		})
	})
	if err != nil {
		return nil, err
	}
	peak, err := peakMebibytes(n.Process)
	return figures{
		firstRate: rates[0], lastRate: rates[9], rateKept: rates[9] / rates[0], finalBacklog: behind,
		memory: peak, diskUse: slices.Max(disk), diskGrowth: (disk[8] + disk[9]) / (disk[4] + disk[5]),
	}, err
}

// watchMinute returns the rate of intake, and the mean of several looks at the disk, whose use swings with compactions.
func watchMinute(ctx context.Context, n *node, l *ledger, minute time.Duration) (rate, mebibytes float64, err error) {
	const looks = 12
	begin, before := time.Now(), l.acknowledged.Load()
	for range looks {
		if err := sleep(ctx, minute/looks); err != nil {
			return 0, 0, err
		}
		size, err := directorySize(n.DataDir)
		if err != nil {
			return 0, 0, err
		}
		mebibytes += float64(size) / mebibyte / looks
	}
	err = awaitCount(ctx, l.acknowledgements, before+1, pollInterval) // so that no rate is 0
	return float64(l.acknowledged.Load()-before) / time.Since(begin).Seconds(), mebibytes, err
}

func directorySize(dir string) (size int64, err error) {
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil {
			size += info.Size()
		}
		if errors.Is(err, fs.ErrNotExist) { // the node has just deleted it
			return nil
		}
		return err
	})
	return size, err
}
