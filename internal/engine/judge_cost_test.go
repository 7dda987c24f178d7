package engine_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// pricedFilters has every filter take every message, for the cost that its text gives and without the work.
func pricedFilters(ran func(cost int)) func(*engine.Config) {
	return func(c *engine.Config) {
		c.Subscribing.Compile = func(text string) (link.Filter, error) {
			var cost int
			_, err := fmt.Sscan(text, &cost)
			return func(candidate *link.Candidate) (bool, error) {
				candidate.Cost += cost
				ran(cost)
				return true, nil
			}, err
		}
	}
}

func (n *node) sendBatch(texts ...string) error {
	request := link.Request{Way: link.FromParty}
	for _, text := range texts {
		request.Messages = append(request.Messages, submission(text))
	}
	_, err := n.Accept(n.t.Context(), request)
	return err
}

// collect reads a mailbox until it has given so many messages, or for a minute.
func (n *node) collect(mailbox string, count int) (messages []link.Message) {
	for began := time.Now(); len(messages) < count && time.Since(began) < time.Minute; time.Sleep(100 * time.Millisecond) {
		messages = append(messages, n.drain(mailbox)...)
	}
	return messages
}

func TestRequestWaitsForFewOfManyCostlyFiltersAndLosesNoCopy(t *testing.T) {
	const filters = 100
	var spent atomic.Int64
	run(t, routed(engine.Mailbox, pricedFilters(func(cost int) { spent.Add(int64(cost)) })), func(t *testing.T, n *node) {
		for _, name := range series("s%d", filters) {
			n.subscribe(name, filtered(into("x"), "49000"))
		}
		n.check(n.sendBatch("1", "2", "3"))
		if spent.Load() > 700_000 {
			t.Errorf("the request cost %d", spent.Load())
		}
		for mailbox, want := range map[string]int{"b": 3, "x": 3 * filters} {
			if got := n.collect(mailbox, want); len(got) != want {
				t.Errorf("%s got %d messages, want %d", mailbox, len(got), want)
			}
		}
	})
}

func TestBatchDoesNotWaitForCostlyFiltersAndLosesNoCopy(t *testing.T) {
	const count, cost = 100, 49_000
	for _, format := range []string{"%d", "g/%d"} {
		var spent atomic.Int64
		run(t, routed(engine.Mailbox, pricedFilters(func(cost int) { spent.Add(int64(cost)) })), func(t *testing.T, n *node) {
			for _, name := range []string{"x", "y", "z"} {
				n.subscribe(name, filtered(into(name), fmt.Sprint(cost)))
			}
			n.check(n.sendBatch(series(format, count)...))
			if spent.Load() > 1_000_000 {
				t.Errorf("the request cost %d", spent.Load())
			}
			n.powerCut()
			got := ids(n.collect("b", count))
			if len(got) != count {
				t.Errorf("%d messages arrived", len(got))
			}
			var originals []string
			for _, m := range n.collect("z", count) {
				originals = append(originals, m.Original)
			}
			if len(originals) != count || spent.Load() > 3*(count+2)*cost {
				t.Errorf("%d copies cost %d", len(originals), spent.Load())
			}
			if format != "%d" {
				n.want(got, series("%d", count)...)
				n.want(originals, got...)
			}
		})
	}
}

func TestCostlyFiltersKeepNeitherSenderNorRecipientNorOtherSubscribersWaiting(t *testing.T) {
	run(t, routed(engine.Mailbox, pricedFilters(func(int) {})), func(t *testing.T, n *node) {
		for _, name := range series("s%d", 4) {
			n.subscribe(name, filtered(into("x"), "49000"))
		}
		n.subscribe("plain", into("y"))
		n.check(n.sendBatch(series("g/first%d", 1000)...))
		n.check(n.sendBatch(series("g/second%d", 10)...))
		n.want(ids(n.drain("b")), append(series("first%d", 1000), series("second%d", 10)...)...)
		if copied := n.subscription("plain").Copied; copied != 1010 {
			t.Errorf("the subscription without a filter has %d copies", copied)
		}
	})
}

func TestMessagesThatWaitForAFilterAreJudgedByTheVersionOfTheirTime(t *testing.T) {
	run(t, routed(engine.Mailbox, pricedFilters(func(int) {})), func(t *testing.T, n *node) {
		n.subscribe("s", filtered(into("x"), "50000"))
		n.check(n.sendBatch(series("g/%d", 20)...))
		moved := into("y")
		moved.Continuity = engine.Continuity{engine.ConsumerReference: engine.Atomic}
		n.subscribe("s", moved)
		n.send("g/later")
		_, err := n.Unsubscribe(t.Context(), named("s"), false)
		n.check(err)
		n.send("g/never")
		n.powerCut()
		n.want(versions(n.collect("x", 20)), series("%d@1", 20)...)
		n.want(versions(n.collect("y", 1)), "later@2")
	})
}

func TestSubscriberWhoKeepsChangingItsFiltersCannotKeepARequestJudging(t *testing.T) {
	const filters, mostRuns = 4, 100
	var meanwhile func()
	run(t, routed(engine.Mailbox, pricedFilters(func(int) { meanwhile() })), func(t *testing.T, n *node) {
		change := func(round int64) {
			for i := range filters {
				_, _, _ = n.Subscribe(t.Context(), named(fmt.Sprint(i)), filtered(into("x"), fmt.Sprint(30_000+round)))
			}
		}
		change(0)
		var runs atomic.Int64
		var answered atomic.Bool
		meanwhile = func() {
			round := runs.Add(1)
			if answered.Load() || round > mostRuns {
				return
			}
			changed := make(chan struct{})
			go func() {
				defer close(changed)
				change(round)
			}()
			// The change cannot be made while the writer itself runs the filter.
			select {
			case <-changed:
			case <-time.After(time.Second):
			}
		}
		n.send("1")
		answered.Store(true)
		if runs.Load() > 6*filters {
			t.Errorf("%d filters ran %d times", filters, runs.Load())
		}
		if got := n.collect("x", filters); len(got) != filters {
			t.Errorf("%d copies were made", len(got))
		}
	})
}
