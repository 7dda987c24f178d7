package peer_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestNegotiationTakesTheLowerLimitsAndTheHigherTimeout(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		d := startDMZ(l, "limits: {message: 5MB, request: 4MB, batch: 7, in_flight: 8, heartbeat: 20s, timeout: 40s}",
			"limits: {message: 9MB, request: 2MB, batch: 50, in_flight: 3, heartbeat: 15s, timeout: 5s}")
		bothWays(t, d.edge, d.hub)
		equal(t, "agreement", d.gateway.Calls(channel.Negotiate)[0].Answer().Terms.Limits, channel.Limits{
			Message: 5e6, Request: 2e6, Batch: 7, InFlight: 3, Heartbeat: 15 * time.Second, Timeout: 40 * time.Second, Window: 7 * 24 * time.Hour, Uploads: channel.NodeUploads, HoldsBack: true,
		})
	})
}

func TestSessionOutlivesConnectionsAndRestarts(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startDMZ(l, "", "").pushed()
		f.send(1, 2)
		expect(t, f.recipient, numbers(1, 2))
		f.whileApart(f.edge.Restart)
		f.send(3, 4)
		expect(t, f.recipient, numbers(3, 4))

		negotiations := f.gateway.Calls(channel.Negotiate)
		equal(t, "negotiations", len(negotiations), 1)
		for _, call := range f.gateway.Calls(channel.Push, channel.Pull, channel.Report) {
			equal(t, "session", call.Header.Get(channel.SessionHeader), negotiations[0].Answer().Session)
		}
	})
}

func TestChangedTermsAreNegotiatedAgain(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		f.whileApart(func() {
			reconfigure(f.edge, "hub", func(p *relay.Peer) { p.Limits.Batch = 2 })
			f.send(1, 10)
		})
		expect(t, f.recipient, numbers(1, 10))
		equal(t, "batches", len(f.batches()), 5)
	})
}

func TestSmallerLimitsOfEitherEndAreKept(t *testing.T) {
	const small = "limits: {request: 128KiB, batch: 3, message: 300kB}"
	check := func(t *testing.T, _ *lab.Lab, f flow) {
		f.whileApart(func() {
			f.send(1, 10)
			f.sender.Send(f.to, "too large", string(noise(1, 300_001)), "Relay-Group", "other")
			f.sender.Send(f.to, "largest", string(noise(2, 300_000)))
		})
		equal(t, "messages", len(f.recipient.Collect(11)), 11)
		for _, call := range f.gateway.Calls() {
			if size, count := max(len(call.Raw), len(call.Answer().Raw)), max(len(call.Messages), len(call.Answer().Messages)); size > 128<<10 || count > 3 {
				t.Errorf("a %s has %d bytes and %d messages", call.Operation, size, count)
			}
		}
		equal(t, "trail", trailOf(f.sender.Await("too large", hop.Failed)), f.first.Config.Node+" stored, "+f.first.Config.Node+" failed TooLarge")
		equal(t, "dead letters at the sender", len(f.first.DeadLetters()), 1)
	}
	t.Run("server", func(t *testing.T) { eachWay(t, small, "", check) })
	t.Run("dialler", func(t *testing.T) { eachWay(t, "", small, check) })
}

func TestReceiveOnlyNodeGivesNothingButOutcomes(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		d := dmz{gateway: l.Gateway("gateway", "edge")}
		d.edge = l.Start("edge", parties+"peers: {hub: {receive_only: true, "+trusted+"}}")
		d.hub = l.Start("hub", parties+hubRoutes+"peers: {edge: {url: 'http://gateway', "+trusted+"}}")
		d.acme, d.erp = d.edge.As("acme"), d.hub.As("erp")

		d.pushed().send(1, 3)
		expect(t, d.acme, numbers(1, 3))
		d.erp.Await("3", hop.Delivered)
		if carry := d.gateway.Calls(channel.Negotiate)[0].Answer().Terms.Carry; !slices.Equal(carry, []channel.Operation{channel.Push}) {
			t.Errorf("the agreement lets %v carry messages", carry)
		}
	})
}

func TestBatchesAreInFlightAsFarAsBothEndsAgree(t *testing.T) {
	for limit, want := range map[string]int{"1": 1, "3": 3, "16": channel.UsualInFlight} {
		t.Run(limit, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				f := startDMZ(l, "limits: {batch: 1, in_flight: "+limit+"}", "").pushed()
				var mu sync.Mutex
				var flying, most int
				fly := func(change int) int {
					mu.Lock()
					defer mu.Unlock()
					flying += change
					most = max(most, flying)
					return most
				}
				f.gateway.Meddle(func(call *lab.Call) *lab.Answer {
					if call.Operation == channel.Push {
						fly(1)
						// Later batches overtake earlier ones.
						call.Hold(time.Second - time.Duration(call.Batch.Number)*time.Millisecond)
						fly(-1)
					}
					return call.Forward()
				})
				f.send(1, 20)
				expect(t, f.recipient, numbers(1, 20))
				equal(t, "most in flight", fly(0), want)
				equal(t, "batches sent", len(f.batches()), 20)
			})
		})
	}
}

func TestNextBatchIsPulledWhileOneIsStored(t *testing.T) {
	for limit, want := range map[string]bool{"1": false, "2": true} {
		t.Run(limit, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				f := startDMZ(l, "limits: {batch: 2, in_flight: "+limit+"}", "").pulled()
				f.whileApart(func() { f.send(1, 20) })
				expect(t, f.recipient, numbers(1, 20))
				overlapped := slices.ContainsFunc(f.gateway.Calls(channel.Pull), func(c *lab.Call) bool { return c.Storing != channel.ID{} })
				equal(t, "overlapped", overlapped, want)
				equal(t, "batches sent", len(f.batches()), 10)
			})
		})
	}
}

func TestBacklogCrossesInFullBatchesThatPassAProxy(t *testing.T) {
	testkit.Bulky(t)
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		line := `{"to":"` + f.to + `","body":"` + strings.Repeat("x", 1024) + "\"}\n"
		f.whileApart(func() { f.sender.Call(http.MethodPost, "/v1/batch", strings.Repeat(line, 2000)) })
		equal(t, "messages", len(f.recipient.Collect(2000)), 2000)
		equal(t, "batches", len(f.batches()), 3)
		for _, call := range f.gateway.Calls() {
			if size := max(len(call.Raw), len(call.Answer().Raw)); size >= 1<<20 {
				t.Errorf("a %s has %d bytes", call.Operation, size)
			}
		}
	})
}

func TestIdleLinkPassesAMessageWithoutWaiting(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		time.Sleep(time.Minute + time.Second)
		start := time.Now()
		f.send(1, 1)
		equal(t, "messages", len(f.recipient.Pull(time.Minute).Messages), 1)
		equal(t, "simulated time", time.Since(start), 0)
	})
}

func TestNodesThatBothHaveAURLOnlyPush(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		toHub := l.Gateway("inward", "hub")
		d := startDMZ(l, "url: 'http://inward'", "")
		bothWays(t, d.edge, d.hub)
		equal(t, "pulls", len(toHub.Calls(channel.Pull))+len(d.gateway.Calls(channel.Pull)), 0)
	})
}

// Taking back a batch for each such message would cost all who wait behind them two syncs each.
func TestMessagesOverTheLimitFailWithoutABatchBeingTakenBack(t *testing.T) {
	eachWay(t, "limits: {message: 4KiB}", "", func(t *testing.T, _ *lab.Lab, f flow) {
		f.whileApart(func() {
			for _, id := range numbers(101, 120) {
				f.sender.Send(f.to, id, strings.Repeat("x", 4200), "Relay-Group", id)
			}
			f.sender.Send(f.to, "behind", "small", "Relay-Group", "101")
			f.send(1, 2)
		})
		expect(t, f.recipient, numbers(1, 2))
		equal(t, "dead letters at the sender", len(f.first.DeadLetters()), 20)
		for _, batch := range f.batches() {
			equal(t, "withdrawals", batch.Batch.Withdrawals, 0)
		}
	})
}
