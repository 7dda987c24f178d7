package relay_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

// inEachWayOfReplacing runs a test for each way in which a party of another generation can take a name.
func inEachWayOfReplacing(t *testing.T, test func(t *testing.T, l *lab.Lab, replace func(*lab.Node, string))) {
	for way, change := range waysToChange {
		for _, how := range []string{"at once", "after a while"} {
			t.Run(way+", "+how, func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					test(t, l, func(n *lab.Node, name string) {
						if how == "after a while" {
							restore := without(n, name)
							change(t, n)
							restore()
						}
						setGeneration(n, name, n.Config.Parties[name].Generation+1)
						change(t, n)
						time.Sleep(time.Second)
					})
				})
			})
		}
	}
}

// holdGroup leaves a's group g with the dead letter "refused", and "parked" behind it.
func holdGroup(t *testing.T, hub *lab.Node) {
	hub.As("a").Send("erp", "refused", "")
	acknowledge(t, hub.As("erp"), onMailbox(t, hub.As("erp"), "pull", ""), `,"refuse":[{"from":"a","id":"refused"}]`)
	hub.As("a").Send("erp", "parked", "")
}

func TestLaterPartyHasGroupsOfItsOwn(t *testing.T) {
	inEachWayOfReplacing(t, func(t *testing.T, l *lab.Lab, replace func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp"))
		a, admin := hub.As("a"), hub.As("admin")
		expect := func(want ...string) {
			t.Helper()
			if got := idsOf(hub.As("erp").Collect(0)); !slices.Equal(got, want) {
				t.Fatalf("the recipient got %v, want %v", got, want)
			}
		}
		holdGroup(t, hub)
		a.Send("erp", "earlier-2", "", "Relay-Group", "numbered", "Relay-Sequence", "2")
		replace(hub, "a")
		a.Send("erp", "own", "")
		a.Send("erp", "own-1", "", "Relay-Group", "numbered", "Relay-Sequence", "1")
		hub.Restart()
		a.Send("erp", "own-3", "", "Relay-Group", "numbered", "Relay-Sequence", "3")
		expect("own", "own-1")

		admin.Call(http.MethodPost, "/v1/admin/messages/a/refused/retry", "")
		expect("refused", "parked")
		admin.Call(http.MethodPost, "/v1/admin/gaps/skip", `{"from":"a","to":"erp","group":"numbered","missing":2}`)
		expect("own-3")
		admin.Call(http.MethodPost, "/v1/admin/gaps/skip", `{"from":"a","to":"erp","group":"numbered"}`)
		expect("earlier-2")
	})
}

func TestGroupStaysHeldIfItsSenderMayBeTheSame(t *testing.T) {
	for name, c := range map[string]struct {
		others     string
		generation int
	}{
		"the same generation":   {},
		"a peer speaks for it":  {"peers: {edge: {token: " + lab.Token("edge") + ", may_send_as: [a], may_send_to: [erp]}}", 1},
		"a source sends for it": {"kafka: {brokers: '127.0.0.1:9092'}\nsources: [{kafka: {topic: events}, from: a, to: erp}]", 1},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := l.Start("hub", partiesOf("a", "erp")+c.others)
				holdGroup(t, hub)
				restore := without(hub, "a")
				hub.Restart()
				restore()
				setGeneration(hub, "a", c.generation)
				hub.Restart()
				if !hub.As("a").Send("erp", "parked", "").Duplicate {
					t.Error("a repeat was not recognised")
				}
				hub.As("a").Send("erp", "next", "")
				if got := idsOf(hub.As("erp").Collect(0)); len(got) > 0 {
					t.Errorf("%v overtook the dead letter", got)
				}
			})
		})
	}
}

func TestLaterPartyHasAQuotaOfItsOwn(t *testing.T) {
	inEachWayOfReplacing(t, func(t *testing.T, l *lab.Lab, replace func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("erp")+"  a: {token: "+lab.Token("a")+", may_send_to: [erp], overrides: [{to: erp, quota: 4KiB}]}\n")
		a, large := hub.As("a"), strings.Repeat("x", 3000)
		a.Send("erp", "earlier", large)
		replace(hub, "a")
		a.Send("erp", "own", large)
		hub.Restart()
		if answer := a.Try(http.MethodPost, "/v1/to/erp", large); answer.Code != http.StatusTooManyRequests {
			t.Errorf("beyond its quota the later party got %d", answer.Code)
		}
		if parties := string(hub.As("admin").Call(http.MethodGet, "/v1/admin/parties", "")); !strings.Contains(parties, `"usage":3256`) {
			t.Errorf("an operator is shown %s", parties)
		}
		hub.As("erp").Collect(2)
		a.Send("erp", "next", large)
	})
}

func TestLaterPartyIsNotGivenTheEarlierOnesReceiptForAnID(t *testing.T) {
	inEachWayOfReplacing(t, func(t *testing.T, l *lab.Lab, replace func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp"))
		a := hub.As("a")
		a.Send("erp", "first", "ping")
		replace(hub, "a")
		if answer := a.Try(http.MethodPost, "/v1/to/erp?id=first&group=g", "ping").Body.String(); !strings.Contains(answer, string(hop.IDConflict)) {
			t.Errorf("the later party is told %s", answer)
		}
		a.Send("erp", "own", "ping")
		if !a.Send("erp", "own", "ping").Duplicate {
			t.Error("its own repeat was not recognised")
		}
	})
}

func TestLaterPartyMayAnswerOnlyARequestThatItWasGiven(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a")+"  erp: {token: "+lab.Token("erp")+"}\n")
		hub.As("a").Send("erp", "question", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s")
		passOn(hub, "erp")
		if answer := hub.As("erp").Try(http.MethodPost, "/v1/to/a", "", "Relay-In-Reply-To", "question"); answer.Code != http.StatusForbidden {
			t.Fatalf("the later party's reply got %d", answer.Code)
		}
		hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/question/retry", "")
		hub.As("erp").Send("a", "answer", "", "Relay-In-Reply-To", "question")
	})
}

func TestRefusalHoldsWhatALaterPartySentInTheSameGroupAndLease(t *testing.T) {
	inEachWayOfReplacing(t, func(t *testing.T, l *lab.Lab, replace func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp"))
		a, erp := hub.As("a"), hub.As("erp")
		a.Send("erp", "refused", "", "Relay-Group", "g")
		replace(hub, "a")
		a.Send("erp", "passed-over", "", "Relay-Group", "g")
		a.Send("erp", "taken", "", "Relay-Group", "other")
		lent := onMailbox(t, erp, "pull?max=3", "")
		a.Send("erp", "next", "", "Relay-Group", "g")
		acknowledge(t, erp, lent, `,"refuse":[{"from":"a","id":"refused"}]`)
		if got := idsOf(erp.Collect(0)); !slices.Equal(got, []string{"passed-over", "next"}) {
			t.Errorf("after the refusal the recipient got %v", got)
		}
	})
}
