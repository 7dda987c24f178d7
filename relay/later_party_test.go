package relay_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/journal"
)

// inEachWayOfPassingOn runs a test for each way in which a name can pass to another party.
func inEachWayOfPassingOn(t *testing.T, test func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string))) {
	for way, change := range waysToChange {
		for _, how := range []string{"removed and added", "next generation"} {
			t.Run(way+", "+how, func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					test(t, l, func(n *lab.Node, name string) {
						if how == "next generation" {
							setGeneration(n, name, n.Config.Parties[name].Generation+1)
						} else {
							restore := without(n, name)
							change(t, n)
							restore()
						}
						change(t, n)
						time.Sleep(time.Second)
					})
				})
			})
		}
	}
}

func setGeneration(n *lab.Node, name string, generation int) {
	party := n.Config.Parties[name]
	party.Generation = generation
	n.Config.Parties = maps.Clone(n.Config.Parties)
	n.Config.Parties[name] = party
}

func TestRepliesAndNoticesForARemovedPartyDoNotGoToALaterOne(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp")+`defaults: {notify_delivery: true}
routes: [{to: bank, webhook: {url: "http://bank", proxy: none}}, {to: "*", mailbox: {}}]`)
		a := hub.As("a")
		a.Send("bank", "balance", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s")
		a.Send("erp", "question", "")
		passOn(hub, "a")

		l.Serve("bank", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "secret") }))
		hub.As("erp").Collect(1)
		hub.As("erp").Try(http.MethodPost, "/v1/to/a", "secret", "Relay-In-Reply-To", "question")
		for _, letter := range a.Collect(0) {
			t.Errorf("the later party got %s", letter.Body)
		}
		repeat := a.Try(http.MethodPost, "/v1/to/bank?id=balance&group=g", "", "Relay-Wait", "reply")
		want := http.StatusAccepted
		if hub.Config.Parties["a"].Generation != 0 {
			want = http.StatusUnprocessableEntity
		}
		if repeat.Code != want || strings.Contains(repeat.Body.String(), "secret") {
			t.Errorf("a repeat of the earlier party's request got %d %s", repeat.Code, repeat.Body)
		}

		a.Send("erp", "own", "")
		hub.As("erp").Collect(1)
		hub.As("erp").Send("a", "answer", "", "Relay-In-Reply-To", "own")
		if got := a.Collect(2); len(got) != 2 {
			t.Errorf("for its own message the later party got %v, not a notice and a reply", idsOf(got))
		}
	})
}

func TestDryRunShowsALaterPartyNothingOfTheEarlierOnesMessages(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp")+"  agent: {token: "+lab.Token("agent")+", may_read: [erp]}\n")
		hub.As("a").Send("erp", "earlier", `{"pin":"secret"}`)
		hub.As("erp").Collect(1)
		passOn(hub, "erp")
		hub.As("a").Send("erp", "later", `{"pin":"own"}`)
		const trial = `{"recipient":"erp","filter":"body[body.pin] == 1"}`
		for _, reader := range []string{"erp", "agent"} {
			run := string(hub.As(reader).Call(http.MethodPost, "/v1/subscriptions/x/dry-run", trial))
			if strings.Contains(run, "earlier") || !strings.Contains(run, "later") {
				t.Errorf("%s is shown %s", reader, run)
			}
		}
		if run := string(hub.As("admin").Call(http.MethodPost, "/v1/admin/subscriptions/relay:operator/x/dry-run", trial)); !strings.Contains(run, "earlier") {
			t.Errorf("an operator is shown %s", run)
		}
	})
}

func TestCopiesThatOthersMadeForARemovedPartyDoNotGoToALaterOne(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "b", "erp"))
		for _, name := range []string{"running", "paused"} {
			hub.As("admin").Call(http.MethodPut, "/v1/admin/subscriptions/relay:operator/"+name, `{"recipient":"b","consumer":{"mailbox":"erp"}}`)
		}
		hub.As("admin").Call(http.MethodPost, "/v1/admin/subscriptions/relay:operator/paused/pause", "")
		hub.As("a").Send("b", "before", "")
		passOn(hub, "erp")
		hub.As("admin").Try(http.MethodPost, "/v1/admin/subscriptions/relay:operator/paused/resume", "")
		hub.As("a").Send("b", "after", "", "Relay-Group", "other")
		if got, dead := hub.As("erp").Collect(0), hub.DeadLetters(); len(got) > 0 || len(dead) != 2 {
			t.Errorf("the later party got %d copies, and %d are dead letters", len(got), len(dead))
		}
	})
}

func TestRemovedPartysLeasesEndInEveryMailbox(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp")+"  agent: {token: "+lab.Token("agent")+", may_read: [erp]}\n")
		hub.As("a").Send("erp", "agent's", "")
		onMailbox(t, hub.As("agent"), "pull?lease=12h", "")
		hub.As("a").Send("erp", "erp's", "", "Relay-Group", "other")
		onMailbox(t, hub.As("erp"), "pull?lease=12h", "")
		passOn(hub, "agent")
		if got := idsOf(hub.As("erp").Collect(0)); !slices.Equal(got, []string{"agent's"}) {
			t.Errorf("the recipient got %v", got)
		}
	})
}

func TestLaterPartyNeitherSeesNorPaysForTheEarlierOnesSubscriptions(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp")+"subscriptions: {max: 1}")
		erp := hub.As("erp")
		erp.Call(http.MethodPut, "/v1/subscriptions/all", `{"recipient":"erp","filter":"envelope.type != 'secret'","consumer":{"mailbox":"erp"}}`)
		hub.As("a").Send("erp", "before", "")
		passOn(hub, "erp")
		if list := erp.Call(http.MethodGet, "/v1/subscriptions", ""); strings.Contains(string(list), "secret") {
			t.Errorf("the later party is shown %s", list)
		}
		if answer := erp.Try(http.MethodDelete, "/v1/subscriptions/all?waiting=discard", ""); answer.Code != http.StatusNotFound {
			t.Errorf("the later party discarded the earlier one's copies: %s", answer.Body)
		}
		erp.Call(http.MethodPut, "/v1/subscriptions/own", `{"recipient":"erp","consumer":{"mailbox":"erp"}}`)
		if all := lab.Get[engine.Page[struct{}]](hub.As("admin"), "/v1/admin/subscriptions"); len(all.Items) != 2 {
			t.Errorf("an operator is shown %d subscriptions", len(all.Items))
		}
	})
}

func TestGoingBackToAnEarlierGenerationRemovesTheLaterParty(t *testing.T) {
	for way, change := range waysToChange {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("a")+"  erp: {token: "+lab.Token("erp")+", generation: 1}\n")
			hub.As("a").Send("erp", "order", "")
			setGeneration(hub, "erp", 0)
			change(t, hub)
			if state := hub.As("a").Status("order").State; state != hop.Failed {
				t.Errorf("after a %s the later party's message is %s", way, state)
			}
		})
	}
}

func TestMailboxThatLosesItsLastReaderFailsWhatIsSetAsideToo(t *testing.T) {
	for way, change := range waysToChange {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("a")+"  agent: {token: "+lab.Token("agent")+", may_read: [erp, orders]}\n")
			hub.As("a").Send("erp", "later", "")
			acknowledge(t, hub.As("agent"), onMailbox(t, hub.As("agent"), "pull", ""), `,"later":[{"from":"a","id":"later","after":"1h"}]`)
			hub.As("a").Send("orders", "waiting", "", "Relay-Sequence", "2")
			without(hub, "agent")
			change(t, hub)
			for _, id := range []string{"later", "waiting"} {
				if state := hub.As("a").Status(id).State; state != hop.Failed {
					t.Errorf("after a %s, %s is %s", way, id, state)
				}
			}
		})
	}
}

func TestBacklogForAnAS4PartnerDoesNotGoToTheNextGeneration(t *testing.T) {
	for way, change := range waysToChange {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("a")+`  erp: {as4: {id: erp, url: "http://gateway", proxy: none, sign: false, encrypt: false, username: u, password: p}}
as4: {id: hub}
routes: [{to: orders, as4: {party: erp}}, {to: invoices, as4: {party: erp, channel: default}}]`)
			for _, to := range []string{"orders", "invoices"} {
				hub.As("a").Send(to, to, "")
			}
			setGeneration(hub, "erp", 1)
			change(t, hub)
			for _, id := range []string{"orders", "invoices"} {
				if state := hub.As("a").Status(id).State; state != hop.Failed {
					t.Errorf("after a %s, %s is %s", way, id, state)
				}
			}
		})
	}
}

// startOpen runs a node that has never had a party.
func startOpen(l *lab.Lab) *lab.Node {
	hub := l.Start("hub", partiesOf("a"))
	hub.Config.Parties, hub.Config.Listen = nil, "localhost:80"
	hub.Wipe()
	return hub
}

// deleteCheckpoint changes the journal of a node that is stopped.
func deleteCheckpoint(t *testing.T, n *lab.Node, name string) {
	ctx := host.With(t.Context(), host.Host{Disk: n.Disk})
	j, err := journal.Open(ctx, journal.Options{Dir: n.Config.Data, Node: n.Config.Node})
	if err != nil {
		t.Fatal(err)
	}
	err = j.Update(ctx, func(tx *journal.Tx) error {
		store.Write(tx).PutCheckpoint(name, nil)
		return nil
	})
	if err := errors.Join(err, j.Close()); err != nil {
		t.Fatal(err)
	}
}

// A journal of format 1 has no list of parties. An open node's is like it, but for one checkpoint.
func TestJournalWithoutAListOfPartiesPassesNothingToALaterOne(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		parties := l.Start("other", partiesOf("a", "erp", "gone")).Config.Parties
		hub := startOpen(l)
		hub.As("a").Call(http.MethodPost, "http://localhost/v1/to/erp", "")
		hub.As("gone").Call(http.MethodPut, "http://localhost/v1/subscriptions/all", `{"recipient":"gone","consumer":{"mailbox":"gone"}}`, "Relay-From", "gone")
		hub.Stop()
		deleteCheckpoint(t, hub, "engine/readers")
		hub.Config.Parties = parties
		setGeneration(hub, "erp", 1)
		restore := without(hub, "gone")
		hub.Restart()
		restore()
		hub.Restart()
		if got := hub.As("erp").Collect(0); len(got) > 0 {
			t.Errorf("the next generation got %v", idsOf(got))
		}
		if answer := hub.As("gone").Try(http.MethodGet, "/v1/subscriptions/all", ""); answer.Code != http.StatusNotFound {
			t.Errorf("the later party has the subscription %s", answer.Body)
		}
	})
}

func TestRemovedPartysMailboxGoesToNoOtherRouteAndItsLeaseDelaysNothing(t *testing.T) {
	for way, change := range waysToChange {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				l.Serve("other", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other route was called") }))
				hub := l.Start("hub", partiesOf("a", "erp")+`routes: [{to: erp, mailbox: {}}, {to: "*", webhook: {url: "http://other", proxy: none}}]`)
				hub.As("a").Send("erp", "leased", "")
				onMailbox(t, hub.As("erp"), "pull?lease=12h", "")
				hub.As("a").Send("erp", "queued", "", "Relay-Group", "other")
				without(hub, "erp")
				hub.Config.Routes = hub.Config.Routes[1:]
				change(t, hub)
				time.Sleep(time.Minute)
				if dead := hub.DeadLetters(); len(dead) != 2 {
					t.Errorf("%d are dead letters", len(dead))
				}
			})
		})
	}
}

func TestReplayOfASpanGivesALaterPartyNothingOfTheEarlierOnesMessages(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp"))
		hub.As("a").Send("erp", "earlier", "secret")
		hub.As("erp").Collect(1)
		passOn(hub, "erp")
		hub.As("a").Send("erp", "later", "own")
		hub.As("erp").Collect(1)
		hub.As("admin").Call(http.MethodPost, "/v1/admin/replay", `{"to":"erp","since":"1999-01-01T00:00:00Z","until":"2100-01-01T00:00:00Z"}`)
		if got := hub.As("erp").Collect(1); len(got) != 1 || got[0].Original != "later" {
			t.Errorf("the later party got %d replays, the first of %q", len(got), got[0].Original)
		}
	})
}

func TestLaterPartySeesNothingOfWhatTheEarlierOneSent(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp"))
		hub.As("a").Send("erp", "earlier", "")
		passOn(hub, "a")
		hub.As("a").Send("erp", "later", "")
		if list := string(hub.As("a").Call(http.MethodGet, "/v1/messages", "")); strings.Contains(list, "earlier") || !strings.Contains(list, "later") {
			t.Errorf("the later party is shown %s", list)
		}
		if got := hub.As("a").Try(http.MethodGet, "/v1/messages/earlier", ""); got.Code != http.StatusNotFound {
			t.Errorf("the later party is shown %s", got.Body)
		}
		hub.As("a").Status("later")
		hub.As("admin").Call(http.MethodGet, "/v1/admin/messages/a/earlier", "")
	})
}

func TestCursorShowsNoIDOfAnEarlierParty(t *testing.T) {
	inEachWayOfPassingOn(t, func(t *testing.T, l *lab.Lab, passOn func(*lab.Node, string)) {
		hub := l.Start("hub", partiesOf("a", "erp"))
		hub.As("a").Send("erp", "2-secret", "")
		passOn(hub, "a")
		hub.As("a").Send("erp", "1", "")
		hub.As("a").Send("erp", "3", "")
		var page struct{ Next string }
		if err := json.Unmarshal(hub.As("a").Call(http.MethodGet, "/v1/messages?limit=1", ""), &page); err != nil {
			t.Fatal(err)
		}
		if key, _ := base64.RawURLEncoding.DecodeString(page.Next); strings.Contains(string(key), "secret") {
			t.Errorf("the cursor holds %q", key)
		}
		if rest := hub.As("a").Call(http.MethodGet, "/v1/messages?after="+page.Next, ""); !strings.Contains(string(rest), `"id":"3"`) || strings.Contains(string(rest), `"id":"1"`) {
			t.Errorf("the next page is %s", rest)
		}
	})
}
