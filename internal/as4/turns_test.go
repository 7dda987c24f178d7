package as4

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/link"
)

// takeAll takes turns until one has to wait, and returns how many it got.
func takeAll(t *testing.T, turns *partTurns, partner string, size int64) (taken int) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	for ; taken <= partsAtOnce; taken++ {
		if _, err := turns.take(ctx, partner, size, 2); err != nil {
			break
		}
	}
	return taken
}

func TestPartsTakeTurnsThatNoPartnerCanUseUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := &NewRuntime(nil).turns
		large, small := takeAll(t, turns, "west", link.MaxInline+1), takeAll(t, turns, "west", 1)
		others := takeAll(t, turns, "north", link.MaxInline+1)
		if large != 2 || small == 0 || others != 2 {
			t.Errorf("one partner got %d large and %d small turns, and the next %d", large, small, others)
		}
		all := large + small + others
		for i := range partsAtOnce {
			all += takeAll(t, turns, fmt.Sprint(i), 1)
		}
		if all != partsAtOnce {
			t.Errorf("%d parts are worked on", all)
		}
	})
}

func TestOnePartnersProofsLeaveRoomForAnothers(t *testing.T) {
	guard := replayGuard{limit: 1000}
	now := time.Now()
	admitted := 0
	for guard.admit("west", fmt.Sprint(admitted), now, now) == nil {
		admitted++
	}
	if err := guard.admit("north", "0", now, now); err != nil || admitted > guard.limit {
		t.Errorf("after %d proofs of one partner, another got %v", admitted, err)
	}
}
