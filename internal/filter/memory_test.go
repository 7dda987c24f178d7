package filter

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// heldBy returns by how much a function's result makes the heap grow.
func heldBy(build func() any) int64 {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	result := build()
	runtime.GC()
	runtime.ReadMemStats(&after)
	runtime.KeepAlive(result)
	return int64(after.HeapAlloc) - int64(before.HeapAlloc)
}

func TestShortFilterCannotHoldManyMegabytes(t *testing.T) {
	text := strings.Repeat(`envelope.id.matches("^\\pL{400}$") || `, 10) + "false"
	held := heldBy(func() any {
		f, err := Compile(text)
		if err != nil {
			t.Fatal(err)
		}
		return f
	})
	if held > 2<<20 {
		t.Errorf("a filter of %d characters holds %d bytes", len(text), held)
	}
}

func TestFiltersHoldBoundedMemoryTogetherAndAllGoOnWorking(t *testing.T) {
	const count, room = 20, 1 << 20
	c := cache{room: room}
	var filters []link.Filter
	held := heldBy(func() any {
		for i := range count {
			f, err := c.compile(strings.Repeat(`envelope.to.matches("a{990}") || `, 5) + fmt.Sprintf(`envelope.id == "%d"`, i))
			if err != nil {
				t.Fatal(err)
			}
			filters = append(filters, f)
		}
		return filters
	})
	if held > 2*room {
		t.Errorf("the filters hold %d bytes", held)
	}
	for i, f := range filters {
		candidate := &link.Candidate{Envelope: &hop.Envelope{ID: "0"}}
		matches, err := f(candidate)
		if err != nil || matches != (i == 0) {
			t.Errorf("filter %d says %t, %v", i, matches, err)
		}
		if i == 0 && candidate.Cost < 5000 {
			t.Errorf("compiling the first again cost only %d", candidate.Cost)
		}
	}
}
