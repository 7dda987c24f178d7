package engine_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

func TestSubscriptionMissesNothingThatAMissingNumberReleasesAtTheFloor(t *testing.T) {
	const count = 30
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		payload := carrying(strings.Repeat("x", 100<<10))
		texts := series("g/%d", count)
		for i := 1; i < count; i++ {
			n.send(texts[i], numbered(uint64(i+1)), payload)
		}
		n.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1, TotalBytes: 1 << 30})
		time.Sleep(2500 * time.Millisecond)
		n.check(n.Save(t.Context(), link.Checkpoint{Key: "k", New: []byte("the last byte")}))
		n.refused(n.Ready(), hop.DiskFull)

		n.send(texts[0], numbered(1), payload)
		time.Sleep(100 * time.Millisecond)
		if s := n.subscription("s"); s.Copied == count {
			t.Error("every copy was made at once, although the disk has no room")
		}
		n.want(ids(n.drain("b")), series("%d", count)...)
		n.want(versions(n.collect("x", count)), series("%d@1", count)...)
	})
}

func TestSubscriptionThatIsBehindMissesMessagesBeyondItsShareOfTheDisk(t *testing.T) {
	run(t, routed(engine.Mailbox, pricedFilters(func(int) {})), func(t *testing.T, n *node) {
		const count = 45
		n.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 4 << 20, TotalBytes: 1 << 30})
		time.Sleep(2 * time.Second)
		n.subscribe("s", filtered(into("x"), "50000"))
		// The clock stands still, so the filter gets no further.
		for _, text := range series("g/%d", count) {
			n.send(text, carrying(strings.Repeat("x", 64<<10)))
			n.drain("b")
		}
		s := n.subscription("s")
		if s.OverQuota.Count == 0 || s.Copied+s.Unjudged+s.OverQuota.Count != count {
			t.Errorf("%d copied, %d unjudged and %d missed", s.Copied, s.Unjudged, s.OverQuota.Count)
		}
	})
}

func TestSubscriptionCatchesUpUnderASteadyLoad(t *testing.T) {
	var meanwhile func()
	run(t, routed(engine.Mailbox, pricedFilters(func(int) { meanwhile() })), func(t *testing.T, n *node) {
		n.subscribe("s", filtered(into("x"), "10"))
		// Each time that the filter runs in the background, another message comes.
		next := series("h/next%d", 50)
		var sending atomic.Bool
		var sent atomic.Int64
		meanwhile = func() {}
		n.send("g/2", numbered(2))
		meanwhile = func() {
			if n.subscription("s").Unjudged == 0 || sent.Load() == int64(len(next)) || sending.Swap(true) {
				return
			}
			text, done := next[sent.Add(1)-1], make(chan struct{})
			go func() {
				defer close(done)
				_, _ = n.try(text)
				sending.Store(false)
			}()
			// It cannot come while the writer itself runs the filter.
			select {
			case <-done:
			case <-time.After(time.Second):
			}
		}
		n.send("g/1", numbered(1))
		time.Sleep(5 * time.Second)
		if s := n.subscription("s"); sent.Load() > 5 || s.Copied != uint64(2+sent.Load()) {
			t.Errorf("it was behind for %d messages, and has %d copies", sent.Load(), s.Copied)
		}
	})
}

func TestLaterPartyGetsNoCopyThatTheEarlierOneHadYetToJudge(t *testing.T) {
	const count = 30
	withGeneration := func(generation int) engine.Config {
		return routed(engine.Mailbox, pricedFilters(func(int) {}), func(c *engine.Config) {
			c.Parties = map[string]engine.Party{
				"a": {MaySendTo: pattern.List{"b"}, Terms: engine.DefaultTerms()},
				"b": {Terms: engine.DefaultTerms()},
				"x": {Generation: generation, Terms: engine.DefaultTerms()},
			}
		})
	}
	run(t, withGeneration(0), func(t *testing.T, n *node) {
		asked := named("s")
		asked.Party = engine.Operator
		_, _, err := n.Subscribe(t.Context(), asked, filtered(into("x"), "50000"))
		n.check(err)
		n.check(n.sendBatch(series("%d", count)...))
		n.check(n.restartWith(withGeneration(1)))
		time.Sleep(time.Second)
		page, err := n.Subscriptions("", engine.Paging{})
		n.check(err)
		if s := page.Items[0]; s.Unjudged != 0 || s.Backlog != count || s.Consumers[0].Queued != 0 {
			t.Errorf("want %d dead letters, got %+v", count, s)
		}
	})
}

func TestSubscriptionThatStaysBehindSaysSo(t *testing.T) {
	var meanwhile func()
	run(t, routed(engine.Mailbox, pricedFilters(func(int) { meanwhile() })), func(t *testing.T, n *node) {
		meanwhile = func() {}
		n.subscribe("s", filtered(into("x"), "50000"))
		n.send("1")
		meanwhile = func() { time.Sleep(65 * time.Second) }
		n.send("2")
		for _, want := range []engine.SubscriptionState{"active", "behind", "active"} {
			time.Sleep(31 * time.Second)
			if s := n.subscription("s"); s.State != want {
				t.Errorf("it is %s, want %s", s.State, want)
			}
		}
	})
}
