package engine_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/filter"
	"github.com/relay/relay/internal/link"
)

// compilingWith has a node use another compiler of filters, as an earlier release did.
func compilingWith(compile func(string) (link.Filter, error)) engine.Config {
	return unrouted(func(c *engine.Config) { c.Subscribing.Compile = compile })
}

func takesAll(string) (link.Filter, error) {
	return func(*link.Candidate) (bool, error) { return true, nil }, nil
}

func TestStoredFilterThatIsNowRefusedShowsAsFailing(t *testing.T) {
	run(t, compilingWith(takesAll), func(t *testing.T, n *node) {
		doubling := filtered(into("m"), "[1]"+strings.Repeat(".map(x,{x:x})", 17)+".size()>0")
		n.subscribe("old", doubling)
		n.subscribe("sound", filtered(into("other"), "true"))
		n.check(n.restartWith(compilingWith(filter.Compile)))
		if s := n.subscription("old"); s.State != "failing" || !strings.Contains(s.Reason, "16 deep") {
			t.Fatalf("the subscription is %s: %s", s.State, s.Reason)
		}
		n.send("one")
		synctest.Wait() // a long filter has its first run in the background
		if old, sound := n.subscription("old"), n.subscription("sound"); old.FilterFailures.Count != 1 || old.Copied != 0 || sound.Copied != 1 {
			t.Errorf("got %+v and %+v", old, sound)
		}
		if s := n.subscribe("old", filtered(doubling, "true")); s.State != engine.SubscriptionActive {
			t.Errorf("with a new filter it is %s", s.State)
		}
	})
}

func TestSlowStoredFilterDelaysNeitherAStartNorOtherRecipients(t *testing.T) {
	run(t, compilingWith(takesAll), func(t *testing.T, n *node) {
		n.subscribe("slow", filtered(into("m"), "true"))
		began := time.Now()
		n.check(n.restartWith(compilingWith(func(text string) (link.Filter, error) {
			time.Sleep(40 * time.Second)
			return takesAll(text)
		})))
		n.send("one", func(s *link.Submission) { s.To = "a" })
		if took := time.Since(began); took > time.Second {
			t.Errorf("it took %s", took)
		}
	})
}

func TestFewLargeBodiesAreDecodedForFiltersAtOnce(t *testing.T) {
	var running, crowded atomic.Int32
	slow := func(string) (link.Filter, error) {
		return func(*link.Candidate) (bool, error) {
			if running.Add(1) > 2 {
				crowded.Add(1)
			}
			defer running.Add(-1)
			time.Sleep(100 * time.Millisecond)
			return true, nil
		}, nil
	}
	run(t, compilingWith(slow), func(t *testing.T, n *node) {
		n.subscribe("s", filtered(into("m"), "size(body) > 0"))
		var senders sync.WaitGroup
		for i := range 20 {
			senders.Go(func() { n.send(fmt.Sprint(i), carrying("["+strings.Repeat(`{"a":0},`, 30_000)+"0]")) })
		}
		senders.Wait()
		// What found no room is judged in the background.
		time.Sleep(time.Minute)
		if copied := n.subscription("s").Copied; crowded.Load() > 0 || copied != 20 {
			t.Errorf("%d bodies were decoded beside two others, and %d copied", crowded.Load(), copied)
		}
	})
}

func TestNoRequestWaitsForALongStoredFilterToCompile(t *testing.T) {
	run(t, compilingWith(takesAll), func(t *testing.T, n *node) {
		n.subscribe("long", filtered(into("m"), strings.Repeat("true && ", 100)+"true"))
		answered := make(chan struct{})
		n.check(n.restartWith(compilingWith(func(string) (link.Filter, error) {
			// Whoever runs it first has had to wait until it was compiled.
			return func(*link.Candidate) (bool, error) {
				select {
				case <-answered:
				case <-time.After(time.Second):
					t.Error("the request waited for the filter")
				}
				return true, nil
			}, nil
		})))
		n.send("one")
		close(answered)
		n.want(versions(n.collect("m", 1)), "one@1")
	})
}
