package engine_test

import (
	"context"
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
