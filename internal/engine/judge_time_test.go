package engine_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// slowFilters has every filter take every message for one unit, after as long as its text says.
// The time is that of the test's own clock, so the machine's speed plays no part.
func slowFilters(worked *atomic.Int64) func(*engine.Config) {
	return func(c *engine.Config) {
		c.Subscribing.Compile = func(text string) (link.Filter, error) {
			takes, err := time.ParseDuration(text)
			return func(candidate *link.Candidate) (bool, error) {
				candidate.Cost++
				time.Sleep(takes)
				worked.Add(int64(takes))
				return true, nil
			}, err
		}
	}
}

func TestSenderDoesNotWaitForFiltersThatAreSlowerThanTheirPrice(t *testing.T) {
	const filters, takes = 10, 200 * time.Millisecond
	run(t, routed(engine.Mailbox, slowFilters(new(atomic.Int64))), func(t *testing.T, n *node) {
		for _, name := range series("s%d", filters) {
			n.subscribe(name, filtered(into(name), takes.String()))
		}
		for i, most := range []time.Duration{takes, takes, 0} {
			began := time.Now()
			n.send(fmt.Sprint("g/", i+1))
			if waited := time.Since(began); waited > most {
				t.Errorf("message %d waited %v for filters", i+1, waited)
			}
			time.Sleep(time.Minute)
		}
		for _, name := range series("s%d", filters) {
			n.wantCopies(name, "1@1", "2@1", "3@1")
		}
	})
}

func TestCatchingUpRestsAsLongAsItsFiltersReallyTook(t *testing.T) {
	var worked atomic.Int64
	run(t, routed(engine.Mailbox, slowFilters(&worked)), func(t *testing.T, n *node) {
		n.subscribe("s", filtered(into("x"), "100ms"))
		began := time.Now()
		n.check(n.sendBatch(series("g/%d", 100)...))
		time.Sleep(5 * time.Second)
		if share := float64(worked.Load()) / float64(time.Since(began)); share > 0.55 {
			t.Errorf("the filter ran for %.2f of the time", share)
		}
		n.want(versions(n.collect("x", 100)), series("%d@1", 100)...)
	})
}

func TestOneRunThatWasHeldUpDoesNotMakeAFilterCostly(t *testing.T) {
	var runs atomic.Int64
	run(t, routed(engine.Mailbox, pricedFilters(func(int) {
		if runs.Add(1) == 1 {
			time.Sleep(time.Second)
		}
	})), func(t *testing.T, n *node) {
		n.subscribe("s", filtered(into("x"), "1"))
		n.send("1")
		n.check(n.sendBatch(series("g/later%d", 1000)...))
		if behind := n.subscription("s").Unjudged; behind != 0 {
			t.Errorf("the subscription is %d messages behind", behind)
		}
	})
}

func TestFilterThatGivesUpInARequestIsRunAgainToItsEnd(t *testing.T) {
	impatient := func(c *engine.Config) {
		c.Subscribing.Compile = func(string) (link.Filter, error) {
			return func(candidate *link.Candidate) (bool, error) {
				if candidate.Patience > 0 {
					time.Sleep(candidate.Patience)
					return false, link.ErrGaveUp
				}
				time.Sleep(time.Second)
				return true, nil
			}, nil
		}
	}
	run(t, routed(engine.Mailbox, impatient), func(t *testing.T, n *node) {
		n.subscribe("s", filtered(into("x"), "slow"))
		began := time.Now()
		n.sendAll("g/1", "g/2", "g/3")
		if waited := time.Since(began); waited >= time.Second {
			t.Errorf("the sender waited %v", waited)
		}
		n.want(versions(n.collect("x", 3)), "1@1", "2@1", "3@1")
	})
}

func TestPartyWithSlowFiltersGetsNoMoreTimeThanAnotherThatIsBehind(t *testing.T) {
	run(t, routed(engine.Mailbox, slowFilters(new(atomic.Int64))), func(t *testing.T, n *node) {
		n.subscribe("slow", filtered(into("x"), "1s"))
		other := named("quick")
		other.Party = "q"
		_, _, err := n.Subscribe(t.Context(), other, filtered(into("y"), "2ms"))
		n.check(err)
		n.check(n.sendBatch(series("g/%d", 100)...))
		time.Sleep(5 * time.Second)
		n.want(versions(n.drain("y")), series("%d@1", 100)...)
		time.Sleep(5 * time.Minute)
		n.want(versions(n.drain("x")), series("%d@1", 100)...)
	})
}
