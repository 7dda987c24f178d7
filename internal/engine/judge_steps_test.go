package engine_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/filter"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

// costlyFilter takes every message, for about a third of the most that a filter may cost.
var costlyFilter = fmt.Sprintf("%s.all(x, %[1]s.all(y, x == y))", "["+strings.Repeat("1,", 49)+"1]")

// countingRuns has before called ahead of each run of a filter.
func countingRuns(before func()) func(*engine.Config) {
	return func(c *engine.Config) {
		c.Subscribing.Compile = func(text string) (link.Filter, error) {
			compiled, err := filter.Compile(text)
			return func(candidate *link.Candidate) (bool, error) {
				before()
				return compiled(candidate)
			}, err
		}
	}
}

func (n *node) subscribeCostly(recipient string, count int) {
	for i := range count {
		d := filtered(into(fmt.Sprint("x", i)), costlyFilter)
		d.Recipient = recipient
		n.subscribe(fmt.Sprint("s", i), d)
	}
}

func TestNoChangeRunsManyCostlyFilters(t *testing.T) {
	const filters, mostInAChange = 10, 5
	var runs atomic.Int64
	config := routed(engine.Mailbox, countingRuns(func() { runs.Add(1) }))
	t.Run("when a gap closes", func(t *testing.T) {
		run(t, config, func(t *testing.T, n *node) {
			n.subscribeCostly("b", filters)
			n.send("g/2", numbered(2))
			n.send("g/3", numbered(3))
			runs.Store(0)
			n.send("g/1", numbered(1))
			synctest.Wait()
			if onTheWriter := runs.Load() - filters; onTheWriter > mostInAChange {
				t.Errorf("the writer ran %d filters without a pause", onTheWriter)
			}
			n.send("g/4", numbered(4))
			n.powerCut()
			time.Sleep(time.Second)
			n.want(ids(n.drain("b")), "1", "2", "3", "4")
			n.wantCopies("x0", "1@1", "2@1", "3@1", "4@1")
			n.wantCopies("x9", "1@1", "2@1", "3@1", "4@1")
		})
	})
	config.Defaults.NotifyDelivery = true
	t.Run("when notices are made", func(t *testing.T) {
		run(t, config, func(t *testing.T, n *node) {
			n.subscribeCostly("a", filters)
			n.sendAll("g/1", "g/2", "g/3")
			lease := n.pull("b", 3)
			runs.Store(0)
			n.ack("b", lease)
			if runs.Load() > 3*mostInAChange {
				t.Errorf("the writer ran %d filters without a pause", runs.Load())
			}
			time.Sleep(time.Second)
			for _, mailbox := range []string{"a", "x0", "x9"} {
				if got := n.drain(mailbox); len(got) != 3 {
					t.Errorf("%s got %v", mailbox, ids(got))
				}
			}
		})
	})
}

func TestChangesOfASubscriptionMoveNoCostlyFilterToTheWriter(t *testing.T) {
	var meanwhile func()
	run(t, routed(engine.Mailbox, countingRuns(func() { meanwhile() })), func(t *testing.T, n *node) {
		const filters = 10
		n.subscribeCostly("b", filters)
		runs := 0
		meanwhile = func() {
			runs++
			paused := make(chan struct{})
			go func() {
				defer close(paused)
				_, _ = n.PauseSubscription(t.Context(), named("s0"), false)
			}()
			select {
			case <-paused:
			case <-time.After(time.Second):
				t.Errorf("run %d of a filter held up the writer", runs)
			}
		}
		n.send("1")
		for i := range filters {
			n.want(versions(n.collect(fmt.Sprint("x", i), 1)), "1@1")
		}
		if runs != filters {
			t.Errorf("%d filters ran %d times", filters, runs)
		}
	})
}

func TestRequestThatIsGivenUpRunsNoFurtherFilters(t *testing.T) {
	var meanwhile func()
	run(t, routed(engine.Mailbox, countingRuns(func() { meanwhile() })), func(t *testing.T, n *node) {
		n.subscribeCostly("b", 1)
		ctx, giveUp := context.WithCancel(t.Context())
		runs := 0
		meanwhile = func() {
			runs++
			giveUp()
		}
		_, err := n.Accept(ctx, link.Request{Way: link.FromParty, Messages: []link.Submission{submission("1"), submission("2"), submission("3")}})
		if err == nil || runs != 1 {
			t.Errorf("the filter ran %d times, and the request ended with %v", runs, err)
		}
	})
}

func TestNoFilterRunsOnTheWriterForASubscriptionThatCatchesUp(t *testing.T) {
	var meanwhile func()
	run(t, routed(engine.Mailbox, pricedFilters(func(int) { meanwhile() })), func(t *testing.T, n *node) {
		meanwhile = func() {}
		n.subscribe("s", filtered(into("x"), "10"))
		n.send("g/2", numbered(2))
		var sent atomic.Bool
		meanwhile = func() {
			// This message comes during a step, and so is left for the step's end.
			if n.subscription("s").Unjudged > 0 && !sent.Swap(true) {
				_, _ = n.try("h/3")
			}
			written := make(chan struct{})
			go func() {
				defer close(written)
				_, _ = n.PauseSubscription(t.Context(), named("s"), false)
			}()
			select {
			case <-written:
			case <-time.After(time.Second):
				t.Error("a filter held up the writer")
			}
		}
		n.send("g/1", numbered(1))
		n.want(versions(n.collect("x", 3)), "1@1", "2@1", "3@1")
	})
}

func TestVerdictOnARefusedMessageIsNotTakenForTheNextOne(t *testing.T) {
	var meanwhile func()
	run(t, routed(engine.Mailbox, countingRuns(func() { meanwhile() })), func(t *testing.T, n *node) {
		meanwhile = func() {}
		n.subscribe("s", filtered(into("x"), `envelope.id != "unwanted"`))
		n.send("g/2", numbered(2))
		n.send("h/4", numbered(2))
		var sent atomic.Bool
		meanwhile = func() {
			if n.subscription("s").Unjudged == 0 || sent.Swap(true) {
				return
			}
			// The second message conflicts with an earlier one, so the whole batch is refused.
			if n.sendBatch("i/first", "i/unwanted", "i/2") == nil {
				t.Error("the batch was accepted")
			}
			// This releases a message that no request has judged, at the place that "unwanted" had.
			_, _ = n.try("h/3", numbered(1))
		}
		n.send("g/1", numbered(1))
		n.want(versions(n.collect("x", 4)), "1@1", "2@1", "3@1", "4@1")
	})
}

func TestSenderDoesNotWaitForTheMemoryOfFilters(t *testing.T) {
	run(t, unrouted(countingRuns(func() {})), func(t *testing.T, n *node) {
		d := into("x")
		d.Filter = "body.size() > 0"
		n.subscribe("s", d)
		var held []*memory.Claim
		for _, holder := range []string{"slow", "b"} {
			held = append(held, n.Memory().Filters.ClaimNow(holder, 1, 1<<30))
		}
		release := time.AfterFunc(time.Minute, func() {
			for _, claim := range held {
				claim.Release()
			}
		})
		defer release.Stop()
		began := time.Now()
		n.send("1", carrying("["+strings.Repeat("1,", 50_000)+"1]"), func(s *link.Submission) { s.ContentType = "application/json" })
		if waited := time.Since(began); waited > time.Second {
			t.Errorf("the sender waited %v", waited)
		}
		time.Sleep(2 * time.Minute)
		if got := n.drain("x"); len(got) != 1 {
			t.Errorf("the subscriber got %d copies", len(got))
		}
	})
}
