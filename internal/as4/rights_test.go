package as4_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/testkit/lab"
)

// hub starts east with several names behind west. The party erp may send only to those given.
func (w world) hub(s setup, maySendTo string) *lab.Node {
	s.routes = `{to: sales, as4: {party: west}}, {to: payroll, as4: {party: west}}, {to: "0088:*", as4: {party: west}},`
	return w.Start("east", strings.Replace(s.config(w.t, "east", "west"), `, may_send_to: ["*"]`, maySendTo, 1))
}

func wantAnswer(t *testing.T, n *lab.Node, want int, to string, headers ...string) {
	t.Helper()
	if got := n.As("erp").Try(http.MethodPost, "/v1/to/"+to, "hello", headers...); got.Code != want {
		t.Errorf("to %s with %q: got %d %s, want %d", to, headers, got.Code, got.Body, want)
	}
}

func TestInvitedReplyMayNameNoOtherFinalRecipient(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.hub(setup{party: "wait: reply"}, "")
		request := pack(t, invoice("1@west"), westToEast())
		request.post(east.Handler()).wantReceipt(t, "1@west", request)
		wantAnswer(t, east, http.StatusForbidden, "west", "Relay-In-Reply-To", "1@west", "Relay-Property-FinalRecipient", "payroll")
		wantAnswer(t, east, http.StatusAccepted, "west", "Relay-In-Reply-To", "1@west", "Relay-Property-FinalRecipient", "west")
	})
}

func TestHeaderIsCheckedAsAGatewayWillReadIt(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.hub(setup{gateway: `addresses: {shop: "0088:shop"}`}, ", may_send_to: [sales]")
		for _, property := range []string{
			`"name":"finalRecipient","value":"payroll "`,
			`"name":"finalRecipient","value":"\n\tpayroll"`,
			`"name":"finalRecipient ","value":"payroll"`,
			`"name":"originalSender","value":"0088:shop "`,
			`"name":"or\u0130ginalSender","value":"0088:shop"`,
		} {
			wantAnswer(t, east, http.StatusForbidden, "sales", "Relay-Property-As4-Properties", "[{"+property+"}]")
		}
		wantAnswer(t, east, http.StatusAccepted, "sales", "Relay-Property-As4-Properties", `[{"name":"finalRecipient","value":"sales "}]`)

		line := `{"to":"sales","body":"hello","properties":{"as4-service":"` + ebms.TestService + ` "}}`
		if got := east.As("erp").Try(http.MethodPost, "/v1/batch", line); !strings.Contains(got.Body.String(), "test service") {
			t.Errorf("a message of the test service got %d %s", got.Code, got.Body)
		}
	})
}

func TestPartnerCannotTakeAnAddressByAnotherSpelling(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{gateway: `addresses: {erp: {value: "123", type: duns}, shop: "555"}`, agreement: "deliver_to: erp"})
		for text, property := range map[string]ebms.Property{
			"is the address of": {Name: "or\u0130ginalSender", Value: "555"},
			"org-no":            {Name: "FinalRecipient", Type: "org-no", Value: "123"},
		} {
			sent := pack(t, invoice(property.Value+"@west", func(u *ebms.UserMessage) { u.Properties = []ebms.Property{property} }), westToEast())
			sent.post(east.Handler()).wantError(t, ebms.ProcessingModeMismatch, text)
		}
		wantNothingStored(t, east)
	})
}

func TestSendingToAnAddressNeedsTheRightToItsName(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.hub(setup{gateway: `addresses: {payroll: "0088:9"}`}, `, may_send_to: ["*", "!payroll"]`)
		wantAnswer(t, east, http.StatusForbidden, "0088:9")
		wantAnswer(t, east, http.StatusAccepted, "0088:8")
	})
}

func TestReferenceReachesOnlyThoseWhoAskedTheSender(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.hub(setup{}, ", may_send_to: [sales, west]")
		config := setup{routes: `{to: erp, as4: {party: east}}, {to: clerk, as4: {party: east}},`}.config(t, "west", "east")
		payroll := w.Start("west", strings.Replace(config, "shop: {token: "+lab.Token("shop"), "payroll: {token: "+lab.Token("payroll"), 1)).As("payroll")
		payroll.Send("clerk", "private", "tea?", "Relay-Wait", "delivered")
		payroll.Send("erp", "asked", "tea?", "Relay-Wait", "delivered")
		asked := east.As("erp").Collect(1)[0].ID

		for _, to := range []string{"sales", "west"} {
			for _, id := range []string{"made-up", "private"} {
				wantAnswer(t, east, http.StatusForbidden, to, "Relay-In-Reply-To", strings.Replace(asked, "asked", id, 1))
			}
		}
		east.As("erp").Send("west", "answer", "3 pounds", "Relay-In-Reply-To", asked)
		east.As("erp").Await("answer", hop.Delivered)
		wantBodies(t, payroll.Collect(1), "3 pounds")
	})
}

func TestMadeUpReferenceDoesNotOverrideTheFinalRecipient(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{})
		partner := w.standIn("west", func(_ int, request wire) wire { return receiptFor(t, request.open(t, "east"), signedBy("west")) })
		east.As("shop").Send("west", "asked", "tea?", "Relay-Wait", "delivered")
		asked := partner.seen()[0].open(t, "east").User.ID
		for _, c := range []struct{ id, request, finalRecipient, wantTo, wantReplyTo string }{
			{"1@west", "made-up", "erp", "erp", strings.Replace(asked, "asked", "made-up", 1)},
			{"2@west", "asked", "erp", "shop", "asked"},
			{"3@west", "forgotten", "shop", "shop", "forgotten"},
		} {
			sent := pack(t, invoice(c.id, func(u *ebms.UserMessage) {
				u.RefTo, u.Properties[0].Value = strings.Replace(asked, "asked", c.request, 1), c.finalRecipient
			}), westToEast())
			sent.post(east.Handler()).wantReceipt(t, c.id, sent)
			if got := east.As(c.wantTo).Collect(1); len(got) != 1 || got[0].ID != c.id || got[0].InReplyTo != c.wantReplyTo {
				t.Errorf("after %s, %s got %+v", c.id, c.wantTo, got)
			}
		}
	})
}

func TestInvitedReplyReachesItsAskerBehindTheGateway(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.hub(setup{party: "wait: reply"}, "")
		config := setup{routes: `{to: erp, as4: {party: east}},`}.config(t, "west", "east")
		payroll := w.Start("west", strings.Replace(config, "shop: {token: "+lab.Token("shop"), "payroll: {token: "+lab.Token("payroll"), 1)).As("payroll")
		payroll.Send("erp", "asked", "tea?", "Relay-Wait", "delivered")
		east.As("erp").Send("west", "answer", "3 pounds", "Relay-In-Reply-To", east.As("erp").Collect(1)[0].ID)
		east.As("erp").Await("answer", hop.Delivered)
		wantBodies(t, payroll.Collect(1), "3 pounds")
	})
}

func TestReferenceToAnotherProductsMessageNeedsTheRightToAllBehindIt(t *testing.T) {
	for maySendTo, want := range map[string]int{
		`[sales, west]`:                     http.StatusForbidden,
		`[sales, west, payroll, "0088:1*"]`: http.StatusForbidden,
		`["*", "!0088:9"]`:                  http.StatusForbidden,
		`["*", "!*:9"]`:                     http.StatusForbidden,
		`[sales, west, payroll, "0088:*"]`:  http.StatusAccepted,
		`["*", "!shop", "!0192:*"]`:         http.StatusAccepted,
	} {
		run(t, func(t *testing.T, w world) {
			east := w.hub(setup{}, ", may_send_to: "+maySendTo)
			for id, to := range map[string]string{"asked@west": "erp", "private@west": "shop"} {
				sent := pack(t, invoice(id, func(u *ebms.UserMessage) { u.Properties[0].Value = to }), westToEast())
				sent.post(east.Handler()).wantReceipt(t, id, sent)
			}
			wantAnswer(t, east, http.StatusAccepted, "sales", "Relay-In-Reply-To", "asked@west")
			wantAnswer(t, east, want, "sales", "Relay-In-Reply-To", "private@west")
			wantAnswer(t, east, want, "sales", "Relay-In-Reply-To", "forgotten@west")
		})
	}
}

func TestReferenceNeedsNoFurtherRightWhereOneNameIsBehindTheGateway(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.Start("east", strings.Replace(setup{}.config(t, "east", "west"), `may_send_to: ["*"]`, "may_send_to: west", 1))
		wantAnswer(t, east, http.StatusAccepted, "west", "Relay-In-Reply-To", "forgotten@west")
	})
}

func TestNobodyCanActAsAPartnerWithoutCredentials(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{agreement: "sign: false, encrypt: false", route: pulledRoute})
		east.As("erp").Send("west", "m", "tea")
		for _, headers := range [][]string{nil, {"Authorization", "Bearer " + lab.Token("shop")}} {
			for _, m := range []*ebms.Message{invoice("1@west"), pullRequest("urn:orders")} {
				pack(t, m, ebms.Security{}).post(east.Handler(), headers...).wantError(t, ebms.FailedAuthentication, "HTTP credentials")
			}
		}
	})
}

func TestReplyToARequestWithALongIDReachesItsSender(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east, west := w.east(setup{agreement: "deliver_to: erp"}), w.west(setup{agreement: "deliver_to: erp"})
		id := strings.Repeat("я", 60)
		east.As("shop").Send("west", id, "tea?", "Relay-Wait", "delivered")
		east.Restart()
		west.As("erp").Send("east", "answer", "3 pounds", "Relay-In-Reply-To", west.As("erp").Collect(1)[0].ID, "Relay-Wait", "delivered")
		wantBodies(t, east.As("erp").Collect(0))
		if got := east.As("shop").Collect(0); len(got) != 1 || got[0].InReplyTo != id {
			t.Errorf("the request's sender got %+v", got)
		}
	})
}
