package as4_test

import (
	"crypto/rand"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/engine"
)

const pulledRoute = `as4: {channel: "urn:orders"}`

func pullRequest(channel string) *ebms.Message {
	return &ebms.Message{Signals: []ebms.Signal{{Info: ebms.Info{ID: rand.Text() + "@west", Timestamp: time.Now()}, Pull: &ebms.PullRequest{MPC: channel}}}}
}

func TestChannelLendsOnlyToItsPartyAndOffersAgainWhatHasNoReceipt(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{agreement: "resend_after: 1m", route: twoAttempts + pulledRoute})
		erp := east.As("erp")
		pull := func(m *ebms.Message) wire { return pack(t, m, signedBy("west")).post(east.Handler()) }
		wantNext := func(id string) *ebms.Received {
			t.Helper()
			r := pull(pullRequest("urn:orders")).open(t, "east")
			if r.User == nil || !strings.HasPrefix(r.ID(), "erp."+id+"@") || r.User.MPC != "urn:orders" {
				t.Fatalf("got %+v, want %s", r.Message, id)
			}
			return r
		}
		erp.Send("west", "1", "hello")
		erp.Send("west", "2", "hello")
		erp.Send("west", "other", "hello", "Relay-Group", "h")

		pack(t, pullRequest("urn:orders"), signedBy("stranger")).post(east.Handler()).wantError(t, ebms.FailedAuthentication, "")
		pack(t, pullRequest("urn:orders"), ebms.Security{}).post(east.Handler()).wantError(t, ebms.PolicyNoncompliance, "")
		pull(pullRequest(ebms.DefaultMPC)).wantError(t, ebms.ValueNotRecognized, "no channel")
		stale := pullRequest("urn:orders")
		stale.Signals[0].Timestamp = time.Now().Add(-time.Hour)
		pull(stale).wantError(t, ebms.FailedAuthentication, "within")

		first := wantNext("1")
		wantNext("other")
		east.Restart()
		copied := pullRequest("urn:orders")
		empty := pull(copied)
		if empty.wantError(t, ebms.EmptyChannel, ""); empty.status != http.StatusOK {
			t.Errorf("the status is %d", empty.status)
		}
		pull(copied).wantError(t, ebms.FailedAuthentication, "seen before")

		riding := pullRequest("urn:orders")
		riding.Signals = append(riding.Signals, first.Receipt().Message(ebms.Info{ID: "r@west", RefTo: first.ID(), Timestamp: time.Now()}).Signals...)
		second := pull(riding).open(t, "east")
		erp.Await("1", hop.Delivered)
		receiptFor(t, second, signedBy("west")).post(east.Handler())
		erp.Await("2", hop.Delivered)

		time.Sleep(2 * time.Minute)
		wantNext("other")
		wantInTrail(t, erp.Await("other", hop.Failed), hop.MissingReceipt, "EBMS:0301")
	})
}

func TestPasswordGuardsAChannelBesideTheSignature(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{agreement: "username: w, password: sesame", route: pulledRoute})
		security := signedBy("west")
		pack(t, pullRequest("urn:orders"), security).post(east.Handler()).wantError(t, ebms.FailedAuthentication, "password")
		security.Token = wssec.NewUsernameToken("w", "sesame", time.Now())
		pack(t, pullRequest("urn:orders"), security).post(east.Handler()).wantError(t, ebms.EmptyChannel, "")
	})
}

func TestNodePullsFromAnotherAndReportsWhatItRefuses(t *testing.T) {
	for _, security := range []string{"", "sign: false, encrypt: false, compress: false, username: w, password: sesame,"} {
		run(t, func(t *testing.T, w world) {
			east := w.east(setup{agreement: security, route: pulledRoute})
			erp := east.As("erp")
			erp.Send("west", "bad", "hello", "Relay-Property-Finalrecipient", "secret", "Relay-Group", "h")
			for _, id := range []string{"1", "2", "3"} {
				erp.Send("west", id, id, "Relay-Property-Finalrecipient", "shop")
			}
			west := w.west(setup{agreement: security + `pull: [{channel: "urn:orders", every: 1m}]`})
			wantBodies(t, west.As("shop").Collect(3), "1", "2", "3")
			erp.Await("3", hop.Delivered)
			wantInTrail(t, erp.Await("bad", hop.Failed), hop.Refused, "EBMS:0010")

			east.Stop()
			w.Await("the source to be down", func() bool {
				links := admin[engine.LinkStatus](t, west, "links")
				return links[len(links)-1].Name == "source/as4:east" && links[len(links)-1].Health == engine.Down
			})
		})
	}
}

func TestPartnerCannotAnswerForAnothersMessages(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		config := setup{routes: `{to: stranger, as4: {channel: "urn:own"}},`, route: pulledRoute}.config(t, "east", "west")
		east := w.Start("east", strings.Replace(config, "parties:\n", "parties:\n  stranger: {as4: {id: s, sign: false, encrypt: false, username: s, password: p}}\n", 1))
		east.As("erp").Send("west", "1", "hello")
		lent := pack(t, pullRequest("urn:orders"), signedBy("west")).post(east.Handler()).open(t, "east")

		m := pullRequest("urn:own")
		m.Signals = append(m.Signals, lent.Receipt().Message(ebms.Info{ID: "r@s", RefTo: lent.ID(), Timestamp: time.Now()}).Signals...)
		m.Signals = append(m.Signals, ebms.Errorf(ebms.InvalidHeader, "no").Message(ebms.Info{ID: "e@s", RefTo: lent.ID(), Timestamp: time.Now()}).Signals...)
		pack(t, m, ebms.Security{Token: wssec.NewUsernameToken("s", "p", time.Now())}).post(east.Handler()).wantError(t, ebms.EmptyChannel, "")
		if state := east.As("erp").Status("1").State; state != hop.Stored {
			t.Errorf("the message is %s", state)
		}
	})
}
