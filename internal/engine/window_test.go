package engine

import (
	"strconv"
	"strings"
	"testing"

	"github.com/relay/relay/internal/store"
)

func TestWindowsOfManyQueuesAreBoundedTogether(t *testing.T) {
	const queues = 300
	var inNode windowLoad
	var all []*flows
	total := 0
	for range queues {
		f := newFlows("mailbox/m", false, &inNode)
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
	if left := inNode.numbers.Load(); left != 0 {
		t.Errorf("%d messages still count once their queues are closed", left)
	}
}

func TestWindowsOfManyWebhooksAreBoundedTogether(t *testing.T) {
	var inNode windowLoad
	for range 200 {
		w := newFlows("webhook/w", true, &inNode).open(flowKey{"a", "b"}, 0)
		for number := uint64(1); !w.isFull(); number++ {
			w.sort(number, nil)
		}
		if w.numbers == 0 {
			t.Fatal("a queue has no room for any message")
		}
	}
	if total := inNode.numbers.Load(); total > 600_000 {
		t.Errorf("the windows hold %d messages", total)
	}
}

func TestFlowsOfManySubscriptionsAreBoundedTogetherAndLeaveARouteItsOwn(t *testing.T) {
	var inNode windowLoad
	fill := func(queue store.Queue) *flows {
		f := newFlows(queue, true, &inNode)
		for sender := 0; f.canDiscover(1); sender++ {
			f.open(flowKey{strconv.Itoa(sender), "b"}, 0)
		}
		return f
	}
	for range 100 {
		// A link remembers up to a hundred flows that were stopped, and needs room beside them.
		if f := fill("webhook/" + subscriptionLinks + "/1"); len(f.turns) <= 100 {
			t.Fatalf("a subscription has room for %d flows", len(f.turns))
		}
	}
	if open := inNode.ofParties.windows.Load(); open > 80_000 {
		t.Errorf("the subscriptions have %d windows", open)
	}
	route := fill("webhook/w")
	if len(route.turns) != maxFlows {
		t.Errorf("a route has room for %d flows", len(route.turns))
	}
	route.closeEmpty(func(*window) bool { return false })
	if left := inNode.ofRoutes.windows.Load() + inNode.ofRoutes.queues.Load(); left != 0 {
		t.Errorf("%d closed windows and queues still count", left)
	}
}

// LeasedInMemory is for the tests outside the package.
func (e *Engine) LeasedInMemory() int64 { return e.mailboxes.leased.Load() }

// CloseMailboxes takes the mailboxes out of memory, as if they had been idle. None may be in use.
func (e *Engine) CloseMailboxes() {
	e.mailboxes.mu.Lock()
	defer e.mailboxes.mu.Unlock()
	for _, m := range e.mailboxes.open {
		e.mailboxes.close(m)
	}
}

func TestWindowKeepsLittleOfLongGroupsAndTellsThemApart(t *testing.T) {
	var inNode windowLoad
	w := newFlows("mailbox/m", false, &inNode).whole()
	long := strings.Repeat("g", 700)
	for i, group := range []string{long + "1", long + "2", long + "1"} {
		w.sort(uint64(i+1), []byte(group))
	}
	if len(w.groups) != 2 {
		t.Errorf("two groups have %d lanes", len(w.groups))
	}
	for key := range w.groups {
		if len(key) > 100 {
			t.Errorf("a lane keeps %d bytes of its name", len(key))
		}
	}
}
