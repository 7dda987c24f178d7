package as4_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestPeersRightsLetNoSenderNameAnotherFinalRecipient(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", func(_ int, request wire) wire { return receiptFor(t, request.open(t, "east"), signedBy("west")) })
		edge := w.Start("edge", fmt.Sprintf(`
parties:
  acme: {token: %s, may_send_to: ["0192:shop"]}
  erp: {token: %s, may_send_to: ["*"]}
peers: {hub: {token: %s}}
routes: [{to: "0192:*", peer: hub}]`, lab.Token("acme"), lab.Token("erp"), lab.Token("peer")))
		w.Start("hub", setup{
			routes: `{to: "0192:*", as4: {party: west}},`,
			rest:   `peers: {edge: {url: "http://edge", proxy: none, token: ` + lab.Token("peer") + `, may_send_as: [acme, erp], may_send_to: "0192:*"}}`,
		}.config(t, "east", "west"))

		// The hub lists erp, and so knows its rights.
		for from, final := range map[string]string{"acme": "0192:shop", "erp": "0192:bank"} {
			edge.As(from).Send("0192:shop", "allowed", "hello", "Relay-Property-FinalRecipient", final)
			edge.As(from).Await("allowed", hop.Delivered)
		}
		edge.As("acme").Send("0192:shop", "round", "hello", "Relay-Property-FinalRecipient", "0192:bank")
		w.Await("a refusal or a delivery", func() bool { return edge.As("acme").Status("round").State == hop.Failed || len(west.seen()) > 2 })
		if len(west.seen()) > 2 {
			t.Fatal("the gateway got a message for the bank from acme")
		}
		wantInTrail(t, edge.As("acme").Await("round", hop.Failed), hop.Forbidden, "0192:bank")
	})
}

func TestAddressIsForItsNameAndThatNamesGatewayAlone(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		w.standIn("west", func(_ int, request wire) wire { return receiptFor(t, request.open(t, "east"), signedBy("west")) })
		east := w.east(setup{
			gateway: `addresses: {erp: "0088:erp", branch: "0088:branch"}`, agreement: "deliver_to: far",
			routes: `{to: branch, as4: {party: west}}, {to: far, as4: {party: west}},`,
		})
		for _, c := range []struct {
			from, property, value string
			taken                 bool
		}{
			{"shop", "OriginalSender", "0088:erp", false},
			{"shop", "OriginalSender", "0088:branch", false},
			{"shop", "As4-Properties", `[{"name":"originalSender","value":"x"},{"name":"OriginalSender","value":"0088:erp"}]`, false},
			{"shop", "OriginalSender", "0088:unknown", true},
			{"erp", "OriginalSender", "0088:erp", true},
		} {
			got := east.As(c.from).Try(http.MethodPost, "/v1/to/west", "hello", "Relay-Property-"+c.property, c.value)
			if (got.Code == http.StatusAccepted) != c.taken || !c.taken && !strings.Contains(got.Body.String(), "is the address of") {
				t.Errorf("%s as %s got %d %s", c.from, c.value, got.Code, got.Body)
			}
		}
		onBehalfOf := func(name string) wire {
			return pack(t, invoice(name+"@west", func(u *ebms.UserMessage) {
				u.Properties = []ebms.Property{{Name: "originalSender", Value: "0088:" + name}}
			}), westToEast())
		}
		own := onBehalfOf("branch")
		own.post(east.Handler()).wantReceipt(t, "branch@west", own)
		if errs := onBehalfOf("erp").post(east.Handler()).open(t, "").Signals[0].Errors; !strings.Contains(fmt.Sprint(errs), "is the address of") {
			t.Errorf("the gateway sent as erp, and got the errors %v", errs)
		}
	})
}
