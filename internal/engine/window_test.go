package engine

import (
	"sync/atomic"
	"testing"
)

func TestWindowsOfManyQueuesAreBoundedTogether(t *testing.T) {
	const queues = 300
	var inNode atomic.Int64
	var all []*flows
	total := 0
	for range queues {
		f := newFlows("mailbox/m", &inNode)
		w := f.whole()
		for number := uint64(1); !w.isFull(); number++ {
			w.sort(number, nil)
		}
		if w.numbers == 0 {
			t.Fatal("a queue has no room for any message")
		}
		total += w.numbers
		all = append(all, f)
	}
	if total > 300_000 {
		t.Errorf("the windows hold %d messages", total)
	}
	for _, f := range all {
		f.forget()
	}
	if left := inNode.Load(); left != 0 {
		t.Errorf("%d messages still count once their queues are closed", left)
	}
}
