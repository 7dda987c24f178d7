package peer_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

const (
	smallQuota = "quota: 64KiB"
	// floodSize is how many messages of a flood make three times that quota.
	floodSize = 48
	// quotaForAFlood holds one, though that is more than a flow's share of it.
	quotaForAFlood = "quota: 256KiB"
)

// flood sends acme's messages to erp in two groups and in none, and returns the ids in each.
func (s slowLine) flood() map[string][]string { return s.floodGroups("a", "b", "") }

func (s slowLine) floodGroups(groups ...string) map[string][]string {
	sent := map[string][]string{}
	for i, id := range numbers(1, floodSize) {
		group := groups[i%len(groups)]
		s.acme.Send("erp", id, strings.Repeat("x", 4<<10), "Relay-Group", group)
		sent[group] = append(sent[group], id)
		time.Sleep(10 * time.Millisecond)
	}
	return sent
}

func expectFlood(t *testing.T, recipient lab.Party, want map[string][]string) {
	t.Helper()
	got := map[string][]string{}
	for _, letter := range recipient.Collect(floodSize) {
		got[letter.Group] = append(got[letter.Group], letter.ID)
	}
	slices.Sort(got[""])
	slices.Sort(want[""])
	equal(t, "groups", fmt.Sprint(got), fmt.Sprint(want))
}

// expectToPass sends more than the quota, a part at a time, and sees each part delivered.
func expectToPass(t *testing.T, sender, recipient lab.Party, to string) {
	t.Helper()
	for _, id := range numbers(101, 110) {
		sender.Send(to, id, strings.Repeat("y", 8<<10))
		lease := recipient.Pull(30 * time.Second)
		if got := idsOf(lease.Messages); !slices.Equal(got, []string{id}) {
			t.Fatalf("the mailbox gave %v, want %s", got, id)
		}
		recipient.Call(http.MethodPost, "/v1/mailboxes/"+to+"/ack", `{"lease":"`+lease.Lease+`"}`)
	}
}

func TestDeadRecipientAtTheNextNodeStopsNoOther(t *testing.T) {
	testkit.Bulky(t)
	for name, burst := range map[string]bool{"in a steady stream": false, "after an outage": true} {
		t.Run(name, func(t *testing.T) {
			quota := smallQuota
			if burst {
				quota = quotaForAFlood
			}
			overEachLink(t, quota, func(t *testing.T, l *lab.Lab, s slowLine) {
				if burst {
					s.last.Stop()
				}
				sent := s.flood()
				if burst {
					s.last.Start()
					l.Await("the flood to arrive", func() bool { return s.hasArrived("acme", "1") })
				}
				for _, id := range numbers(floodSize+1, floodSize+2) {
					s.acme.Send("erp", id, "", "Relay-Group", "a")
					sent["a"] = append(sent["a"], id)
					time.Sleep(time.Second)
				}
				expectToPass(t, s.acme, s.last.As("crm"), "crm")

				awaitDown(l, s.first, "last", `has no room for messages from "acme" to "erp"`)
				if trail := trailOf(s.acme.Status(fmt.Sprint(floodSize + 2))); !strings.Contains(trail, "first parked") {
					t.Errorf("the trail of a message that waits is %q", trail)
				}
				equal(t, "backlog", s.first.Link("last").Backlog >= floodSize+2, true)

				s.first.Restart()
				s.last.Restart()
				expectToPass(t, s.globex, s.last.As("crm"), "crm")
				expectFlood(t, s.erp, sent)
				awaitUp(l, s.first, "last")
				equal(t, "backlog", s.first.Link("last").Backlog, 0)
				equal(t, "dead letters", len(s.first.DeadLetters())+len(s.last.DeadLetters()), 0)
			})
		})
	}
}

func TestOnePartysHeldGroupAtTheNextNodeStopsNoOtherParty(t *testing.T) {
	overEachLink(t, smallQuota, func(t *testing.T, _ *lab.Lab, s slowLine) {
		s.acme.Send("erp", "bad", "")
		s.erp.Call(http.MethodPost, "/v1/mailboxes/erp/ack", `{"lease":"`+s.erp.Pull(time.Minute).Lease+`","refuse":[{"from":"acme","id":"bad"}]}`)
		for _, id := range numbers(1, floodSize) {
			s.acme.Send("erp", id, strings.Repeat("x", 4<<10))
			time.Sleep(10 * time.Millisecond)
		}
		expectToPass(t, s.globex, s.erp, "erp")
		s.last.As("admin").Call(http.MethodPost, "/v1/admin/messages/acme/bad/discard", "")
		expectIDs(t, s.erp, numbers(1, floodSize)...)
	})
}

func TestMessagesThatWaitForRoomFollowAChangedRoute(t *testing.T) {
	overEachLink(t, smallQuota, func(t *testing.T, l *lab.Lab, s slowLine) {
		s.floodGroups("") // a group that the peer still has would keep the route there
		awaitDown(l, s.first, "last", `has no room for messages from "acme"`)
		s.acme.Send("erp", "late", "", "Relay-Group", "apart")
		l.Await("it to wait", func() bool { return strings.HasSuffix(trailOf(s.acme.Status("late")), "parked QuotaExceeded") })
		config := s.first.Config
		config.Routes = s.last.Config.Routes
		if _, err := s.first.Reconfigure(t.Context(), config); err != nil {
			t.Fatal(err)
		}
		got := idsOf(s.first.As("erp").Collect(1))
		equal(t, "the new route has it", slices.Contains(got, "late"), true)
		got = append(got, idsOf(s.erp.Collect(1))...)
		got = append(got, idsOf(s.first.As("erp").Collect(0))...)
		want := append(numbers(1, floodSize), "late")
		slices.Sort(got)
		slices.Sort(want)
		equal(t, "delivered by either route", fmt.Sprint(got), fmt.Sprint(want))
	})
}

func TestMissingNumberGetsInBeyondItsFlowsShare(t *testing.T) {
	overEachLink(t, smallQuota, func(t *testing.T, _ *lab.Lab, s slowLine) {
		for _, id := range append(numbers(2, 14), "1") {
			s.acme.Send("erp", id, strings.Repeat("x", 4<<10), "Relay-Sequence", id)
			s.acme.Await(id, hop.Forwarded)
		}
		expectIDs(t, s.erp, numbers(1, 14)...)
	})
}

func TestWhatStandsInTheWayIsPassedWhenAFlowIsFoundFull(t *testing.T) {
	overEachLink(t, "quota: 1MiB", func(t *testing.T, l *lab.Lab, s slowLine) {
		// One message takes the flow beyond its share, and nothing has told the sender so.
		s.acme.Send("erp", "first", strings.Repeat("x", 700<<10), "Relay-Group", "a")
		l.Await("it to arrive", func() bool { return s.hasArrived("acme", "first") })
		s.last.Stop()
		sent := s.flood()
		sent["a"] = append([]string{"first"}, sent["a"]...)
		s.last.Start()
		expectToPass(t, s.globex, s.last.As("crm"), "crm")
		// What Kafka already holds is taken. Over HTTP it stays with its sender.
		equal(t, "the flood has arrived", s.hasArrived("acme", "1"), s.first.Config.Peers["last"].Kafka != nil)
		expectFlood(t, s.erp, sent)
		for _, id := range numbers(1, floodSize) {
			s.acme.Await(id, hop.Delivered)
		}
	})
}

// shake cuts a node's power, starts the channel over, or lets time pass.
func (s slowLine) shake(random *rand.Rand) {
	end := random.IntN(2)
	node, link := []*lab.Node{s.first, s.last}[end], "/v1/admin/links/peer/"+[]string{"last", "first"}[end]
	switch random.IntN(4) {
	case 0:
		node.Restart()
	case 1, 2:
		node.As("admin").Call(http.MethodPost, link+"/pause", "")
		node.As("admin").Call(http.MethodPost, link+"/resume", `{"edge": "latest"}`)
	}
	time.Sleep(time.Duration(random.IntN(3000)) * time.Millisecond)
}

func TestFullFlowsAndLargePayloadsKeepOnceAndOrderThroughStartsOver(t *testing.T) {
	testkit.Bulky(t)
	overEachLink(t, smallQuota, func(t *testing.T, l *lab.Lab, s slowLine) {
		s.first.Throttle(slowRate)
		s.last.Throttle(slowRate)
		random, want, got := rand.New(rand.NewPCG(1, 0)), map[string][]string{}, map[string][]string{}
		read := func(letters []lab.Letter) {
			for _, letter := range letters {
				got[letter.From+letter.Group] = append(got[letter.From+letter.Group], letter.ID)
			}
		}
		senders, count := map[string]lab.Party{"acme": s.acme, "globex": s.globex}, 0
		const total = 60
		for i, id := range numbers(1, total) {
			from, group := []string{"acme", "globex"}[random.IntN(2)], fmt.Sprint(random.IntN(3))
			size := []int{10, 10, 4_000, 4_000, 20_000, 300_000}[random.IntN(6)]
			senders[from].Send("erp", id, string(noise(byte(i), size)), "Relay-Group", group)
			want[from+group] = append(want[from+group], id)
			if i%6 == 5 {
				s.shake(random)
			}
			if random.IntN(15) == 0 {
				if lease := s.erp.Pull(0); len(lease.Messages) > 0 {
					s.erp.Call(http.MethodPost, "/v1/mailboxes/erp/ack", `{"lease":"`+lease.Lease+`"}`)
					read(lease.Messages)
					count += len(lease.Messages)
				}
			}
		}
		read(s.erp.Collect(total - count))
		equal(t, "groups", fmt.Sprint(got), fmt.Sprint(want))
		l.Await("every outcome", func() bool { return s.first.Link("last").Backlog == 0 })
		equal(t, "held groups", lab.Get[engine.Summary](s.first.As("admin"), "/v1/admin/summary").HeldGroups, 0)
	})
}

// The first node has told its sender "forwarded" once Kafka held them, so Kafka may have the only copy.
func TestWhatKafkaHoldsForAFullFlowOutlivesItsSendersDisk(t *testing.T) {
	overLink(t, "kafka", smallQuota, func(t *testing.T, l *lab.Lab, s slowLine) {
		s.acme.Send("erp", "first", strings.Repeat("x", 60<<10), "Relay-Group", "a")
		l.Await("it to arrive", func() bool { return s.hasArrived("acme", "first") })
		s.last.Stop()
		sent := s.flood()
		sent["a"] = append([]string{"first"}, sent["a"]...)
		s.acme.Await(fmt.Sprint(floodSize), hop.Forwarded)
		s.first.Stop()
		s.last.Start()
		time.Sleep(20 * time.Second)
		expectFlood(t, s.erp, sent)
	})
}

func TestFloodThatIsWrittenToKafkaWhileThePeerIsAwayStopsNoOtherFlow(t *testing.T) {
	testkit.Bulky(t)
	const quota, size, count = 4 << 20, 128 << 10, 72
	overLink(t, "kafka", fmt.Sprint("quota: ", quota), func(t *testing.T, l *lab.Lab, s slowLine) {
		s.last.Stop()
		for i, id := range numbers(1, count) {
			s.acme.Send("erp", id, strings.Repeat("x", size), "Relay-Group", "a")
			time.Sleep(50 * time.Millisecond)
			if i%24 == 23 {
				s.first.Restart()
				time.Sleep(time.Second)
			}
		}
		s.globex.Send("crm", "other", "")
		s.globex.Await("other", hop.Forwarded)
		s.last.Start()
		expectIDs(t, s.last.As("crm"), "other")
		expectToPass(t, s.globex, s.last.As("crm"), "crm")
		awaitDown(l, s.first, "last", `has no room for messages from "acme" to "erp"`)
		if s.hasArrived("acme", fmt.Sprint(quota/size+1)) {
			t.Error("the flood has passed the quota")
		}

		// The sender hears of room at once, and not with a greeting that comes twice a minute.
		// Collecting ends with a quiet minute.
		began := time.Now()
		expectIDs(t, s.erp, numbers(1, count)...)
		if took := time.Since(began) - time.Minute; took > 25*time.Second {
			t.Errorf("the flood took %v once there was room", took)
		}
	})
}
