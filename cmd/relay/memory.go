package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// usualMemory is what the runtime may take for each journal before it collects garbage early.
	usualMemory = 216 << 20
	// mostMemory keeps the process under 400 MiB, with its code and what the runtime overshoots.
	mostMemory = 368 << 20
	// leastSlack is for stacks, the runtime's own tables and some garbage.
	leastSlack = 32 << 20
)

// limitMemory runs until ctx ends. Go lets garbage grow as large as what is live, which is mostly the
// journal's caches. A fixed limit would instead have it collect without end when more is really needed.
func limitMemory(ctx context.Context, journals int64) {
	if os.Getenv("GOMEMLIMIT") != "" || os.Getenv("GOGC") != "" {
		return
	}
	ticks := time.Tick(time.Second)
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for {
		metrics.Read(live)
		debug.SetMemoryLimit(memoryLimit(int64(live[0].Value.Uint64()), journals))
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// memoryLimit leaves less room for garbage where that keeps the runtime within mostMemory.
func memoryLimit(live, journals int64) int64 {
	limit := live + live/8 + leastSlack
	if live+leastSlack <= mostMemory {
		limit = min(limit, mostMemory)
	}
	return max(limit, journals*usualMemory)
}
