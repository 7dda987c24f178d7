package main

import "testing"

func TestGarbageGetsLessRoomOnlyWhereThatKeepsTheNodeWithinItsMemory(t *testing.T) {
	for _, c := range []struct{ live, journals, limit int64 }{
		{100, 1, 216}, {280, 1, 347}, {320, 1, 368}, {336, 1, 368}, {400, 1, 482}, {320, 2, 432},
	} {
		if got := memoryLimit(c.live<<20, c.journals) >> 20; got != c.limit {
			t.Errorf("with %d MiB live and %d journals the limit is %d MiB, want %d", c.live, c.journals, got, c.limit)
		}
	}
}
