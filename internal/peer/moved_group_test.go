package peer_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// A fork is an edge at which acme sends to erp, whose mailbox may be at the edge, at b or at c.
type fork struct {
	t       *testing.T
	nodes   map[string]*lab.Node
	toB     *lab.Gateway
	acme    lab.Party
	reloads bool
}

func trustedAs(link string) string { return "token: " + lab.Token("link-"+link) + ", " + anyone }

// startFork takes further settings for b and c.
func startFork(t *testing.T, l *lab.Lab, first, beyond string) fork {
	f := fork{t: t, nodes: map[string]*lab.Node{}, toB: l.Gateway("gateway", "b")}
	for _, name := range []string{"b", "c"} {
		f.nodes[name] = l.Start(name, parties+"routes: [{to: erp, mailbox: {}}]\npeers: {edge: {"+trustedAs(name)+"}}\n"+beyond)
	}
	f.nodes["edge"] = l.Start("edge", parties+"peers: {b: {url: 'http://gateway', "+trustedAs("b")+"}, c: {url: 'http://c', "+trustedAs("c")+"}}")
	f.acme = f.nodes["edge"].As("acme")
	f.routeTo(first)
	return f
}

func (f fork) routeTo(last string) {
	f.t.Helper()
	edge, route := f.nodes["edge"], relay.Route{To: "erp", Peer: last}
	if last == "edge" {
		route = relay.Route{To: "erp", Mailbox: &relay.MailboxLink{}}
	}
	edge.Config.Routes = []relay.Route{route}
	if !f.reloads {
		edge.Restart()
	} else if _, err := edge.Reconfigure(f.t.Context(), edge.Config); err != nil {
		f.t.Fatal(err)
	}
}

// operate pauses or resumes the edge's link to a peer.
func (f fork) operate(peer, action string) {
	if peer != "edge" {
		f.nodes["edge"].As("admin").Call(http.MethodPost, "/v1/admin/links/peer/"+peer+"/"+action, "")
	}
}

// send gives a message the number that ends its id, if any.
func (f fork) send(ids ...string) {
	for _, id := range ids {
		headers := []string{"Relay-Group", "g"}
		if number := strings.TrimLeft(id, "abcdefghijklmnopqrstuvwxyz"); number != "" {
			headers = append(headers, "Relay-Sequence", number, "Relay-Last", strconv.FormatBool(strings.HasPrefix(id, "last")))
		}
		f.acme.Send("erp", id, payloadOf(id), headers...)
	}
}

func (f fork) expectAt(last string, ids ...string) {
	f.t.Helper()
	expect(f.t, f.nodes[last].As("erp"), ids)
	f.acme.Await(ids[len(ids)-1], hop.Delivered)
}

func TestNumberedGroupGoesOnAtItsNewLastHop(t *testing.T) {
	for _, way := range [][2]string{{"edge", "b"}, {"b", "edge"}, {"b", "c"}} {
		for _, reloads := range []bool{true, false} {
			from, to := way[0], way[1]
			t.Run(fmt.Sprintf("%s to %s, reload %v", from, to, reloads), func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					f := startFork(t, l, from, "")
					f.reloads = reloads
					f.send("1")
					f.expectAt(from, "1")
					f.operate(from, "pause")
					f.operate(to, "pause")
					f.send("2", "3", "after")
					f.routeTo(to)
					if !reloads {
						f.nodes["edge"].Restart()
					}
					f.operate(from, "resume")
					f.operate(to, "resume")
					f.send("5", "4")
					f.expectAt(to, "2", "3", "after", "4", "5")

					// The first last hop still remembers the group, at an earlier number.
					f.routeTo(from)
					f.send("7", "6")
					f.expectAt(from, "6", "7")
				})
			})
		}
	}
}

func TestBacklogThatHadItsTurnMayMoveSeveralTimes(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startFork(t, l, "edge", "")
		f.send("1")
		f.expectAt("edge", "1")
		f.send("2", "3")
		f.operate("b", "pause")
		f.routeTo("b")
		f.routeTo("edge")
		f.expectAt("edge", "2", "3")
		f.send("4")
		f.routeTo("b")
		f.routeTo("c")
		f.expectAt("c", "4")
		f.routeTo("b")
		f.operate("b", "resume")
		f.send("5")
		f.expectAt("b", "5")
	})
}

func TestMiddleHopPassesOnWhereAGroupStands(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startFork(t, l, "edge", "")
		f.nodes["b"].Stop()
		l.Start("b", parties+"routes: [{to: erp, peer: d}]\npeers: {edge: {"+trustedAs("b")+"}, d: {"+trustedAs("d")+"}}")
		f.nodes["d"] = l.Start("d", parties+"routes: [{to: erp, mailbox: {}}]\npeers: {b: {url: 'http://b', "+trustedAs("d")+"}}")
		f.send("1")
		f.expectAt("edge", "1")
		f.send("2", "after")
		f.routeTo("b")
		f.expectAt("d", "2", "after")
	})
}

func TestGapThatIsOpenWhenTheLastHopMovesClosesThere(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startFork(t, l, "edge", "")
		f.send("1", "3")
		f.expectAt("edge", "1")
		f.routeTo("b")
		f.send("2", "4")
		f.expectAt("b", "2", "3", "4")
	})
}

func TestNewLastHopDoesNotSkipAMovedMessageThatItHasRefused(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startFork(t, l, "edge", "max_payload: 1MiB")
		f.send("1")
		f.expectAt("edge", "1")
		f.acme.Send("erp", "2", strings.Repeat("x", 2<<20), "Relay-Group", "g", "Relay-Sequence", "2")
		f.send("3")
		f.routeTo("b")
		f.send("4")
		f.acme.Await("2", hop.Failed)
		expect(t, f.nodes["b"].As("erp"), nil)
	})
}

func TestGroupsNameIsUsedAgainByTheTermsOfItsLastHop(t *testing.T) {
	for _, end := range []string{"2", "last2"} {
		for _, last := range []string{"b", "c"} {
			t.Run(end+" then "+last, func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					f := startFork(t, l, "b", "defaults: {duplicate_window: 5m, group_idle: 5m}")
					f.send("1", end)
					f.expectAt("b", "1", end)
					time.Sleep(11 * time.Minute)
					f.routeTo(last)
					f.send("new3", "new1", "new2")
					f.expectAt(last, "new1", "new2", "new3")
					if last == "b" && slices.ContainsFunc(f.toB.Calls(), tellsOfAMove) {
						t.Error("an envelope tells of a move, although the route has not changed")
					}
				})
			})
		}
	}
}

func tellsOfAMove(call *lab.Call) bool {
	for _, m := range call.Body.Messages {
		if m.Passed != 0 {
			return true
		}
	}
	return false
}

func TestGroupWhoseNameWasUsedAgainMovesWithItsNewNumber(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startFork(t, l, "b", "defaults: {duplicate_window: 5m}")
		f.send("1", "2", "last3")
		f.expectAt("b", "1", "2", "last3")
		time.Sleep(6 * time.Minute)
		f.send("new1")
		f.expectAt("b", "new1")
		f.routeTo("c")
		f.send("new4", "new3", "new2")
		f.expectAt("c", "new2", "new3", "new4")
	})
}
