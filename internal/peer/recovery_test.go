package peer_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

const startsOver = "the channel starts over"

// expectNamed wants the log to say why a channel started over, and what is lost.
func expectNamed(t *testing.T, n *lab.Node, cause string) {
	t.Helper()
	lines := strings.Join(n.Logged(startsOver), "")
	if !strings.Contains(lines, cause) || !strings.Contains(lines, `"unrecoverable":"`) {
		t.Errorf("%s does not name %q and what is unrecoverable: %s", n.Config.Node, cause, lines)
	}
}

func TestElevenArriveWhenTheFirstHopIsWipedAfterFive(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		f.send(1, 5)
		f.sender.Await("5", hop.Forwarded)
		f.first.Wipe()
		f.send(6, 11)
		expect(t, f.recipient, numbers(1, 11))
		f.sender.Await("11", hop.Delivered)
		expectNamed(t, f.first, "this node has a new store")
		expectNamed(t, f.last, "the peer has a new store")
	})
}

func TestElevenArriveWhenTheFirstHopIsRolledBackAfterFive(t *testing.T) {
	for name, c := range map[string]struct {
		before    int
		forwarded bool
	}{"empty copy": {0, false}, "copy with two stored": {2, false}, "copy with two forwarded": {2, true}} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
				var earlier *vfs.MemFS
				if c.forwarded {
					f.send(1, c.before)
					f.sender.Await("2", hop.Forwarded)
					earlier = f.first.Copy()
				} else {
					time.Sleep(time.Second)
					f.whileApart(func() {
						f.send(1, c.before)
						earlier = f.first.Copy()
					})
				}
				f.send(c.before+1, 5)
				f.sender.Await("5", hop.Forwarded)
				// The new messages take the queue numbers of the forgotten ones before the ends meet.
				f.whileApart(func() {
					f.first.RollBack(earlier)
					f.send(6, 11)
				})
				expect(t, f.recipient, numbers(1, 11))
				for _, id := range append(numbers(1, c.before), numbers(6, 11)...) {
					f.sender.Await(id, hop.Delivered)
				}
				expectNamed(t, f.first, "rewound")
			})
		})
	}
}

func TestCopyFromBeforeAnExpiryDoesNotTakeTheMessageForForwarded(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startDMZ(l, "", "").pushed()
		time.Sleep(time.Second)
		// Both are in doubt until the first has expired. The copy knows the channel that then opens.
		f.gateway.Meddle(func(c *lab.Call) *lab.Answer {
			c.Hold(time.Second)
			return nil
		})
		f.sender.Send(f.to, "brief", payloadOf("brief"), "Relay-Group", "apart", "Relay-Expires", time.Now().Add(time.Minute).Format(time.RFC3339))
		f.send(1, 1)
		time.Sleep(2 * time.Minute)
		atOpening := sync.OnceValue(f.first.Copy)
		f.gateway.Meddle(func(c *lab.Call) *lab.Answer {
			if c.Batch != nil {
				atOpening()
			}
			return c.Forward()
		})
		f.sender.Await("brief", hop.Failed)
		f.sender.Await("1", hop.Forwarded)

		f.first.RollBack(atOpening())
		time.Sleep(10 * time.Second)
		expectNamed(t, f.first, "held back")
		f.recipient.Collect(1)
		l.Await("an outcome", func() bool { return f.sender.Status("brief").State.Final() })
	})
}

func TestAllWithoutAFinalOutcomeIsSentAgainWhenTheNextHopLosesItsDisk(t *testing.T) {
	for name, cause := range map[string]string{"wiped": "the peer has a new store", "rolled back": "rewound"} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
				f.send(1, 3)
				expect(t, f.recipient, numbers(1, 3))
				f.sender.Await("3", hop.Delivered)
				disk := vfs.NewCrashableMem()
				if name == "rolled back" {
					disk = f.last.Copy()
				}
				f.send(4, 8)
				f.sender.Await("8", hop.Forwarded)
				f.last.RollBack(disk)

				time.Sleep(10 * time.Second) // a heartbeat, with no new message to bring it to light
				expectNamed(t, f.first, cause)
				f.send(9, 11)
				expect(t, f.recipient, numbers(4, 11))
				f.sender.Await("4", hop.Delivered)
			})
		})
	}
}

func TestOutcomesThatARollbackLostAreFetchedAgain(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		f.send(1, 5)
		f.sender.Await("5", hop.Forwarded)
		earlier := f.first.Copy()
		expect(t, f.recipient, numbers(1, 5))
		f.sender.Await("5", hop.Delivered)
		f.first.RollBack(earlier)
		for _, id := range numbers(1, 5) {
			f.sender.Await(id, hop.Delivered)
		}
		expect(t, f.recipient, nil)
	})
}

func TestPowerCutsStartNoChannelOver(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		for i, n := range []*lab.Node{f.first, f.last, f.last, f.first} {
			f.send(5*i+1, 5*i+5)
			n.Restart()
			time.Sleep(time.Duration(i) * time.Second)
		}
		expect(t, f.recipient, numbers(1, 20))
		f.sender.Await("20", hop.Delivered)
		equal(t, "starts over", len(f.first.Logged(startsOver))+len(f.last.Logged(startsOver)), 0)
	})
}

func TestWipedMiddleHopLosesAndDoublesNothing(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := startChain(l, "mailbox: {}")
		c.send(1, 5)
		c.sender.Await("5", hop.Forwarded)
		time.Sleep(time.Second)
		c.hub.Wipe()
		c.send(6, 11)
		expect(t, c.recipient, numbers(1, 11))
		for _, id := range numbers(1, 11) {
			c.sender.Await(id, hop.Delivered)
		}
	})
}
