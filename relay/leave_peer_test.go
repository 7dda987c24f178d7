package relay_test

import (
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

// takeERPHome has the edge's Config lead erp to a mailbox of its own.
func takeERPHome(edge *lab.Node) {
	edge.Config.Routes = []relay.Route{{To: "erp", Mailbox: &relay.MailboxLink{}}, edge.Config.Routes[1]}
}

func TestRouteDoesNotLeaveAPeerThatKeepsADeadLetterOfAGroup(t *testing.T) {
	for _, ending := range []string{"retry", "discard", "wipe"} {
		t.Run(ending, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				edge, hub := startEdgeAndHub(l)
				for _, to := range []string{"erp", "crm"} {
					edge.As("a").Send(to, to, "")
					lease := hub.As(to).Pull(time.Minute).Lease
					hub.As(to).Call(http.MethodPost, "/v1/mailboxes/"+to+"/ack", `{"lease":"`+lease+`","refuse":[{"from":"a","id":"`+to+`"}]}`)
					edge.As("a").Await(to, hop.Failed)
				}

				before := edge.Config.Routes
				takeERPHome(edge)
				if _, err := edge.Reconfigure(t.Context(), edge.Config); err == nil || !strings.Contains(err.Error(), `dead letter "erp"`) {
					t.Fatalf("the reload: %v", err)
				}
				edge.Stop()
				if err := edge.TryStart(); err == nil {
					t.Fatal("the edge started with the new route")
				}
				edge.Config.Routes = before
				edge.Start()

				if ending == "wipe" {
					hub.Wipe()
					edge.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/erp/discard", "")
				} else {
					hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/a/erp/"+ending, "")
				}
				hub.As("erp").Collect(0)
				takeERPHome(edge)
				waysToChange["reload"](t, edge)
			})
		})
	}
}

func TestReloadThatWaitsForAPeersReaderHoldsUpNoOtherRecipient(t *testing.T) {
	for _, readerComes := range []bool{false, true} {
		t.Run(strconv.FormatBool(readerComes), func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				edge, hub := startEdgeAndHub(l)
				a := edge.As("a")
				a.Send("erp", "1", "", "Relay-Wait", "forwarded")
				takeERPHome(edge)
				reloaded := make(chan error, 1)
				go func() {
					_, err := edge.Reconfigure(t.Context(), edge.Config)
					reloaded <- err
				}()
				time.Sleep(time.Second)

				a.Send("erp", "2", "")
				if state := a.Send("crm", "other", "", "Relay-Wait", "forwarded", "Relay-Wait-Timeout", "2s").State; state != hop.Forwarded {
					t.Errorf("the other recipient's message is %s", state)
				}
				a.Send("erp", "3", "")
				wantAtHub, wantAtEdge := []string{"1", "2", "3"}, []string(nil)
				if readerComes {
					wantAtHub, wantAtEdge = []string{"1"}, []string{"2", "3"}
				} else {
					time.Sleep(time.Minute)
				}
				atHub := idsOf(hub.As("erp").Collect(1))
				if err := <-reloaded; (err == nil) != readerComes {
					t.Fatalf("the reload: %v", err)
				}
				if !slices.Equal(atHub, wantAtHub) {
					t.Errorf("at the hub, erp got %v", atHub)
				}
				if !readerComes {
					return
				}
				if atEdge := idsOf(edge.As("erp").Collect(2)); !slices.Equal(atEdge, wantAtEdge) {
					t.Errorf("at the edge, erp got %v", atEdge)
				}
			})
		})
	}
}

// startWithPostponedMessage has message "1" of a group wait at the edge until the hub has room to take it again.
func startWithPostponedMessage(l *lab.Lab) (edge, hub *lab.Node) {
	edge, hub = startEdgeAndHub(l)
	sendMany(edge.As("a"), "erp", "filler", 1000, nil)
	edge.As("a").Send("erp", "1", "", "Relay-Group", "g", "Relay-Wait", "forwarded")
	peer := hub.Config.Peers["edge"]
	peer.Quota = 100 << 10
	hub.Config.Peers["edge"] = peer
	hub.Wipe()
	time.Sleep(time.Minute)
	return edge, hub
}

func TestRouteDoesNotLeaveAPeerToWhichAGroupWaitsToBeSentAgain(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			edge, hub := startWithPostponedMessage(l)
			if restarts {
				hub.Stop()
				edge.Restart()
				time.Sleep(time.Minute)
			}
			takeERPHome(edge)
			if _, err := edge.Reconfigure(t.Context(), edge.Config); err == nil || !strings.Contains(err.Error(), `has yet to deliver message "1"`) {
				t.Errorf("the reload, with a restart %v: %v", restarts, err)
			}
		})
	}
}

func TestReloadLetsTheMessageGoThatItWaitsFor(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge, hub := startWithPostponedMessage(l)
		takeERPHome(edge)
		reloaded := make(chan error, 1)
		go func() {
			_, err := edge.Reconfigure(t.Context(), edge.Config)
			reloaded <- err
		}()
		time.Sleep(time.Second)
		hub.As("erp").Collect(1001)
		if err := <-reloaded; err != nil {
			t.Error(err)
		}
	})
}
