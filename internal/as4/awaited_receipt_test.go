package as4_test

import (
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// resendAfter is the default.
const resendAfter = 5 * time.Minute

// waysToAwaitAReceipt start a node that has sent west the message "order", and got no receipt.
var waysToAwaitAReceipt = map[string]func(w world, headers ...string) (east *lab.Node, sent wire){
	"callback": func(w world, headers ...string) (*lab.Node, wire) {
		west := w.standIn("west", accepting)
		east := w.east(setup{agreement: "receipt: callback"})
		east.As("erp").Send("west", "order", "x", append(headers, "Relay-Group", "")...)
		time.Sleep(time.Second)
		return east, west.seen()[0]
	},
	"pull": func(w world, headers ...string) (*lab.Node, wire) {
		east := w.east(setup{route: "as4: {channel: default}"})
		east.As("erp").Send("west", "order", "x", append(headers, "Relay-Group", "")...)
		return east, pack(w.t, pullRequest(ebms.DefaultMPC), signedBy("west")).post(east.Handler())
	},
}

func summaryOf(n *lab.Node) engine.Summary {
	return lab.Get[engine.Summary](n.As("admin"), "/v1/admin/summary")
}

func TestMessageWhoseReceiptsNeverComeShowsAsFailing(t *testing.T) {
	for way, send := range waysToAwaitAReceipt {
		run(t, func(t *testing.T, w world) {
			east, sent := send(w)
			if s := summaryOf(east); s.Failing != 0 {
				t.Errorf("%s: it is failing while its first receipt may still come", way)
			}
			time.Sleep(resendAfter + 10*time.Second)
			if s := summaryOf(east); s.Failing != 1 || !strings.Contains(s.MostTried[0].Error, "no receipt") {
				t.Errorf("%s: the summary shows %+v", way, s)
			}
			receiptFor(t, sent.open(t, "east"), signedBy("west")).post(east.Handler())
			if s := summaryOf(east); s.Failing != 0 {
				t.Errorf("%s: it is failing after its receipt", way)
			}
		})
	}
}

func TestMessageDoesNotExpireWhileItsReceiptMayCome(t *testing.T) {
	for way, send := range waysToAwaitAReceipt {
		run(t, func(t *testing.T, w world) {
			east, _ := send(w, "Relay-Expires", "10s")
			time.Sleep(resendAfter - 10*time.Second)
			if state := east.As("erp").Status("order").State; state != hop.Stored {
				t.Errorf("%s: a message that the partner has is %s", way, state)
			}
			wantInTrail(t, east.As("erp").Await("order", hop.Failed), hop.Expired, "")
		})
	}
}

func TestMessageTakesNoOtherLinkWhileItsReceiptMayCome(t *testing.T) {
	for way, send := range waysToAwaitAReceipt {
		run(t, func(t *testing.T, w world) {
			east, sent := send(w)
			changed := east.Config
			changed.Routes = []relay.Route{{To: "*", Mailbox: &relay.MailboxLink{}}}
			if _, err := east.Reconfigure(t.Context(), changed); hop.CodeOf(err) != hop.Conflict {
				t.Errorf("%s: the reload gave %v", way, err)
			}
			receiptFor(t, sent.open(t, "east"), signedBy("west")).post(east.Handler())
			if state := east.As("erp").Status("order").State; state != hop.Delivered {
				t.Errorf("%s: after its receipt the message is %s, and will be delivered again", way, state)
			}
			_, err := east.Reconfigure(t.Context(), changed)
			w.check(err)
		})
	}
}
