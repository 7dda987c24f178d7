package peer_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

const slowRate = 500_000

// A slowLine carries the messages of acme and globex at the first node to erp at the last.
type slowLine struct {
	first, last       *lab.Node
	acme, globex, erp lab.Party
}

// overEachLink runs a test for each way in which two peers can be joined. atLast has further settings for the last node's peer.
func overEachLink(t *testing.T, atLast string, test func(*testing.T, *lab.Lab, slowLine)) {
	t.Helper()
	for _, name := range []string{"pushed", "pulled", "kafka"} {
		t.Run(name, func(t *testing.T) { overLink(t, name, atLast, test) })
	}
}

func overLink(t *testing.T, name, atLast string, test func(*testing.T, *lab.Lab, slowLine)) {
	t.Helper()
	entries := map[string][2]string{
		"pushed": {"url: 'http://last', " + trusted, trusted},
		"pulled": {trusted, "url: 'http://first', " + trusted},
		"kafka":  {"kafka: {send: out, receive: back}, " + anyone, "kafka: {send: back, receive: out}, " + anyone},
	}[name]
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		common := fmt.Sprintf("parties: {acme: {token: %s, may_send_to: ['*']}, globex: {token: %s, may_send_to: ['*']}, erp: {token: %s}, crm: {token: %s}}\n",
			lab.Token("acme"), lab.Token("globex"), lab.Token("erp"), lab.Token("crm"))
		if name == "kafka" {
			l.Kafka()
			common += "kafka: {brokers: ['" + lab.KafkaAddress + "']}\n"
		}
		s := slowLine{
			first: l.Start("first", common+"routes: [{to: erp, peer: last}, {to: crm, peer: last}]\npeers: {last: {"+entries[0]+"}}"),
			last:  l.Start("last", common+"routes: [{to: erp, mailbox: {}}, {to: crm, mailbox: {}}]\npeers: {first: {"+entries[1]+", "+atLast+"}}"),
		}
		s.acme, s.globex, s.erp = s.first.As("acme"), s.first.As("globex"), s.last.As("erp")
		s.globex.Send("erp", "met", "met")
		expectIDs(t, s.erp, "met")
		test(t, l, s)
	})
}

func overSlowLines(t *testing.T, test func(*testing.T, *lab.Lab, slowLine)) {
	t.Helper()
	overEachLink(t, "", func(t *testing.T, l *lab.Lab, s slowLine) {
		s.first.Throttle(slowRate)
		s.last.Throttle(slowRate)
		test(t, l, s)
	})
}

func idsOf(letters []lab.Letter) (ids []string) {
	for _, letter := range letters {
		ids = append(ids, letter.ID)
	}
	return ids
}

func expectIDs(t *testing.T, recipient lab.Party, want ...string) {
	t.Helper()
	if got := idsOf(recipient.Collect(len(want))); !slices.Equal(got, want) {
		t.Fatalf("the mailbox gave %v, want %v", got, want)
	}
}

// expectWithin sends a message from globex, and sees that the last node has it in time.
func (s slowLine) expectWithin(t *testing.T, limit time.Duration, id string, payload []byte) {
	t.Helper()
	sentAt := time.Now()
	s.globex.Send("erp", id, string(payload))
	for s.last.As("admin").Try("GET", "/v1/admin/messages/globex/"+id, "").Code != 200 && time.Since(sentAt) < time.Minute {
		time.Sleep(50 * time.Millisecond)
	}
	took := time.Since(sentAt)
	t.Logf("%d bytes took %s", len(payload), took)
	if took > limit {
		t.Errorf("message %s of %d bytes took %s, want at most %s", id, len(payload), took, limit)
	}
}

func TestOnlyItsOwnGroupWaitsForALargePayload(t *testing.T) {
	testkit.Bulky(t)
	overSlowLines(t, func(t *testing.T, l *lab.Lab, s slowLine) {
		large, began := noise(1, 8_000_000), time.Now()
		s.acme.Send("erp", "large", string(large))
		s.acme.Send("erp", "follower", "follower")
		for _, id := range numbers(1, 3) {
			time.Sleep(time.Second)
			s.expectWithin(t, 3*time.Second, id, []byte("urgent"))
		}
		equal(t, "held groups", lab.Get[engine.Summary](s.first.As("admin"), "/v1/admin/summary").HeldGroups, 0)
		equal(t, "backlog", s.first.Link("last").Backlog, 5)
		l.Await("the large payload", func() bool { return s.acme.Status("large").State != hop.Stored })
		if took, least := time.Since(began), 16*time.Second; took > least*5/4 {
			t.Errorf("the large payload took %s, and the line needs only %s", took, least)
		}
		urgent := []byte("urgent")
		expectPayloads(t, s.erp, urgent, urgent, urgent, large, []byte("follower"))
		equal(t, "trail", trailOf(s.acme.Await("large", hop.Delivered)), "first stored, first forwarded, last stored, last delivered")
	})
}

func TestLargePayloadPassesAnotherPartysLargerOnes(t *testing.T) {
	testkit.Bulky(t)
	overSlowLines(t, func(t *testing.T, _ *lab.Lab, s slowLine) {
		for i, id := range numbers(1, 4) {
			s.acme.Send("erp", id, string(noise(byte(i), 4_000_000)), "Relay-Group", id)
		}
		time.Sleep(time.Second)
		s.expectWithin(t, 10*time.Second, "other", noise(9, 1_100_000))
		equal(t, "messages", len(s.erp.Collect(5)), 5)
	})
}

func TestPayloadsThatGoAheadAreTogetherNoMoreThanTheLargest(t *testing.T) {
	testkit.Bulky(t)
	eachWay(t, "limits: {message: 3MB}", "", func(t *testing.T, _ *lab.Lab, f flow) {
		f.hub.Throttle(slowRate)
		ids := numbers(1, 3)
		for i, id := range ids {
			f.sender.Send(f.to, id, string(noise(byte(i), 2_000_000)), "Relay-Group", id)
		}
		f.sender.Send(f.to, "over", string(noise(9, 3_000_001)), "Relay-Group", "over")
		expectIDs(t, f.recipient, ids...)
		f.sender.Await("over", hop.Failed)
		carried := 0
		for _, batch := range f.batches() {
			carried += len(batch.Data)
		}
		equal(t, "bytes in fragments", carried, 6_000_000)
	})
}

func TestBacklogOfMediumPayloadsLetsOthersPass(t *testing.T) {
	testkit.Bulky(t)
	for name, groups := range map[string]int{"in one group": 1, "in many": 40} {
		t.Run(name, func(t *testing.T) {
			overSlowLines(t, func(t *testing.T, _ *lab.Lab, s slowLine) {
				ids := numbers(1, 40)
				for i, id := range ids {
					s.acme.Send("erp", id, string(noise(byte(i), 100_000)), "Relay-Group", fmt.Sprint(i%groups))
				}
				time.Sleep(time.Second)
				s.expectWithin(t, 3*time.Second, "urgent", []byte("urgent"))
				time.Sleep(10 * time.Second)
				for _, id := range ids {
					if state := s.acme.Status(id).State; state == hop.Stored {
						t.Fatalf("message %s is still stored, though the line has had time for all", id)
					}
				}
				got := slices.DeleteFunc(idsOf(s.erp.Collect(len(ids)+1)), func(id string) bool { return id == "urgent" })
				if len(got) != len(ids) || groups == 1 && !slices.Equal(got, ids) {
					t.Errorf("the mailbox gave %v", got)
				}
			})
		})
	}
}

func TestPayloadsThatGoAheadKeepOnceAndOrderThroughPowerCuts(t *testing.T) {
	overSlowLines(t, func(t *testing.T, _ *lab.Lab, s slowLine) {
		want := map[string][]string{}
		for i, size := range []int{1_500_000, 10, 300_000, 1_500_000, 10, 60_000, 1_200_000, 10, 10, 300_000, 60_000, 10} {
			group, id := fmt.Sprint("g", i%3), fmt.Sprint("m", i)
			s.acme.Send("erp", id, string(noise(byte(size), size)), "Relay-Group", group)
			want[group] = append(want[group], id)
		}
		for round := range 6 {
			time.Sleep(time.Duration(round+1) * 700 * time.Millisecond)
			[]*lab.Node{s.first, s.last}[round%2].Restart()
		}
		got := map[string][]string{}
		for _, letter := range s.erp.Collect(12) {
			got[letter.Group] = append(got[letter.Group], letter.ID)
		}
		equal(t, "groups", fmt.Sprint(got), fmt.Sprint(want))
	})
}

func TestMessageThatExpiresOnItsWayHoldsOnlyItsGroup(t *testing.T) {
	testkit.Bulky(t)
	overSlowLines(t, func(t *testing.T, _ *lab.Lab, s slowLine) {
		s.acme.Send("erp", "late", string(noise(1, 4_000_000)), "Relay-Expires", time.Now().Add(3*time.Second).UTC().Format(time.RFC3339))
		s.acme.Send("erp", "follower", "follower")
		if trail := trailOf(s.acme.Await("late", hop.Failed)); !strings.HasSuffix(trail, "first failed Expired") {
			t.Errorf("the trail is %q", trail)
		}
		equal(t, "held groups", lab.Get[engine.Summary](s.first.As("admin"), "/v1/admin/summary").HeldGroups, 1)
		s.acme.Send("erp", "other", string(noise(2, 1_500_000)), "Relay-Group", "other")
		expectIDs(t, s.erp, "other")
	})
}

func TestPayloadOnItsWayFollowsAChangedRoute(t *testing.T) {
	overSlowLines(t, func(t *testing.T, _ *lab.Lab, s slowLine) {
		s.acme.Send("erp", "large", string(noise(1, 4_000_000)))
		s.acme.Send("erp", "follower", "follower")
		time.Sleep(2 * time.Second)
		s.last.Stop()
		config := s.first.Config
		config.Routes = s.last.Config.Routes
		if _, err := s.first.Reconfigure(t.Context(), config); err != nil {
			t.Fatal(err)
		}
		expectIDs(t, s.first.As("erp"), "large", "follower")
	})
}

// loseWhatTheLastNodeHas leaves acme's large message and its follower forwarded, and the line slow.
func (s slowLine) loseWhatTheLastNodeHas(l *lab.Lab, large []byte) {
	s.acme.Send("erp", "large", string(large))
	s.acme.Send("erp", "follower", "follower")
	l.Await("the follower to arrive", func() bool { return s.hasArrived("acme", "follower") })
	s.acme.Await("follower", hop.Forwarded)
	time.Sleep(15 * time.Second) // the sender forgets how fast the line was
	s.first.Throttle(slowRate / 2)
	s.last.Throttle(slowRate / 2)
	s.last.Wipe()
	s.awaitFragment(l, large)
}

func (s slowLine) hasArrived(from, id string) bool {
	return s.last.As("admin").Try("GET", "/v1/admin/messages/"+from+"/"+id, "").Code == 200
}

func TestOnlyItsOwnGroupWaitsForALargePayloadThatIsSentAgain(t *testing.T) {
	testkit.Bulky(t)
	overEachLink(t, "", func(t *testing.T, l *lab.Lab, s slowLine) {
		large := noise(1, 2_500_000)
		s.loseWhatTheLastNodeHas(l, large)
		s.expectWithin(t, 3*time.Second, "urgent", []byte("urgent"))
		equal(t, "state", s.acme.Status("large").State, hop.Forwarded)
		discarded := s.first.As("admin").Try("POST", "/v1/admin/messages/acme/large/discard", "")
		equal(t, "answer to discarding what the peer may have", discarded.Code, 409)

		s.first.Restart()
		s.acme.Send("erp", "later", "later")
		expectPayloads(t, s.erp, []byte("urgent"), large, []byte("follower"), []byte("later"))
		s.acme.Await("large", hop.Delivered)
		equal(t, "backlog", s.first.Link("last").Backlog, 0)
	})
}

func TestPayloadThatIsSentAgainStaysWithItsPeerWhenTheRouteChanges(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, l *lab.Lab, s slowLine) {
		s.loseWhatTheLastNodeHas(l, noise(1, 1_500_000))
		config := s.first.Config
		config.Routes = s.last.Config.Routes
		if _, err := s.first.Reconfigure(t.Context(), config); hop.CodeOf(err) != hop.Conflict {
			t.Fatalf("while the rest of its group could overtake it, the reload gives %v", err)
		}
		expectIDs(t, s.erp, "large", "follower")
		if _, err := s.first.Reconfigure(t.Context(), config); err != nil {
			t.Fatal(err)
		}
		expectIDs(t, s.first.As("erp"))
	})
}

func TestOutcomeEndsThePayloadThatIsSentAgain(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, l *lab.Lab, s slowLine) {
		s.acme.Send("erp", "large", string(noise(1, 1_500_000)))
		s.acme.Send("erp", "follower", "follower")
		l.Await("the follower to arrive", func() bool { return s.hasArrived("acme", "follower") })
		s.first.Throttle(20_000)
		s.last.Throttle(20_000)
		admin := s.first.As("admin")
		admin.Call("POST", "/v1/admin/links/peer/last/pause", "")
		s.last.As("admin").Call("POST", "/v1/admin/links/peer/first/pause", "")
		s.last.As("admin").Call("POST", "/v1/admin/links/peer/first/resume", `{"edge": "latest"}`)
		admin.Call("POST", "/v1/admin/links/peer/last/resume", "")
		l.Await("the message to step aside", func() bool {
			return lab.Get[engine.Detail](admin, "/v1/admin/messages/acme/large").Standing == engine.Parked
		})
		lease := s.erp.Pull(time.Minute)
		s.erp.Call("POST", "/v1/mailboxes/erp/ack", `{"lease":"`+lease.Lease+`"}`)
		began := time.Now()
		s.acme.Await("large", hop.Delivered)
		if took := time.Since(began); took > 45*time.Second {
			t.Errorf("the outcome took %s, as if the payload had to cross first", took)
		}
		s.acme.Send("erp", "later", "later")
		expectIDs(t, s.erp, "later")
		equal(t, "backlog", s.first.Link("last").Backlog, 0)
	})
}
