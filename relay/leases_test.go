package relay_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

type leased struct {
	ID, Group string
	Attempt   int
}

type lease struct {
	Lease    string
	Expires  time.Time `json:"lease_expires"`
	Messages []leased
}

func (l lease) holds(id string) bool {
	return slices.ContainsFunc(l.Messages, func(m leased) bool { return m.ID == id })
}

// onMailbox calls an operation of erp's mailbox.
func onMailbox(t *testing.T, p lab.Party, operation, body string) (answer lease) {
	t.Helper()
	if err := json.Unmarshal(p.Call(http.MethodPost, "/v1/mailboxes/erp/"+operation, body), &answer); err != nil {
		t.Fatal(err)
	}
	return answer
}

func acknowledge(t *testing.T, p lab.Party, l lease, more string) {
	t.Helper()
	onMailbox(t, p, "ack", fmt.Sprintf(`{"lease":%q%s}`, l.Lease, more))
}

func startMailbox(l *lab.Lab, route string) *lab.Node {
	return l.Start("hub", partiesOf("a", "erp")+"routes: [{to: erp, mailbox: {}"+route+"}]")
}

func TestMessageThatStopsItsReaderHoldsOnlyItsGroupAndEndsAsADeadLetter(t *testing.T) {
	// One reader pulls again at once. The other has crashed, and is back only when its lease has run out.
	for _, away := range []time.Duration{0, time.Minute} {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := startMailbox(l, ", retry: {attempts: 3}")
			sendMany(hub.As("a"), "erp", "m", 1000, func(i int) string { return fmt.Sprint(i % 100) })
			var sizes []int
			settled := map[string][]string{}
			for pulls := 0; pulls < 1000; pulls++ {
				got := onMailbox(t, hub.As("erp"), "pull?max=1000&wait=2m", "")
				if got.Lease == "" {
					break
				}
				if !got.holds("m0") {
					acknowledge(t, hub.As("erp"), got, "")
					for _, m := range got.Messages {
						settled[m.Group] = append(settled[m.Group], m.ID)
					}
					continue
				}
				sizes = append(sizes, len(got.Messages))
				if attempt := got.Messages[slices.IndexFunc(got.Messages, func(m leased) bool { return m.ID == "m0" })].Attempt; attempt != len(sizes) {
					t.Fatalf("lease %d calls it attempt %d", len(sizes), attempt)
				}
				if len(sizes) == 5 {
					hub.Restart()
				}
				time.Sleep(away)
			}
			if want := []int{1000, 500, 250, 125, 63, 32, 16, 8, 4, 2, 1, 1, 1}; !slices.Equal(sizes, want) {
				t.Errorf("its leases held %v messages", sizes)
			}
			for group := 1; group < 100; group++ {
				var want []string
				for i := group; i < 1000; i += 100 {
					want = append(want, fmt.Sprint("m", i))
				}
				if got := settled[fmt.Sprint(group)]; !slices.Equal(got, want) {
					t.Fatalf("group %d gave %v", group, got)
				}
			}
			if dead := hub.DeadLetters(); len(dead) != 1 || dead[0].ID != "m0" || len(settled["0"]) > 0 {
				t.Errorf("the dead letters are %+v, and their group gave %v", dead, settled["0"])
			}
			if reason := lastReason(hub.As("a"), "m0"); reason != "given up after attempt 13: its lease ran out" {
				t.Errorf("the trail ends with %q", reason)
			}
		})
	}
}

func TestByDefaultOnlyAReaderThatAcknowledgesOthersMakesDeadLetters(t *testing.T) {
	for _, acknowledges := range []bool{false, true} {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := startMailbox(l, "")
			sendMany(hub.As("a"), "erp", "m", 3, nil)
			for range 12 {
				got := onMailbox(t, hub.As("erp"), "pull?wait=5m", "")
				if acknowledges && got.Lease != "" && !got.holds("m0") {
					acknowledge(t, hub.As("erp"), got, "")
				}
				hub.Stop()
				time.Sleep(24 * time.Hour)
				hub.Start()
			}
			if dead := hub.DeadLetters(); acknowledges && (len(dead) != 1 || dead[0].ID != "m0") || !acknowledges && len(dead) > 0 {
				t.Errorf("the reader acknowledges: %t, and the dead letters are %+v", acknowledges, dead)
			}
		})
	}
}

func TestLeaseThatRunsOutShowsWithoutAnotherPullAndALateAckStillCounts(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := startMailbox(l, "")
		hub.As("a").Send("erp", "slow", "")
		got := onMailbox(t, hub.As("erp"), "pull?lease=5m", "")
		hub.Restart()
		time.Sleep(10 * time.Minute)
		if s, reason := summaryOf(hub), lastReason(hub.As("a"), "slow"); s.Failing != 1 || reason != "attempt 1: its lease ran out" {
			t.Errorf("the summary is %+v, and the trail ends with %q", s, reason)
		}
		acknowledge(t, hub.As("erp"), got, "")
		if state, s := hub.As("a").Status("slow").State, summaryOf(hub); state != hop.Delivered || s.Failing != 0 {
			t.Errorf("it is %s, and the summary is %+v", state, s)
		}
	})
}

func TestMailboxKeepsToItsRoutesRetryPolicy(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := startMailbox(l, ", retry: {attempts: 2, interval: 2m}")
		hub.As("a").Send("erp", "bad", "")
		first := onMailbox(t, hub.As("erp"), "pull", "")
		onMailbox(t, hub.As("erp"), "pull?wait=5m", "")
		if waited := time.Since(first.Expires); waited < 96*time.Second || waited > 2*time.Minute {
			t.Errorf("it came again %s after its lease ran out", waited)
		}
		hub.As("a").Await("bad", hop.Failed)
	})
}

func TestReaderCanExtendALeaseUpToALimit(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub, start := startMailbox(l, ""), time.Now()
		hub.As("a").Send("erp", "long", "")
		got := onMailbox(t, hub.As("erp"), "pull", "")
		extend := func(by string) time.Duration {
			return onMailbox(t, hub.As("erp"), "extend", fmt.Sprintf(`{"lease":%q,"for":%q}`, got.Lease, by)).Expires.Sub(start)
		}
		if lasts := extend("10m"); lasts != 10*time.Minute {
			t.Errorf("it lasts %s", lasts)
		}
		hub.Restart()
		if other := onMailbox(t, hub.As("erp"), "pull?wait=5m", ""); other.Lease != "" || len(hub.As("a").Status("long").Trail) != 1 {
			t.Errorf("another pull got %+v, and the status is %+v", other, hub.As("a").Status("long"))
		}
		if lasts := extend("100h"); lasts != 12*time.Hour {
			t.Errorf("it lasts %s", lasts)
		}
		acknowledge(t, hub.As("erp"), got, "")
		if answer := hub.As("erp").Try(http.MethodPost, "/v1/mailboxes/erp/extend", `{"lease":"`+got.Lease+`"}`); !strings.Contains(answer.Body.String(), "LeaseUnknown") {
			t.Errorf("extending a settled lease: %d %s", answer.Code, answer.Body)
		}
	})
}

func TestMessageThatIsHandedBackComesLaterAheadOfItsGroupAndUsesNoRetries(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub, start := startMailbox(l, ", retry: {attempts: 1}"), time.Now()
		sendMany(hub.As("a"), "erp", "m", 4, func(i int) string { return fmt.Sprint(i % 2) })
		acknowledge(t, hub.As("erp"), onMailbox(t, hub.As("erp"), "pull", ""), `,"later":[{"from":"a","id":"m0","after":"3m","reason":"stocktaking"}]`)
		if reason := lastReason(hub.As("a"), "m0"); reason != "attempt 1: it was handed back: stocktaking" || hub.As("a").Status("m3").State != hop.Delivered {
			t.Errorf("the trail ends with %q, and the other group is %s", reason, hub.As("a").Status("m3").State)
		}
		hub.Restart()
		again := onMailbox(t, hub.As("erp"), "pull?wait=5m", "")
		if want := []leased{{"m0", "0", 2}, {"m2", "0", 1}}; !slices.Equal(again.Messages, want) || time.Since(start) != 3*time.Minute {
			t.Errorf("after %s came %+v", time.Since(start), again.Messages)
		}
	})
}

func TestTrailNamesWhoTookAMessageFromAnothersMailbox(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "erp")+"  audit: {token: "+lab.Token("audit")+`, may_read: ["*"]}`+"\nroutes: [{to: erp, mailbox: {}}]")
		for id, c := range map[string]struct{ reader, ack, want string }{
			"own":     {"erp", "", ""},
			"taken":   {"audit", "", "taken by audit"},
			"refused": {"audit", `,"refuse":[{"from":"a","id":"refused","reason":"not ours"}]`, "audit: not ours"},
		} {
			hub.As("a").Send("erp", id, "", "Relay-Group", id)
			got := onMailbox(t, hub.As(c.reader), "pull", "")
			hub.Restart()
			acknowledge(t, hub.As(c.reader), got, c.ack)
			if reason := lastReason(hub.As("a"), id); reason != c.want {
				t.Errorf("the trail of %s ends with %q", id, reason)
			}
		}
		hub.As("a").Send("erp", "read", "")
		onMailbox(t, hub.As("audit"), "pull", "")
		l.Await("the trail to name a reader that only looked", func() bool { return strings.Contains(lastReason(hub.As("a"), "read"), "audit") })
	})
}
