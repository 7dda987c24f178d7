package sim

import (
	"fmt"
	"slices"
	"sort"
	"strconv"
	"sync"
	"time"

	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

// A revision is one version of a subscription. Its filter passes over one in every few messages.
type revision struct {
	partner.Version
	consumer     string
	skips, every int
	atomic       bool
}

func (r revision) filter() string {
	return fmt.Sprintf("(int(body) + %d) %% %d != 0", r.skips, r.every)
}

func (r revision) matches(id string) bool {
	number, _ := strconv.Atoi(id)
	return (number+r.skips)%r.every != 0
}

// A receipt is a copy that a consumer has taken for good.
type receipt struct {
	consumer, id, original, lease string
	// The consumer had it from began until ended. turn orders the receipts of one consumer.
	began, ended time.Time
	turn         int
	// caller is set for a webhook, which may be called again if its caller's power is cut.
	caller *life
}

// precedes allows for Kafka's times, which are whole milliseconds.
func (r receipt) precedes(later receipt) bool {
	if r.consumer == later.consumer && (r.consumer == copiesTopic || r.lease != "" && r.lease == later.lease) {
		return r.turn < later.turn
	}
	return r.ended.UnixMilli() <= later.began.UnixMilli()
}

// A copyBook records what was sent and what the consumers took.
type copyBook struct {
	revisions []revision

	mu       sync.Mutex
	messages []workload.Message
	receipts map[string][]receipt
	turns    int
}

func (b *copyBook) sent(m workload.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.messages = append(b.messages, m)
}

func (b *copyBook) received(r receipt) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.receipts == nil {
		b.receipts = map[string][]receipt{}
	}
	b.turns++
	r.turn = b.turns
	b.receipts[r.original] = append(b.receipts[r.original], r)
}

// A copyVerdict counts what was checked. Moved copies went to a later consumer than their version's.
type copyVerdict struct{ Changes, Messages, Copies, Moved, RepeatedCalls int }

func (b *copyBook) judge(positionOf func(id string) (position, version uint64), breach func(string, ...any)) copyVerdict {
	b.mu.Lock()
	defer b.mu.Unlock()
	verdict := copyVerdict{Changes: len(b.revisions) - 1, Messages: len(b.messages)}
	for i, r := range b.revisions {
		if r.Number != uint64(i+1) || i > 0 && r.CutOver.Position <= b.revisions[i-1].CutOver.Position {
			breach("change %d gave %+v", i, r.Version)
		}
	}
	previous := map[string]receipt{}
	for _, m := range b.messages {
		position, _ := positionOf(m.ID)
		judges := sort.Search(len(b.revisions), func(i int) bool { return b.revisions[i].CutOver.Position >= position }) - 1
		got := b.receipts[m.ID]
		if judges < 0 || b.revisions[judges].matches(m.ID) != (len(got) > 0) {
			breach("%s at position %d belongs to version %d, and has %d copies", m.ID, position, judges+1, len(got))
		}
		if judges < 0 || len(got) == 0 {
			continue
		}
		last := got[len(got)-1]
		if _, version := positionOf(last.id); version != uint64(judges+1) {
			breach("%s belongs to version %d, and its copy names %d", m.ID, judges+1, version)
		}
		for i, r := range got {
			if !b.mayTake(r.consumer, judges) {
				breach("the copy of %s by version %d went to %s", m.ID, judges+1, r.consumer)
			}
			if i < len(got)-1 && (r.id != last.id || r.caller == nil || !r.caller.ended() || r.caller == got[i+1].caller) {
				breach("%s was doubled: %+v", m.ID, got)
			}
		}
		if before, follows := previous[m.Group]; follows && m.Group != "" && !before.precedes(got[0]) {
			breach("%+v overtook %+v", got[0], before)
		}
		previous[m.Group] = last
		verdict.Copies, verdict.RepeatedCalls = verdict.Copies+1, verdict.RepeatedCalls+len(got)-1
		if last.consumer != b.revisions[judges].consumer {
			verdict.Moved++
		}
	}
	return verdict
}

// mayTake reports whether a consumer is that of a revision, or of a later one that took over what waited.
func (b *copyBook) mayTake(consumer string, judge int) bool {
	return b.revisions[judge].consumer == consumer ||
		slices.ContainsFunc(b.revisions[judge:], func(r revision) bool { return !r.atomic && r.consumer == consumer })
}
