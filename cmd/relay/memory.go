package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// usualMemory is what the runtime may take for each journal before it collects garbage early.
const usualMemory = 216 << 20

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
		debug.SetMemoryLimit(max(journals*usualMemory, int64(live[0].Value.Uint64())*9/8+32<<20))
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}
