package peer_test

import (
	"bytes"
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/backup"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit/lab"
)

// sendBrief sends a message that expires in ten seconds.
func sendBrief(sender lab.Party, id string) {
	sender.Send("erp", id, payloadOf(id), "Relay-Expires", time.Now().Add(10*time.Second).UTC().Format(time.RFC3339))
}

func TestRolledBackMiddleHopDoesNotLetADeliveredMessageExpire(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := startChain(l, "mailbox: {}")
		c.last.Stop()
		time.Sleep(time.Second)
		sendBrief(c.sender, "1")
		c.sender.Await("1", hop.Forwarded)
		before := c.hub.Copy()
		c.first.Stop()
		c.last.Start()
		expect(t, c.recipient, numbers(1, 1))
		time.Sleep(10 * time.Second)

		c.hub.RollBack(before)
		c.first.Start()
		l.Await("an outcome", func() bool { return c.sender.Status("1").State.Final() })
		equal(t, "state", c.sender.Status("1").State, hop.Delivered)
		c.send(2, 2)
		expect(t, c.recipient, numbers(2, 2))
	})
}

func TestRolledBackFirstHopDoesNotLetADeliveredMessageExpire(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, l *lab.Lab, s slowLine) {
		admin := func(action string) {
			s.first.As("admin").Call(http.MethodPost, "/v1/admin/links/peer/last/"+action, "")
		}
		admin("pause")
		sendBrief(s.acme, "1")
		before := s.first.Copy()
		admin("resume")
		expectIDs(t, s.erp, "1")
		time.Sleep(10 * time.Second)

		s.first.RollBack(before)
		time.Sleep(5 * time.Second)
		admin("resume")
		l.Await("an outcome", func() bool { return s.acme.Status("1").State.Final() })
		equal(t, "state", s.acme.Status("1").State, hop.Delivered)
		s.acme.Send("erp", "2", "")
		expectIDs(t, s.erp, "2")
	})
}

func TestRolledBackNodeLetsNoDeliveredMessageExpireHoweverLongItsPeerIsAway(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startDMZ(l, "", "").pulled()
		f.last.Stop()
		f.first.Restart()
		sendBrief(f.sender, "1")
		before := f.first.Copy()
		f.last.Start()
		expect(t, f.recipient, numbers(1, 1))
		f.last.Stop()

		f.first.RollBack(before)
		time.Sleep(3 * time.Minute)
		equal(t, "trail", trailOf(f.sender.Status("1")), "edge stored, edge overdue Expired")
		f.last.Start()
		l.Await("an outcome", func() bool { return f.sender.Status("1").State.Final() })
		equal(t, "state", f.sender.Status("1").State, hop.Delivered)
		f.send(2, 2)
		expect(t, f.recipient, numbers(2, 2))
	})
}

func TestMessageForAPeerStillExpiresAfterARestart(t *testing.T) {
	for away, trail := range map[time.Duration]string{
		15 * time.Second: "edge stored, edge failed Expired",
		3 * time.Minute:  "edge stored, edge overdue Expired, edge failed Expired",
	} {
		t.Run("the peer is away for "+away.String(), func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				f := startDMZ(l, "", "").pulled()
				bothWays(t, f.edge, f.hub)
				f.last.Stop()
				f.first.Restart()
				sendBrief(f.sender, "brief")
				f.first.Restart()
				time.Sleep(away)
				f.last.Start()
				equal(t, "trail", trailOf(f.sender.Await("brief", hop.Failed)), trail)
			})
		})
	}
}

func TestRestoredNodeLeavesExpiryToItsPeerHoweverLongThatIsAway(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startDMZ(l, "", "").pulled()
		f.last.Stop()
		f.first.Restart()
		sendBrief(f.sender, "1")
		copied := f.first.As("admin").Call(http.MethodPost, "/v1/admin/backup", "")
		f.last.Start()
		expect(t, f.recipient, numbers(1, 1))
		f.last.Stop()

		f.first.Stop()
		f.first.Config.Data = "/restored"
		onItsDisk := host.With(t.Context(), host.Host{Disk: f.first.Disk})
		if _, _, err := backup.Restore(onItsDisk, bytes.NewReader(copied), f.first.Config.Data); err != nil {
			t.Fatal(err)
		}
		f.first.Start()
		time.Sleep(2 * time.Minute)
		f.last.Start()
		l.Await("an outcome", func() bool { return f.sender.Status("1").State.Final() })
		equal(t, "state", f.sender.Status("1").State, hop.Delivered)
	})
}
