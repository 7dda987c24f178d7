package engine_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// endlessOnce has the first conversion of the message "slow" go on until it is cut off.
func endlessOnce() func(*engine.Config) {
	first := true
	return func(c *engine.Config) {
		c.Routes[0].Convert = func(ctx context.Context, m *link.Message) error {
			if m.ID != "slow" || !first {
				return nil
			}
			first = false
			<-ctx.Done()
			return ctx.Err()
		}
	}
}

func TestConversionThatIsCutOffFailsNoMessage(t *testing.T) {
	t.Run("webhook", func(t *testing.T) {
		run(t, routed(engine.Webhook, endlessOnce()), func(t *testing.T, n *node) {
			n.sendAll("g/slow", "g/next")
			r := &receiver{}
			calls, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			n.RunCourier(calls, calls, engine.Webhook, "b", r, 8)
			n.wantTrail("slow", hop.Stored, "stored")
			n.deliverTo(r, time.Second)
			n.want(r.got(""), "slow", "next")
		})
	})
	t.Run("Kafka", func(t *testing.T) {
		run(t, routed(engine.Kafka, endlessOnce()), func(t *testing.T, n *node) {
			n.sendAll("g/first", "g/slow", "g/next")
			s := n.resume(engine.Kafka, 0)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := s.Next(ctx, link.Limit{Messages: 10, Bytes: 1 << 20})
			n.refused(err, hop.Unavailable)
			n.want(n.flush(s), "first", "slow", "next")
		})
	})
	t.Run("mailbox", func(t *testing.T) {
		run(t, routed(engine.Mailbox, endlessOnce()), func(t *testing.T, n *node) {
			n.sendAll("first", "slow", "next")
			pulled := make(chan error)
			go func() {
				_, err := n.Pull(t.Context(), "b", "b", engine.Pull{Max: 10})
				pulled <- err
			}()
			synctest.Wait()
			n.Engine.Close()
			n.refused(<-pulled, hop.Unavailable)
			n.powerCut()
			n.want(ids(n.drain("b")), "first", "slow", "next")
		})
	})
}

// slowToFail has the conversion of each message from "a" take a while, and then fail.
func slowToFail(c *engine.Config) {
	c.Routes[0].Convert = func(_ context.Context, m *link.Message) error {
		if m.From != "a" {
			return nil
		}
		time.Sleep(20 * time.Millisecond)
		return hop.Errorf(hop.ConversionFailed, "too large")
	}
}

func fromOther(s *link.Submission) { s.From = "other" }

func TestSendersTakeTurnsAtAMailboxThatConverts(t *testing.T) {
	// The first backlog fits into one pull together with the other sender's message.
	for _, backlog := range []int{90, 300} {
		run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
			n.pull("b", 1)
			config := routed(engine.Mailbox, slowToFail)
			config.MaxPayload = 1 << 20
			n.check(n.reloadWith(config))
			n.sendAll(series("bad%d", backlog)...)
			n.send("good", fromOther)
			n.want(ids(n.pull("b", 100).Messages), "good")
		})
	}
}

func TestMailboxThatConvertsFillsAPullFromAllSendersAndKeepsGroupsOverARestart(t *testing.T) {
	asItIs := func(c *engine.Config) {
		c.Routes[0].Convert = func(context.Context, *link.Message) error { return nil }
	}
	run(t, routed(engine.Mailbox, asItIs), func(t *testing.T, n *node) {
		n.send("g/1")
		n.send("g/2", fromOther)
		first := n.pull("b", 10)
		n.want(ids(first.Messages), "1", "2")
		n.send("g/3")
		n.send("g/4", fromOther)
		n.send("free", fromOther)
		n.powerCut()
		n.want(ids(n.pull("b", 10).Messages), "free")
		n.ack("b", first)
		n.want(slices.Sorted(slices.Values(ids(n.drain("b")))), "3", "4")
	})
}

func TestConversionThatOutlastsItsReaderCountsAsAnAttempt(t *testing.T) {
	slow := func(c *engine.Config) {
		c.Routes[0].Convert = func(context.Context, *link.Message) error {
			time.Sleep(11 * time.Second)
			return nil
		}
	}
	run(t, routed(engine.Mailbox, slow), func(t *testing.T, n *node) {
		n.send("slow")
		impatient, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, _ = n.Pull(impatient, "b", "b", engine.Pull{Max: 1})
		time.Sleep(2 * time.Minute)
		if got := n.pull("b", 1).Messages; len(got) != 1 || got[0].Attempt != 2 {
			t.Errorf("the next pull got %+v", got)
		}
	})
}
