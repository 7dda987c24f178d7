package as4_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestDuplicateGetsItsReceiptAgainAndIsNotDelivered(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east, sent := w.east(setup{}), pack(t, invoice("1@west"), westToEast())
		first := sent.post(east.Handler())
		first.wantReceipt(t, "1@west", sent)
		east.Restart()
		time.Sleep(time.Minute)
		if again := sent.post(east.Handler()); again.body != first.body {
			t.Errorf("the receipt was %s\nand is now %s", first.body, again.body)
		}
		if kept := east.As("admin").Call(http.MethodGet, "/v1/admin/messages/west/1@west/receipt?role=issued", ""); string(kept) != first.body {
			t.Errorf("the evidence is %s", kept)
		}
		// Some gateways sign each attempt anew.
		resigned := pack(t, invoice("1@west"), westToEast())
		resigned.post(east.Handler()).wantReceipt(t, "1@west", resigned)

		other := invoice("1@west", func(u *ebms.UserMessage) { u.Parts[0] = part("invoice@west", "application/xml", "<other/>") })
		pack(t, other, westToEast()).post(east.Handler()).wantError(t, ebms.ValueInconsistent, "IDConflict")
		letters := east.As("erp").Collect(1)
		wantBodies(t, letters, "<invoice/>")
		if l := letters[0]; l.ID != "1@west" || l.From != "west" || l.Type != "Invoice" || l.Conversation != "deal-7" || l.ContentType != "application/xml" {
			t.Errorf("the envelope is %+v", l.Envelope)
		}
	})
}

func TestRefusedMessagesStoreNothingAndAreJudgedAfresh(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{agreement: `agreement: {value: "urn:deal", type: contract}, services: "urn:billing", actions: "Inv*"`, rest: "max_payload: 64KiB"})
		agreed := func(u *ebms.UserMessage) { u.Agreement = ebms.Typed{Type: "contract", Value: "urn:deal"} }
		changed := func(change func(*ebms.UserMessage)) wire {
			return pack(t, invoice("1@west", agreed, change), westToEast())
		}
		secured := func(security ebms.Security) wire { return pack(t, invoice("1@west", agreed), security) }
		to := func(recipient string) wire {
			return changed(func(u *ebms.UserMessage) { u.Properties[0].Value = recipient })
		}
		good, eastsKey := secured(westToEast()), as4test.Key("east").Certificate
		for _, c := range []struct {
			sent wire
			code ebms.Code
			text string
		}{
			{wire{contentType: "text/plain", body: "hello"}, ebms.MimeInconsistency, "content type"},
			{wire{contentType: "application/soap+xml", body: `<!DOCTYPE a [<!ENTITY b "c">]><a/>`}, ebms.InvalidHeader, ""},
			{wire{contentType: "application/soap+xml", body: strings.Repeat("<a>", 10_000)}, ebms.InvalidHeader, ""},
			{good.with(t, "Content-ID: <invoice@west>", "Content-ID: <other@west>"), ebms.ExternalPayloadError, ""},
			{good.with(t, ">Invoice<", ">Invoices<"), ebms.FailedAuthentication, ""},
			{secured(ebms.Security{Recipient: eastsKey}), ebms.PolicyNoncompliance, "not signed"},
			{secured(signedBy("west")), ebms.PolicyNoncompliance, "not encrypted"},
			{secured(ebms.Security{Signer: as4test.Key("stranger"), Recipient: eastsKey}), ebms.FailedAuthentication, ""},
			{secured(ebms.Security{Signer: as4test.Key("west"), Recipient: as4test.Key("stranger").Certificate}), ebms.FailedDecryption, ""},
			{changed(func(u *ebms.UserMessage) { u.From = party("stranger", "r") }), ebms.ProcessingModeMismatch, "no agreement"},
			{changed(func(u *ebms.UserMessage) { u.To = party("stranger", "r") }), ebms.ProcessingModeMismatch, "not for this gateway"},
			{changed(func(u *ebms.UserMessage) { u.Agreement.Value = "" }), ebms.ValueNotRecognized, "agreement"},
			{changed(func(u *ebms.UserMessage) { u.Agreement.Type = "draft" }), ebms.ValueNotRecognized, "agreement"},
			{changed(func(u *ebms.UserMessage) { u.Agreement.Type = "" }), ebms.ValueNotRecognized, "agreement"},
			{changed(func(u *ebms.UserMessage) { u.Service.Value = "urn:other" }), ebms.ValueNotRecognized, "service"},
			{changed(func(u *ebms.UserMessage) { u.Action = "Order" }), ebms.ValueNotRecognized, "action"},
			{changed(func(u *ebms.UserMessage) { u.Properties = nil }), ebms.ProcessingModeMismatch, "finalRecipient"},
			{changed(func(u *ebms.UserMessage) { u.ConversationID = strings.Repeat("c", 300) }), ebms.ValueInconsistent, "conversation"},
			{changed(func(u *ebms.UserMessage) { u.Parts[0] = part("", "", strings.Repeat("0", 1<<20)) }), ebms.DecompressionFailure, "larger than"},
			{to("secret"), ebms.ProcessingModeMismatch, "may not send"},
			{to("nobody"), ebms.RoutingFailure, "nobody"},
		} {
			answer := c.sent.post(east.Handler())
			if answer.wantError(t, c.code, c.text); answer.status != http.StatusBadRequest {
				t.Errorf("%s came with the status %d", c.code, answer.status)
			}
		}
		wantNothingStored(t, east)
		to("secret").post(east.Handler()).open(t, "east")
		good.post(east.Handler()).wantReceipt(t, "1@west", good)
		wantBodies(t, east.As("erp").Collect(1), "<invoice/>")
	})
}

func TestFullQuotaIsATemporaryError(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east, second := w.east(setup{party: "quota: 300"}), pack(t, invoice("2@west"), westToEast())
		pack(t, invoice("1@west"), westToEast()).post(east.Handler())
		answer := second.post(east.Handler())
		if answer.wantError(t, ebms.Other, "QuotaExceeded"); answer.status != http.StatusServiceUnavailable {
			t.Errorf("the status is %d", answer.status)
		}
		east.As("erp").Collect(1)
		second.post(east.Handler()).wantReceipt(t, "2@west", second)
	})
}

func TestTestMessageIsAcknowledgedAndNotDelivered(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{agreement: `services: "urn:billing"`})
		ping := pack(t, invoice("1@west", func(u *ebms.UserMessage) { u.Service.Value, u.Action = ebms.TestService, ebms.TestAction }), westToEast())
		ping.post(east.Handler()).wantReceipt(t, "1@west", ping)
		wantNothingStored(t, east)
	})
}

func TestReceiptAfterDeliveryComesOnlyThen(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east, sent := w.east(setup{party: "wait: delivered"}), pack(t, invoice("1@west"), westToEast())
		for range 2 {
			sent.post(east.Handler()).wantError(t, ebms.DeliveryFailure, "not yet delivered")
		}
		answered := make(chan wire)
		go func() { answered <- sent.post(east.Handler()) }()
		time.Sleep(time.Second)
		wantBodies(t, east.As("erp").Collect(1), "<invoice/>")
		(<-answered).wantReceipt(t, "1@west", sent)

		refused := pack(t, invoice("2@west"), westToEast())
		go func() { answered <- refused.post(east.Handler()) }()
		ack := fmt.Sprintf(`{"lease":%q,"refuse":[{"from":"west","id":"2@west"}]}`, east.As("erp").Pull(time.Minute).Lease)
		east.As("erp").Call(http.MethodPost, "/v1/mailboxes/erp/ack", ack)
		(<-answered).wantError(t, ebms.DeliveryFailure, "has failed")
	})
}

func TestCallbackAfterDeliveryWaitsForIt(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", accepting)
		east, sent := w.east(setup{party: "wait: delivered", agreement: "receipt: callback"}), pack(t, invoice("1@west"), westToEast())
		answer := sent.post(east.Handler())
		if time.Sleep(10 * time.Minute); answer.status != http.StatusAccepted || answer.body != "" || len(west.seen()) > 0 {
			t.Fatalf("the answer is %+v, and the callbacks are %+v", answer, west.seen())
		}
		east.As("erp").Collect(1)
		callback := west.seen()[0]
		callback.status = http.StatusOK
		callback.wantReceipt(t, "1@west", sent)
	})
}

func TestUnsignedMessagesNeedOtherCredentialsAndGetACopyAsReceipt(t *testing.T) {
	const plain = "sign: false, encrypt: false, "
	bearer := func(party string) []string { return []string{"Authorization", "Bearer " + lab.Token(party)} }
	wantCopy := func(t *testing.T, answer wire, wrapped bool) {
		t.Helper()
		signal := answer.open(t, "").Signals[0]
		if signal.CheckReceipt("1@west", nil) != nil || signal.Receipt.UserMessage == nil || signal.Receipt.Wrapped != wrapped {
			t.Errorf("the answer is %s", answer.body)
		}
	}
	run(t, func(t *testing.T, w world) {
		east, sent := w.east(setup{agreement: plain, party: "token: " + lab.Token("west")}), pack(t, invoice("1@west"), ebms.Security{})
		sent.post(east.Handler()).wantError(t, ebms.FailedAuthentication, "credentials")
		sent.post(east.Handler(), bearer("shop")...).wantError(t, ebms.FailedAuthentication, "credentials")
		wantNothingStored(t, east)
		wantCopy(t, sent.post(east.Handler(), bearer("west")...), false)
	})
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{agreement: plain + "wrap_receipts: true, username: w, password: sesame"})
		showing := func(password string, made time.Time) wire {
			return pack(t, invoice("1@west"), ebms.Security{Token: wssec.NewUsernameToken("w", password, made)})
		}
		showing("guess", time.Now()).post(east.Handler()).wantError(t, ebms.FailedAuthentication, "password")
		showing("sesame", time.Now().Add(-time.Hour)).post(east.Handler()).wantError(t, ebms.FailedAuthentication, "within")
		wantNothingStored(t, east)
		sent := showing("sesame", time.Now())
		wantCopy(t, sent.post(east.Handler()), true)
		sent.post(east.Handler()).wantError(t, ebms.FailedAuthentication, "seen before")
	})
}

func TestBothSidesRollTheirCertificatesOver(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		old := func(name string) (*wssec.KeyPair, as4test.PEMFiles) {
			pair := as4test.Certify(as4test.Key("stranger").Key, name, time.Now().Add(time.Hour))
			return pair, as4test.Files(t, pair)
		}
		oldEast, oldEastFiles := old("old east")
		oldWest, oldWestFiles := old("old west")
		newEast := as4test.Files(t, as4test.Key("east"))
		east := w.east(setup{
			gateway:   fmt.Sprintf("keys: [{cert: %q, key: %q}, {cert: %q, key: %q}]", oldEastFiles.Cert, oldEastFiles.Key, newEast.Cert, newEast.Key),
			agreement: fmt.Sprintf("certificate: [%q, %q]", oldWestFiles.Cert, as4test.Files(t, as4test.Key("west")).Cert),
		})
		withOld := ebms.Security{Signer: oldWest, Recipient: oldEast.Certificate}
		for i, security := range []ebms.Security{withOld, westToEast()} {
			if answer := pack(t, invoice(fmt.Sprint(i, "@west")), security).post(east.Handler()); answer.status != http.StatusOK {
				t.Errorf("message %d got %s", i, answer.body)
			}
		}
		time.Sleep(2 * time.Hour)
		pack(t, invoice("2@west"), withOld).post(east.Handler()).wantError(t, ebms.FailedAuthentication, "expired")
		w.west(setup{agreement: "deliver_to: shop"})
		east.As("erp").Send("west", "after", "hello")
		east.As("erp").Await("after", hop.Delivered)
	})
}

func TestRoutingInputIsShownAndNotRoutedOn(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		const routing = `<i:RoutingInput xmlns:i="http://docs.oasis-open.org/ebxml-msg/ns/ebms/v3.0/multihop/200902/"
			xmlns:e="http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/core/200704/"><i:UserMessage><e:PartyInfo>
			<e:To><e:PartyId>shop</e:PartyId></e:To></e:PartyInfo></i:UserMessage></i:RoutingInput>`
		east := w.east(setup{})
		pack(t, invoice("1@west"), westToEast()).with(t, "</env:Header>", routing+"</env:Header>").post(east.Handler())
		if shown := east.As("erp").Collect(1)[0].Properties["as4-routing-input"]; !strings.Contains(shown, `"to":"shop"`) {
			t.Errorf("the property is %q", shown)
		}
		if all := admin[engine.Status](t, east, "messages"); len(all) != 1 {
			t.Errorf("%+v", all)
		}
	})
}
