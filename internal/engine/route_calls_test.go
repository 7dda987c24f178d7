package engine_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

// A countingCourier counts its calls, which hang until letGo is closed.
type countingCourier struct {
	calls atomic.Int64
	letGo chan struct{}
}

func (c *countingCourier) Carry(context.Context, *link.Message) link.Result {
	c.calls.Add(1)
	<-c.letGo
	return link.Result{Verdict: link.Done}
}

func TestCallsOfAllRoutesAreBoundedAndEachKeepsItsConcurrencyAlone(t *testing.T) {
	for _, c := range []struct{ routes, concurrency, least, most int }{{40, 32, 500, 750}, {1, 1000, 875, 1000}} {
		withRoutes := func(config *engine.Config) {
			for i := range c.routes {
				name := fmt.Sprint("r", i)
				config.Routes = append(config.Routes, engine.Route{To: pattern.Pattern(name), Kind: engine.Webhook, Name: name})
			}
		}
		run(t, routed(engine.Mailbox, withRoutes), func(t *testing.T, n *node) {
			courier := &countingCourier{letGo: make(chan struct{})}
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			defer running.Wait()
			defer cancel()
			for i := range c.routes {
				name, request := fmt.Sprint("r", i), link.Request{Way: link.FromParty}
				for j := range c.concurrency {
					request.Messages = append(request.Messages, link.Submission{Envelope: hop.Envelope{ID: fmt.Sprint(name, "-", j), From: "a", To: name}, Payload: link.Bytes(nil)})
				}
				_, err := n.Accept(ctx, request)
				n.check(err)
				before := courier.calls.Load()
				running.Go(func() { n.RunCourier(ctx, ctx, engine.Webhook, name, courier, c.concurrency) })
				synctest.Wait()
				if courier.calls.Load() == before {
					t.Errorf("%s has got no call", name)
				}
			}
			if calls := int(courier.calls.Load()); calls < c.least || calls > c.most {
				t.Errorf("%d routes have %d calls under way", c.routes, calls)
			}
			close(courier.letGo)
			synctest.Wait()
			if calls := int(courier.calls.Load()); calls != c.routes*c.concurrency {
				t.Errorf("%d calls were made in the end", calls)
			}
		})
	}
}
