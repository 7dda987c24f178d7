package memory

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
)

func smallPool() *Pool { return newPool(limits{share: 32, common: 64, allowance: 2, total: 96}) }

// claim returns nil if there is no room within a second.
func claim(t *testing.T, p *Pool, name string, least, most int64) *Claim {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	c, err := p.ClaimUpTo(ctx, name, least, most)
	if err != nil && hop.CodeOf(err) != hop.QuotaExceeded {
		t.Error(err)
	}
	return c
}

func TestHoldersThatTakeAllTheyCanLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := smallPool()
		for i, want := range []int64{32, 32, 2, 2, 2} {
			name := fmt.Sprint(i)
			if got := claim(t, p, name, 1, 100).Size(); got != want {
				t.Errorf("holder %d got %d, want %d", i, got, want)
			}
			if claim(t, p, name, 1, 1) != nil {
				t.Errorf("holder %d got more", i)
			}
		}
		for i := range 100 {
			claim(t, p, fmt.Sprint("late", i), 1, 100)
		}
		if p.used != p.total {
			t.Errorf("%d are in use", p.used)
		}
	})
}

func TestLargeClaimIsNotPassedForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := smallPool()
		var busy sync.WaitGroup
		for i := range 24 {
			busy.Go(func() {
				for range 100 {
					c := claim(t, p, fmt.Sprint(i%3), 4, 4)
					time.Sleep(time.Duration(50+i) * time.Millisecond)
					c.Release()
				}
			})
		}
		time.Sleep(time.Second)
		large := claim(t, p, "large", 1000, 1000)
		if large == nil {
			t.Error("the large claim was refused")
		}
		large.Release()
		busy.Wait()
	})
}

func TestPoolKeepsItsLimitsAndGetsEverythingBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := smallPool()
		var all sync.WaitGroup
		for seed := range uint64(200) {
			all.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 20 {
					least := 1 + random.Int64N(1+random.Int64N(40))
					c := claim(t, p, fmt.Sprint(random.IntN(30)), least, least+random.Int64N(8))
					c.Resize(random.Int64N(40))
					p.mu.Lock()
					if p.used > p.total || c != nil && c.holder.held > p.share {
						t.Errorf("seed %d: a limit is broken, with %d in use", seed, p.used)
					}
					p.mu.Unlock()
					time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
					c.Release()
					c.Release()
				}
			})
		}
		all.Wait()
		if p.used != 0 || len(p.holders) != 0 || len(p.line) != 0 || p.saving {
			t.Errorf("left over: %d bytes, %d holders, %d in line", p.used, len(p.holders), len(p.line))
		}
	})
}

func TestWholeShareOfWorkIsNotKeptBackBySmallHolders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewBudget().Work
		var busy sync.WaitGroup
		for i := range 12 {
			busy.Go(func() {
				for range 100 {
					c := claim(t, p, fmt.Sprint(i%3), p.allowance, p.allowance)
					if c == nil {
						t.Error("a small claim was refused")
					}
					time.Sleep(time.Duration(50+i) * time.Millisecond)
					c.Release()
				}
			})
		}
		time.Sleep(time.Second)
		large := claim(t, p, "large", p.share, p.share)
		if large == nil {
			t.Error("the large claim was refused")
		}
		large.Release()
		busy.Wait()
	})
}
