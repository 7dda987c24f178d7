package engine_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

const mailboxB = store.Queue("mailbox/b")

func TestAckThatOnlyHandsBackLeavesNoRow(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		n.sendAll("g/1", "g/2")
		lease := n.pull("b", 2)
		_, err := n.Ack(t.Context(), "b", "b", lease.ID, nil, engine.HandBack{Ref: ref("1")})
		n.check(err)
		n.check(n.ReadStore(func(r store.Reader) {
			if r.Ack(mailboxB.Lease(lease.ID)) != nil {
				t.Error("the acknowledgement is kept, though a reader can make any number of them")
			}
		}))
		time.Sleep(time.Minute)
		n.want(ids(n.drain("b")), "1", "2")
	})
}

func TestMadeUpLeaseIDIsNotWrittenToTheJournal(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		_, err := n.Ack(t.Context(), "b", "b", strings.Repeat("made up ", 10_000), nil)
		n.refused(err, hop.LeaseUnknown)
		logs := 0
		names, err := n.Disk.List("/data/journal")
		n.check(err)
		for _, name := range names {
			if !strings.HasSuffix(name, ".log") {
				continue
			}
			logs++
			data, err := n.Disk.UnsafeGetFileDataBuffer("/data/journal/" + name)
			n.check(err)
			if bytes.Contains(data, []byte("made up")) {
				t.Errorf("%s has the id", name)
			}
		}
		if logs == 0 {
			t.Errorf("there is no log among %q", names)
		}
	})
}

func TestTimeOfDeliveryIsKeptForTheWindowOfItsOwnSender(t *testing.T) {
	config := routed(engine.Mailbox, func(c *engine.Config) {
		brief := engine.DefaultTerms()
		brief.Window.Time = time.Minute
		c.Routes[0].Retention = time.Second
		c.Parties = map[string]engine.Party{
			"a": {Terms: brief, MaySendTo: pattern.List{"b"}},
			"b": {Terms: engine.DefaultTerms(), MaySendTo: pattern.List{"b"}},
		}
	})
	run(t, config, func(t *testing.T, n *node) {
		n.send("alone")
		n.drain("b")
		n.send("before")
		n.send("lasting", func(s *link.Submission) { s.From = "b" })
		n.send("after")
		n.drain("b")
		time.Sleep(2 * time.Minute)
		n.check(n.ReadStore(func(r store.Reader) {
			if r.Run(mailboxB, store.Settled, 1) != nil {
				t.Error("a run has outlived its sender's window")
			}
			if r.Run(mailboxB, store.Settled, 3) == nil {
				t.Error("a run has gone within the window of one of its senders")
			}
		}))
	})
}

func TestStateOfASubscriptionsLinkGoesWithTheLink(t *testing.T) {
	run(t, unrouted(), func(t *testing.T, n *node) {
		const earlier, present = "webhook/relay:subscription.1.1", "webhook/relay:subscription.1.2"
		for _, url := range []string{"http://h/1", "http://h/2"} {
			n.subscribe("s", hooked(url))
			_, err := n.PauseSubscription(t.Context(), named("s"), false)
			n.check(err)
		}
		n.check(n.Pause(t.Context(), "op", present))
		n.check(n.CloseConsumerLinks(t.Context(), nil))
		n.check(n.ReadStore(func(r store.Reader) {
			if r.Link(earlier).Since != 0 || !r.Link(present).Paused {
				t.Errorf("the earlier link has the state %+v, and the present one %+v", r.Link(earlier), r.Link(present))
			}
		}))
	})
}

func TestAckCountsWithItsSendersIDsUntilItIsForgotten(t *testing.T) {
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		remembered := func() (bytes uint64) {
			n.check(n.ReadStore(func(r store.Reader) { bytes = r.Count(store.Remembered("sender/a")) }))
			return bytes
		}
		n.send("1")
		before := remembered()
		n.drain("b")
		if remembered() <= before {
			t.Error("the acknowledgement counts against nobody")
		}
		n.verify()
		time.Sleep(time.Hour + time.Minute)
		if after := remembered(); after != before {
			t.Errorf("%d bytes count once it is forgotten, and %d did before it", after, before)
		}
	})
}

func TestTimeOfForwardingIsKeptForTheWindowOfItsOwnSender(t *testing.T) {
	config := routed(engine.PeerLink, withPeers, func(c *engine.Config) {
		brief := engine.DefaultTerms()
		brief.Window.Time = time.Minute
		c.Parties["a"] = engine.Party{Terms: brief, MaySendTo: pattern.List{"b"}}
		c.Parties["c"] = engine.Party{Terms: engine.DefaultTerms(), MaySendTo: pattern.List{"b"}}
	})
	run(t, config, func(t *testing.T, n *node) {
		s := n.resume(engine.PeerLink, 0)
		n.send("alone")
		n.flush(s)
		n.send("lasting", func(s *link.Submission) { s.From = "c" })
		n.send("after")
		n.flush(s)
		time.Sleep(2 * time.Minute)
		n.check(n.ReadStore(func(r store.Reader) {
			if r.Run("peer/b", store.Forwarded, 1) != nil {
				t.Error("a run has outlived its sender's window")
			}
			if r.Run("peer/b", store.Forwarded, 2) == nil {
				t.Error("a run has gone within the window of one of its senders")
			}
		}))
	})
}
