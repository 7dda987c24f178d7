package peer_test

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

// trickle sends messages both ways over some time, and wants them once, in order, with their outcomes back.
func trickle(t *testing.T, d dmz, count int, between func(i int)) {
	t.Helper()
	flows := []flow{d.pulled(), d.pushed()}
	for i := 1; i < count; i += 5 {
		for _, f := range flows {
			f.send(i, i+4)
		}
		between(i)
	}
	for _, f := range flows {
		expect(t, f.recipient, numbers(1, count))
	}
	for _, f := range flows {
		for _, id := range numbers(1, count) {
			f.sender.Await(id, hop.Delivered)
		}
	}
}

func TestEachFaultOfTheNetworkLosesAndDoublesNothing(t *testing.T) {
	for name, fault := range lab.Faults {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				d := startDMZ(l, "limits: {batch: 2}", "")
				d.gateway.Meddle(lab.Sometimes(1, fault))
				trickle(t, d, 40, func(int) { time.Sleep(3 * time.Second) })
				// The id check would hide a channel that took a fault for a lost disk.
				equal(t, "starts over", len(d.edge.Logged(startsOver))+len(d.hub.Logged(startsOver)), 0)
			})
		})
	}
}

func TestAllFaultsTogetherWithPowerCutsLoseAndDoubleNothing(t *testing.T) {
	for seed := range testkit.Seeds(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				d, random := startDMZ(l, "limits: {batch: 2}", ""), rand.New(rand.NewPCG(seed, 1))
				d.gateway.Meddle(lab.Sometimes(seed))
				trickle(t, d, 60, func(int) {
					time.Sleep(time.Duration(random.IntN(4)) * 2 * time.Second)
					if i := random.IntN(5); i < 2 {
						[]*lab.Node{d.edge, d.hub}[i].Restart()
					}
				})
				equal(t, "starts over", len(d.edge.Logged(startsOver))+len(d.hub.Logged(startsOver)), 0)
			})
		})
	}
}

func TestEarlierResponseGivenAgainLosesAndDoublesNothing(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		d := startDMZ(l, "limits: {batch: 2}", "")
		d.gateway.Meddle(lab.Sometimes(1, func(call *lab.Call) *lab.Answer {
			alike := d.gateway.Calls(call.Operation)
			if earlier := alike[len(alike)/2].Answer(); earlier.Status != 0 {
				return earlier
			}
			return nil
		}))
		trickle(t, d, 40, func(int) { time.Sleep(3 * time.Second) })
	})
}

func TestBatchWhoseResponseWasLostIsNotSentAgain(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startDMZ(l, "", "").pushed()
		var lost atomic.Bool
		f.gateway.Meddle(func(call *lab.Call) *lab.Answer {
			if lost.Load() {
				return nil
			}
			if answer := call.Forward(); len(call.Messages) == 0 {
				return answer
			}
			lost.Store(true)
			return nil
		})
		f.send(1, 1)
		l.Await("the lost response", lost.Load)
		f.whileApart(f.hub.Restart)
		f.sender.Await("1", hop.Forwarded)
		expect(t, f.recipient, numbers(1, 1))
		equal(t, "batches", len(f.batches()), 1)
	})
}
