package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

// tinyRoom is all that is free, however much is written, once the node has measured the disk again.
const tinyRoom = 32 << 10

func onTinyDisk(t *testing.T, adjust func(*engine.Config), test func(*testing.T, *node)) {
	config := routed(engine.Mailbox, func(c *engine.Config) { c.Routes[0].Retention = time.Second }, adjust)
	run(t, config, func(t *testing.T, n *node) {
		n.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: tinyRoom, TotalBytes: 1 << 30})
		time.Sleep(2 * time.Second)
		test(t, n)
	})
}

func TestIDsOfCopiesCountTowardsTheSubscribersShareOfTheDisk(t *testing.T) {
	const subscriptions, groupSize = 10, 200
	onTinyDisk(t, func(*engine.Config) {}, func(t *testing.T, n *node) {
		for _, name := range series("s%d", subscriptions) {
			n.subscribe(name, into("x"))
		}
		copies := 0
		for _, text := range series(strings.Repeat("g", groupSize)+"/%d", 20) {
			n.send(text)
			n.drain("b")
			copies += len(n.drain("x"))
			time.Sleep(2 * time.Second)
		}
		if copies*groupSize > tinyRoom || n.subscription("s0").OverQuota.Count == 0 {
			t.Errorf("the ids of %d copies are remembered, with %d bytes free", copies, tinyRoom)
		}
	})
}

func TestTrailsCountTowardsTheSendersShareOfTheDisk(t *testing.T) {
	const reasonSize = 500
	onTinyDisk(t, func(c *engine.Config) { c.Defaults.NotifyFailure = false }, func(t *testing.T, n *node) {
		for i := 0; ; i++ {
			id := fmt.Sprint(i)
			if _, err := n.try(id); err != nil {
				n.refused(err, hop.QuotaExceeded)
				return
			}
			for range 5 {
				_, err := n.Ack(t.Context(), "b", "b", n.pull("b", 1).ID, []engine.Refusal{{Ref: ref(id), Reason: strings.Repeat("x", reasonSize)}})
				n.check(err)
				n.check(n.Retry(t.Context(), "admin", ref(id)))
				time.Sleep(time.Second)
			}
			n.drain("b")
			if i*5*reasonSize > tinyRoom {
				t.Fatalf("%d trails are remembered, with %d bytes free", i, tinyRoom)
			}
		}
	})
}

func TestNumberedGroupsCountTowardsTheSendersShareOfTheDiskUntilTheyAreForgotten(t *testing.T) {
	const groupSize = 240
	terms := func(c *engine.Config) {
		c.Defaults.Window.Time, c.Defaults.Sequencing.Remember = 4*time.Second, time.Minute
	}
	onTinyDisk(t, terms, func(t *testing.T, n *node) {
		try := func(i int) error {
			_, err := n.try(fmt.Sprintf("%0*d/%d", groupSize, i, i), numbered(1), func(s *link.Submission) { s.Last = true })
			return err
		}
		groups := 0
		for ; groups*groupSize <= tinyRoom && try(groups) == nil; groups++ {
			n.drain("b")
			time.Sleep(400 * time.Millisecond)
		}
		if groups*groupSize > tinyRoom {
			t.Fatalf("%d groups are remembered, with %d bytes free", groups, tinyRoom)
		}
		time.Sleep(70 * time.Second)
		for range 5 {
			n.check(try(groups))
			groups++
		}
	})
}

func TestMailboxesThatASenderBringsAboutCountTowardsItsShareOfTheDisk(t *testing.T) {
	const nameSize = 240
	anyName := func(c *engine.Config) { c.Routes[0].To, c.Defaults.Window.Time = "*", 2*time.Second }
	onTinyDisk(t, anyName, func(t *testing.T, n *node) {
		// A mailbox's name stays in the keys of several counters.
		for i := 0; i*3*nameSize <= tinyRoom; i++ {
			to := fmt.Sprintf("%0*d", nameSize, i)
			if _, err := n.try(fmt.Sprint(i), func(s *link.Submission) { s.To = to }); err != nil {
				n.refused(err, hop.QuotaExceeded)
				return
			}
			n.drain(to)
			time.Sleep(time.Second)
		}
		t.Error("the mailboxes take more than is free")
	})
}

func TestIDsOfOneOfAPeersSendersStopOnlyThatSender(t *testing.T) {
	const idSize = 400
	for name, quota := range map[string]int64{"no quota": 0, "a quota": 100 << 10} {
		t.Run(name, func(t *testing.T) {
			configure := func(c *engine.Config) {
				c.Defaults.Window.Time = 5 * time.Minute
				c.Parties = map[string]engine.Party{"b": {}}
				c.Peers = map[string]engine.Peer{"up": {MaySendAs: pattern.List{"a", "other"}, MaySendTo: pattern.List{"b"}, Quota: quota}}
			}
			onTinyDisk(t, configure, func(t *testing.T, n *node) {
				deliver := func(from string, number int) error {
					m := submission(fmt.Sprintf("%0*d", idSize, number), carrying("x"), func(s *link.Submission) { s.From = from })
					_, err := n.Accept(t.Context(), link.Request{Way: link.FromPeer, Name: "up", HoldsBack: true, Messages: []link.Submission{m}})
					n.drain("b")
					time.Sleep(2 * time.Second)
					return err
				}
				taken := 0
				for ; deliver("a", taken) == nil; taken++ {
					if taken*idSize > tinyRoom {
						t.Fatalf("%d ids are remembered, with %d bytes free", taken, tinyRoom)
					}
				}
				if taken*idSize < tinyRoom/2 {
					t.Errorf("only %d ids were taken", taken)
				}
				for number := range 3 {
					n.check(deliver("other", number))
				}
				if full := n.Room("up").Full(); !slices.Equal(full, []link.Flow{link.FlowOf("a", "")}) {
					t.Errorf("full: %v", full)
				}
				n.verify()

				time.Sleep(10 * time.Minute)
				if full := n.Room("up").Full(); len(full) > 0 {
					t.Errorf("still full once the ids are forgotten: %v", full)
				}
				n.check(deliver("a", taken))
				n.verify()
			})
		})
	}
}
