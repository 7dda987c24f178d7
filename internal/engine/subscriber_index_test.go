package engine_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit"
)

func TestChangingOneSubscriptionDoesNotIndexTheOthersAgain(t *testing.T) {
	testkit.Bulky(t)
	const others = 400
	run(t, unrouted(), func(t *testing.T, n *node) {
		n.subscribe("s", into("x"))
		allocations := func() float64 {
			return testing.AllocsPerRun(10, func() {
				for _, paused := range []bool{true, false, false} {
					_, err := n.PauseSubscription(t.Context(), named("s"), paused)
					n.check(err)
				}
			})
		}
		alone := allocations()
		for _, name := range series("r%d", others) {
			d := into("x")
			d.Recipient = name
			n.subscribe(name, d)
		}
		if more := allocations() - alone; more > others/2 {
			t.Errorf("beside %d other subscriptions, the changes made %.0f more allocations", others, more)
		}
	})
}

func TestIndexOfSubscriptionsIsAfterEachChangeAsAStartWouldMakeIt(t *testing.T) {
	withMax := func(most int) engine.Config {
		return unrouted(func(c *engine.Config) { c.Subscribing.Defaults.Max = most })
	}
	run(t, withMax(6), func(t *testing.T, n *node) {
		random := rand.New(rand.NewPCG(1, 2))
		for step := range 300 {
			if step == 150 {
				n.check(n.restartWith(withMax(2)))
			}
			asked := named(fmt.Sprint("s", random.IntN(5)))
			asked.Party = fmt.Sprint("p", random.IntN(2))
			d := []engine.Definition{into("x"), into("y"), into("a"), hooked("http://h/")}[random.IntN(4)]
			d.Recipient = []string{"b", "c"}[random.IntN(2)]
			// Many of these are refused, which must leave the index right too.
			switch random.IntN(6) {
			case 0:
				_, _ = n.Unsubscribe(t.Context(), asked, random.IntN(2) == 0)
			case 1:
				_, _ = n.PauseSubscription(t.Context(), asked, random.IntN(2) == 0)
			case 2:
				_, _ = n.try(fmt.Sprint(step))
			default:
				_, _, _ = n.Subscribe(t.Context(), asked, d)
			}
			if !n.IndexIsAsNew() {
				t.Fatalf("the index is wrong after step %d", step)
			}
		}
	})
}
