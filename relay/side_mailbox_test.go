package relay_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
)

// startWithSideMailboxes runs a node on which only globex reads globex.own, and agent reads globex.shared too.
func startWithSideMailboxes(l *lab.Lab) *lab.Node {
	return l.Start("hub", partiesOf("a")+
		"  globex: {token: "+lab.Token("globex")+", may_read: ['globex.*']}\n"+
		"  agent: {token: "+lab.Token("agent")+", may_read: [globex.shared]}\n")
}

func TestWhatOnlyAnEarlierPartyCouldReadDoesNotGoToALaterOne(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := startWithSideMailboxes(l)
		a := hub.As("a")
		a.Send("globex.own", "queued", "")
		a.Send("globex.numbered", "waiting", "", "Relay-Sequence", "2")
		a.Send("globex.shared", "shared", "")
		passOn(hub, "globex")
		a.Send("globex.own", "later", "", "Relay-Group", "other")
		hub.Restart()

		var dead []string
		for _, letter := range hub.DeadLetters() {
			dead = append(dead, letter.ID)
		}
		slices.Sort(dead)
		if !slices.Equal(dead, []string{"queued", "waiting"}) {
			t.Errorf("the dead letters are %v", dead)
		}
		pulled := string(hub.As("globex").Call(http.MethodPost, "/v1/mailboxes/globex.own/pull", ""))
		if strings.Contains(pulled, `"queued"`) || !strings.Contains(pulled, `"later"`) {
			t.Errorf("the later party pulled %s", pulled)
		}
	})
}

func TestNoDryRunOrReplayOfASpanShowsWhatOnlyAnEarlierPartyCouldRead(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := startWithSideMailboxes(l)
		deliver := func(to, id string) {
			hub.As("a").Send(to, id, `{"pin":"`+id+`"}`)
			pulled := string(hub.As("globex").Call(http.MethodPost, "/v1/mailboxes/"+to+"/pull", ""))
			lease, _, _ := strings.Cut(pulled, ",")
			hub.As("globex").Call(http.MethodPost, "/v1/mailboxes/"+to+"/ack", lease+"}")
		}
		deliver("globex.own", "earlier")
		deliver("globex.shared", "shared")
		passOn(hub, "globex")
		deliver("globex.own", "later")

		run := string(hub.As("globex").Call(http.MethodPost, "/v1/subscriptions/x/dry-run", `{"recipient":"globex.own","filter":"body[body.pin] == 1"}`))
		if strings.Contains(run, "earlier") || !strings.Contains(run, "later") {
			t.Errorf("the later party is shown %s", run)
		}
		for to, want := range map[string]string{"globex.own": `"later"`, "globex.shared": `"shared"`} {
			hub.As("admin").Call(http.MethodPost, "/v1/admin/replay", `{"to":"`+to+`","since":"1999-01-01T00:00:00Z","until":"2100-01-01T00:00:00Z"}`)
			pulled := string(hub.As("globex").Call(http.MethodPost, "/v1/mailboxes/"+to+"/pull", ""))
			if strings.Contains(pulled, `"earlier"`) || !strings.Contains(pulled, want) {
				t.Errorf("the replay for %s gave %s", to, pulled)
			}
		}
	})
}

func TestOperatorsSubscriptionEndsWithTheOnlyReaderOfItsMailbox(t *testing.T) {
	for name, routes := range map[string]string{"routed": "", "unrouted": "routes: [{to: a, mailbox: {}}]"} {
		t.Run(name, func(t *testing.T) {
			inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
				hub := l.Start("hub", partiesOf("a")+"  globex: {token: "+lab.Token("globex")+", may_read: [own, shared]}\n  agent: {may_read: [shared]}\n"+routes)
				for _, mailbox := range []string{"own", "shared"} {
					hub.As("admin").Call(http.MethodPut, "/v1/admin/subscriptions/relay:operator/"+mailbox, `{"recipient":"a","consumer":{"mailbox":"`+mailbox+`"}}`)
				}
				hub.As("a").Send("a", "before", "")
				passOn(hub, "globex")
				hub.As("a").Send("a", "after", "", "Relay-Group", "other")
				for mailbox, want := range map[string]int{"own": 0, "shared": 2} {
					pulled := hub.As("globex").Try(http.MethodPost, "/v1/mailboxes/"+mailbox+"/pull", "").Body.String()
					if got := strings.Count(pulled, `"original"`); got != want {
						t.Errorf("the later party got %d copies from %s", got, mailbox)
					}
				}
				if dead := hub.DeadLetters(); len(dead) != 1 {
					t.Errorf("%d copies are dead letters", len(dead))
				}
			})
		})
	}
}
