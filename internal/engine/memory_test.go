package engine_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
)

// A hangingCourier answers once it is let go.
type hangingCourier struct {
	letGo chan struct{}
	calls atomic.Int32
	whole atomic.Int32
}

func (h *hangingCourier) Carry(ctx context.Context, m *link.Message) link.Result {
	h.calls.Add(1)
	select {
	case <-h.letGo:
	case <-ctx.Done():
		return link.Result{Verdict: link.Unanswered}
	}
	if data, _ := m.Payload.Bytes(); len(data) == largePayload {
		h.whole.Add(1)
	}
	return link.Result{Verdict: link.Done}
}

const largePayload = 1_000_000

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestCallsThatHangHoldBoundedMemoryAndAllArriveLater(t *testing.T) {
	testkit.Bulky(t)
	const count = 60
	run(t, routed(engine.Webhook), func(t *testing.T, n *node) {
		for i := range count {
			n.send(fmt.Sprint(i), carrying(strings.Repeat("x", largePayload)))
		}
		courier := &hangingCourier{letGo: make(chan struct{})}
		start := func() (stop func()) {
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { n.RunCourier(ctx, ctx, engine.Webhook, "b", courier, 2*count) })
			synctest.Wait()
			return func() {
				cancel()
				running.Wait()
			}
		}
		// The journal is in memory too, so what counts is what the end of the calls frees.
		stop := start()
		with := liveBytes()
		stop()
		if held := with - liveBytes(); held > 40<<20 {
			t.Errorf("the calls held %d MiB", held>>20)
		}
		defer start()()
		close(courier.letGo)
		synctest.Wait()
		if got := courier.whole.Load(); got != count {
			t.Errorf("%d arrived whole", got)
		}
	})
}

func TestCallsOfARouteThatConvertsHoldOnlyWhatTheyCarry(t *testing.T) {
	const count = 100
	converting := func(c *engine.Config) {
		c.Routes[0].Convert = func(_ context.Context, m *link.Message) error {
			m.Payload = link.Bytes([]byte("converted"))
			m.Digest = m.Payload.Digest()
			return nil
		}
	}
	run(t, routed(engine.Webhook, converting), func(t *testing.T, n *node) {
		for i := range count {
			n.send(fmt.Sprint(i))
		}
		courier := &hangingCourier{letGo: make(chan struct{})}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()
		running.Go(func() { n.RunCourier(ctx, ctx, engine.Webhook, "b", courier, count) })
		synctest.Wait()
		if got := courier.calls.Load(); got != count {
			t.Errorf("%d of %d calls are under way", got, count)
		}
	})
}

func everyNameAMailbox(c *engine.Config) {
	c.Routes = []engine.Route{{To: "*", Kind: engine.Mailbox, Name: "all"}}
}

func TestLeasesOfAllMailboxesCountTogether(t *testing.T) {
	testkit.Bulky(t)
	run(t, routed(engine.Mailbox, everyNameAMailbox), func(t *testing.T, n *node) {
		pull := func(mailbox string) engine.Lease {
			lease, err := n.Pull(t.Context(), mailbox, mailbox, engine.Pull{Max: 1000, Lease: time.Hour})
			n.check(err)
			return lease
		}
		fill := func(mailbox string) {
			var request link.Request
			for _, id := range series(mailbox+"-%d", 1000) {
				request.Messages = append(request.Messages, submission(id, func(s *link.Submission) { s.To = mailbox }))
			}
			_, err := n.Accept(t.Context(), request)
			n.check(err)
		}
		var last engine.Lease
		for _, mailbox := range series("m%d", 50) {
			fill(mailbox)
			last = pull(mailbox)
		}
		fill("late")
		if first, second := len(pull("late").Messages), len(pull("late").Messages); first != 100 || second != 0 {
			t.Fatalf("beside 50,000 leased messages, pulls got %d and %d", first, second)
		}
		_, err := n.Ack(t.Context(), "m49", "m49", last.ID, nil)
		n.check(err)
		if got := len(pull("late").Messages); got != 900 {
			t.Errorf("after an acknowledgement a pull got %d", got)
		}
	})
}

func TestPullsFromEverNewMailboxesHoldBoundedMemory(t *testing.T) {
	run(t, routed(engine.Mailbox, everyNameAMailbox), func(t *testing.T, n *node) {
		before := liveBytes()
		for i := range 20_000 {
			_, err := n.Pull(t.Context(), "a", fmt.Sprint(i), engine.Pull{})
			n.check(err)
		}
		if grown := liveBytes() - before; grown > 4<<20 {
			t.Errorf("the mailboxes hold %d MiB", grown>>20)
		}
	})
}
