package main

import (
	"context"
	"fmt"
	"time"
)

// A gauge reads a number that grows.
type gauge func() (float64, error)

// rates runs a load, and returns by how much each gauge grew a second once it was warm. Node is the one to profile, if any.
func (t *trial) rates(ctx context.Context, l load, n *node, gauges ...gauge) (rates []float64, err error) {
	err = l.during(ctx, func(ctx context.Context) error {
		if err := sleep(ctx, t.warmUp); err != nil {
			return err
		}
		return t.profiled(ctx, func() (err error) {
			rates, err = growth(ctx, t.duration, gauges...)
			return err
		}, n)
	})
	return rates, err
}

// growth returns by how much each gauge grows a second, over the time d from now.
func growth(ctx context.Context, d time.Duration, gauges ...gauge) ([]float64, error) {
	begin := time.Now()
	before, err := readGauges(gauges)
	if err != nil {
		return nil, err
	}
	if err := sleep(ctx, d); err != nil {
		return nil, err
	}
	seconds := time.Since(begin).Seconds()
	rates, err := readGauges(gauges)
	for i := range rates {
		rates[i] = (rates[i] - before[i]) / seconds
	}
	return rates, err
}

func readGauges(gauges []gauge) (values []float64, err error) {
	values = make([]float64, len(gauges))
	for i, read := range gauges {
		if values[i], err = read(); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// awaitCount waits for a gauge to reach want, for as long as it keeps changing.
func awaitCount(ctx context.Context, count gauge, want int64, interval time.Duration) error {
	last, changed := -1.0, time.Now()
	for {
		now, err := count()
		switch {
		case err != nil || now >= float64(want):
			return err
		case now != last:
			last, changed = now, time.Now()
		case time.Since(changed) > patience:
			return fmt.Errorf("%.0f of %d, and no more for %v", now, want, patience)
		}
		if err := sleep(ctx, interval); err != nil {
			return err
		}
	}
}
