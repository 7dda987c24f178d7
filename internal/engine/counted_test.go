package engine_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

func TestNewDuplicateCountForgetsNoIDBeforeItsTime(t *testing.T) {
	counting := routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.Window.Count = 5 })
	run(t, counting, func(t *testing.T, n *node) {
		n.sendAll(series("old%d", 10)...)
		n.check(n.restartWith(routed(engine.Mailbox)))
		n.send("order")
		n.drain("b")
		n.check(n.restartWith(counting))
		if !n.send("order").Duplicate {
			t.Error("the sender's latest id was forgotten")
		}
		n.sendAll(series("new%d", 5)...)
		if n.send("order").Duplicate {
			t.Error("the id is remembered after five newer ones")
		}
	})
}

func TestReplaysTakeNothingFromTheirSendersQuota(t *testing.T) {
	run(t, routed(engine.Mailbox, withQuota(1000)), func(t *testing.T, n *node) {
		for _, id := range series("m%d", 5) {
			n.send(id)
			n.drain("b")
			_, err := n.Replay(t.Context(), "operator", ref(id))
			n.check(err)
			n.drain("b")
		}
		_, err := n.ReplayRange(t.Context(), "operator", engine.ReplayRange{To: "b", Until: time.Now().Add(time.Hour)})
		n.check(err)
		n.send("next")
		n.verify()
		if got := n.drain("b"); len(got) != 6 {
			t.Errorf("%d messages were delivered, not five replays and a new one", len(got))
		}
	})
}

// stayDown stops the node for a while, which costs no ticks.
func (n *node) stayDown(duration time.Duration, config engine.Config) {
	n.Close()
	time.Sleep(duration)
	n.check(n.restartWith(config))
	time.Sleep(time.Second)
}

func TestFarExpiryLeavesNoTimerBehindItsMessageAndStillComes(t *testing.T) {
	const day = 24 * time.Hour
	config := routed(engine.Mailbox)
	run(t, config, func(t *testing.T, n *node) {
		n.send("delivered", expiring(100*365*day))
		n.drain("b")
		n.send("waiting", expiring(10*day))
		n.stayDown(8*day, config)
		n.wantTrail("waiting", hop.Stored, "stored")
		n.stayDown(2*day, config)
		n.wantTrail("waiting", hop.Failed, "stored", "failed:Expired")
		n.check(n.Journal.View(func(r *journal.Reader) error {
			for timer := range store.Read(r).Timers(0) {
				t.Errorf("a timer for %q is left", timer.Subject)
			}
			return nil
		}))
	})
}

func TestSlowConversionsDoNotAddUpInOnePull(t *testing.T) {
	const each = 5 * time.Second
	slow := routed(engine.Mailbox, func(c *engine.Config) {
		c.Routes[0].Convert = func(_ context.Context, m *link.Message) error {
			time.Sleep(each)
			if strings.HasPrefix(m.ID, "bad") {
				return hop.Errorf(hop.ConversionFailed, "it is too large")
			}
			return nil
		}
	})
	for _, first := range []string{"bad%d", "good%d"} {
		run(t, slow, func(t *testing.T, n *node) {
			n.sendAll(series(first, 5)...)
			n.sendAll(series("g/%d", 5)...)
			var got []string
			for len(got) == 0 || got[len(got)-1] != "4" {
				began := time.Now()
				lease := n.pull("b", 100)
				if took := time.Since(began); took > 2*each {
					t.Fatalf("a pull took %s", took)
				}
				if lease.ID != "" {
					n.ack("b", lease)
				}
				got = append(got, ids(lease.Messages)...)
			}
			n.want(got[len(got)-5:], series("%d", 5)...)
			if count := len(got) + len(n.deadLetters()); count != 10 {
				t.Errorf("%d of 10 messages are accounted for", count)
			}
		})
	}
}
