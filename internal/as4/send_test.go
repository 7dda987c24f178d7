package as4_test

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

const twoAttempts = "retry: {attempts: 2}, "

func TestRetryHasTheSameIDAndDigestsAfterARestart(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		var receipt wire
		answering := make(chan struct{})
		west := w.standIn("west", func(_ int, request wire) wire {
			select {
			case <-answering:
				return receipt
			default:
				return wire{}
			}
		})
		east := w.east(setup{})
		east.As("erp").Send("west", "order 1", strings.Repeat("tea ", 400_000), "Relay-Property-A", "1", "Relay-Property-B", "2")
		w.Await("an attempt", func() bool { return len(west.seen()) > 0 })
		east.Kill()
		time.Sleep(time.Hour)
		first := west.seen()[0].open(t, "east")
		receipt = receiptFor(t, first, signedBy("west"))
		close(answering)
		east.Start()
		east.As("erp").Await("order 1", hop.Delivered)

		seen := west.seen()
		last := seen[len(seen)-1].open(t, "east")
		if len(seen) < 2 || first.ID() != last.ID() || len(first.References) != 3 || !slices.EqualFunc(first.References, last.References, wssec.Reference.Equal) {
			t.Errorf("of %d attempts, the first is %s %v, and the last %s %v", len(seen), first.ID(), first.References, last.ID(), last.References)
		}
		east.Restart()
		kept := admin[engine.Evidence](t, east, "receipts?from=erp")
		if len(kept) != 1 || kept[0].ID != "order 1" || kept[0].Role != engine.Received || kept[0].Party != "west" || string(kept[0].Data) != receipt.body {
			t.Errorf("the evidence is %+v", kept)
		}
	})
}

func TestOnlyAVerifiedReceiptIsSuccessWhateverTheStatus(t *testing.T) {
	status := func(status int, w wire) wire {
		w.status = status
		return w
	}
	fault := func(code string) wire {
		return wire{status: 500, contentType: "text/xml", body: `<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body><s:Fault>
			<faultcode>s:` + code + `</faultcode><faultstring>no</faultstring></s:Fault></s:Body></s:Envelope>`}
	}
	type answer func(*testing.T, *ebms.Received) wire
	fixed := func(w wire) answer { return func(*testing.T, *ebms.Received) wire { return w } }
	reporting := func(code ebms.Code) answer {
		return func(t *testing.T, r *ebms.Received) wire { return errorFor(t, r.ID(), code, ebms.Security{}) }
	}
	cases := map[string]struct {
		answer   answer
		attempts int
		code     hop.Code
		text     string
	}{
		"receipt-with-500": {func(t *testing.T, r *ebms.Received) wire { return status(500, receiptFor(t, r, signedBy("west"))) }, 1, "", ""},
		"nothing":          {fixed(wire{status: 200}), 2, hop.MissingReceipt, "EBMS:0301"},
		"a-page":           {fixed(wire{status: 200, contentType: "text/html", body: "<p>OK"}), 2, hop.MissingReceipt, "no ebMS message"},
		"not-found":        {fixed(wire{status: 404}), 2, hop.MissingReceipt, "404"},
		"server-fault":     {fixed(fault("Server")), 2, hop.MissingReceipt, "500"},
		"security-fault":   {fixed(fault("FailedCheck")), 1, hop.Refused, "FailedCheck"},
		"temporary-error":  {reporting(ebms.Other), 2, hop.MissingReceipt, "EBMS:0004"},
		"security-error":   {reporting(ebms.FailedDecryption), 1, hop.Refused, "EBMS:0102"},
		"seen-before":      {reporting("EBMS:4001"), 1, hop.MissingReceipt, "has seen the id"},
		"unsigned-receipt": {func(t *testing.T, r *ebms.Received) wire { return receiptFor(t, r, ebms.Security{}) }, 1, hop.Refused, "EBMS:0302"},
		"forged-receipt":   {func(t *testing.T, r *ebms.Received) wire { return receiptFor(t, r, signedBy("stranger")) }, 1, hop.Refused, "EBMS:0302"},
		"other-digest": {func(t *testing.T, r *ebms.Received) wire {
			r.References[2].Digest[0]++
			return receiptFor(t, r, signedBy("west"))
		}, 1, hop.Refused, "does not repeat the digest"},
		"no-digests": {func(t *testing.T, r *ebms.Received) wire {
			r.References = nil
			return receiptFor(t, r, signedBy("west"))
		}, 1, hop.Refused, "EBMS:0302"},
	}
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", func(_ int, request wire) wire {
			r := request.open(t, "east")
			return cases[r.User.Action].answer(t, r)
		})
		erp := w.east(setup{route: twoAttempts + "as4: {}"}).As("erp")
		for name, c := range cases {
			before := len(west.seen())
			erp.Send("west", name, "hello", "Relay-Type", name, "Relay-Group", name)
			if c.code == "" {
				erp.Await(name, hop.Delivered)
			} else {
				wantInTrail(t, erp.Await(name, hop.Failed), c.code, c.text)
			}
			if time.Sleep(time.Minute); len(west.seen())-before != c.attempts {
				t.Errorf("%s: %d attempts, want %d", name, len(west.seen())-before, c.attempts)
			}
		}
	})
}

func TestProducerIsToldOfAMissingReceiptWhileThePartnerIsDown(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		erp := w.east(setup{agreement: "overdue_after: 2m", rest: "defaults: {notify_failure: true}"}).As("erp")
		erp.Send("west", "1", "hello")
		if notices := erp.Collect(1); len(notices) != 1 || !bytes.Contains(notices[0].Body, []byte("EBMS:0301")) {
			t.Fatalf("the notices are %s", bodies(notices))
		}
		shop := w.west(setup{agreement: "deliver_to: shop"}).As("shop")
		wantBodies(t, shop.Collect(1), "hello")
	})
}

func TestReceiptByCallbackIsCheckedAndOutlivesARestart(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", accepting)
		east := w.east(setup{agreement: "receipt: callback, resend_after: 1m", route: twoAttempts + "as4: {}"})
		erp := east.As("erp")
		attempt := func(number int) *ebms.Received {
			w.Await("an attempt", func() bool { return len(west.seen()) >= number })
			time.Sleep(time.Second)
			return west.seen()[number-1].open(t, "east")
		}
		for _, id := range []string{"1", "2", "3"} {
			erp.Send("west", id, "hello")
		}
		first := attempt(1)
		east.Restart()
		receiptFor(t, first, signedBy("stranger")).post(east.Handler()).wantError(t, ebms.FailedAuthentication, "")
		errorFor(t, first.ID(), ebms.FailedDecryption, ebms.Security{}).post(east.Handler()).wantError(t, ebms.PolicyNoncompliance, "")
		if state := erp.Status("1").State; state != hop.Stored || len(west.seen()) != 1 {
			t.Fatalf("it is %s after %d attempts", state, len(west.seen()))
		}
		for range 2 {
			if answer := receiptFor(t, first, signedBy("west")).post(east.Handler()); answer.status != http.StatusAccepted {
				t.Errorf("the answer is %+v", answer)
			}
		}
		erp.Await("1", hop.Delivered)

		wantInTrail(t, erp.Await("2", hop.Failed), hop.MissingReceipt, "EBMS:0301")
		receiptFor(t, attempt(3), signedBy("west")).post(east.Handler())
		erp.Await("2", hop.Delivered)

		third := attempt(4)
		errorFor(t, third.ID(), ebms.FailedDecryption, signedBy("west")).post(east.Handler())
		wantInTrail(t, erp.Await("3", hop.Failed), hop.Refused, "EBMS:0102")
		third.References[0].Digest[0]++
		receiptFor(t, third, signedBy("west")).post(east.Handler()).wantError(t, ebms.InvalidReceipt, "digest")
		if kept := admin[engine.Evidence](t, east, "receipts"); len(kept) != 2 || erp.Status("3").State != hop.Failed {
			t.Errorf("%d receipts are kept, and the last message is %s", len(kept), erp.Status("3").State)
		}
	})
}

func TestPlainSenderChoosesWhatTheHeaderSays(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", func(_ int, request wire) wire { return receiptFor(t, request.open(t, "east"), signedBy("west")) })
		east := w.east(setup{
			gateway: `addresses: {erp: {value: "0088:1", type: iso}}`, agreement: `agreement: "urn:deal", role: Buyer, own_role: Seller, key_reference: issuer-serial`,
			route: `as4: {service: {value: billing, type: process}, action: Invoice}`,
		})
		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		_, _ = zipper.Write([]byte("hello"))
		w.check(zipper.Close())
		long := strings.Repeat("é", 200)
		east.As("erp").Send("west", long, zipped.String(), "Content-Encoding", "gzip", "Content-Type", "text/plain",
			"Relay-Property-Trackingidentifier", "7", "Relay-Property-As4-Action", "Credit", "Relay-Property-As4-Filename", "a.txt")
		east.As("erp").Await(long, hop.Delivered)

		u := west.seen()[0].open(t, "east").User
		want := []ebms.Property{{Name: "trackingIdentifier", Value: "7"}, {Name: "originalSender", Type: "iso", Value: "0088:1"}, {Name: "finalRecipient", Value: "west"}}
		content, _ := u.Parts[0].Payload.Bytes()
		if !slices.Equal(u.Properties, want) || u.Service != (ebms.Typed{Type: "process", Value: "billing"}) || u.Action != "Credit" ||
			u.Agreement.Value != "urn:deal" || u.From.Role != "Seller" || u.To.Role != "Buyer" || string(content) != "hello" || u.Parts[0].Filename != "a.txt" {
			t.Errorf("the message is %+v with %q", u, content)
		}

		for header, value := range map[string]string{
			"Relay-Property-Originalsender": "0088:2", "Relay-Property-As4-Service": ebms.TestService,
			"Relay-Property-As4-Properties": "{", "Content-Encoding": "br",
		} {
			request, answer := httptest.NewRequest(http.MethodPost, "/v1/to/west", strings.NewReader("hello")), httptest.NewRecorder()
			request.Header.Set("Authorization", "Bearer "+lab.Token("erp"))
			request.Header.Set(header, value)
			if east.Handler().ServeHTTP(answer, request); answer.Code/100 != 4 {
				t.Errorf("%s: %s got %d", header, value, answer.Code)
			}
		}
		east.As("erp").Send("west", "cut", "--b\r\n\r\nhalf", "Content-Type", "multipart/related; boundary=b")
		wantInTrail(t, east.As("erp").Await("cut", hop.Failed), hop.ConversionFailed, "content type")
	})
}

func TestReplyFindsItsWayBackByReference(t *testing.T) {
	for _, receipt := range []string{"response", "callback"} {
		run(t, func(t *testing.T, w world) {
			w.Serve("prices", http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { _, _ = rw.Write([]byte("3 pounds")) }))
			east := w.east(setup{agreement: "deliver_to: shop, receipt: " + receipt})
			w.west(setup{
				party: "wait: reply", agreement: "deliver_to: prices, receipt: " + receipt,
				routes: `{to: prices, webhook: {url: "http://prices/", proxy: none}},`,
			})
			reply := east.As("erp").Call(http.MethodPost, "/v1/to/west", "tea?", "Idempotency-Key", "ask_1.", "Relay-Wait", "reply")
			if string(reply) != "3 pounds" {
				t.Errorf("with receipts by %s, the reply is %s", receipt, reply)
			}
			east.As("erp").Send("west", "ask 2", "tea?", "Relay-Conversation", "prices")
			if l := east.As("erp").Collect(1)[0]; l.From != "west" || l.InReplyTo != "ask 2" || l.Conversation != "prices" {
				t.Errorf("the reply is %+v", l.Envelope)
			}
		})
	}
}

func TestSenderCannotNameAFinalRecipientThatItMayNotSendTo(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		config := setup{
			gateway: `addresses: {payroll: "0088:9"}`,
			routes:  `{to: "0192:*", as4: {party: west}}, {to: payroll, as4: {party: west}},`,
		}.config(t, "east", "west")
		east := w.Start("east", strings.Replace(config, `may_send_to: ["*"]`, `may_send_to: [west, "0192:*", "!0192:9"]`, 1))
		for _, c := range []struct {
			to, property, value string
			want                int
		}{
			{"0192:1", "Finalrecipient", "0192:9", http.StatusForbidden},
			{"0192:1", "As4-Properties", `[{"name":"finalRecipient","value":"0192:1"},{"name":"FinalRecipient","value":"0192:9"}]`, http.StatusForbidden},
			{"west", "Finalrecipient", "0088:9", http.StatusForbidden},
			{"west", "Finalrecipient", "0192:2", http.StatusAccepted},
			{"west", "Finalrecipient", "known only to west", http.StatusAccepted},
		} {
			if got := east.As("erp").Try(http.MethodPost, "/v1/to/"+c.to, "hello", "Relay-Property-"+c.property, c.value); got.Code != c.want {
				t.Errorf("%s by way of %s got %d", c.value, c.to, got.Code)
			}
		}
	})
}

func TestOnlyAReferenceToWhatThePartnerWasSentGetsRoundDeliverTo(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{agreement: "deliver_to: erp"})
		partner := w.standIn("west", func(_ int, request wire) wire { return receiptFor(t, request.open(t, "east"), signedBy("west")) })
		east.As("shop").Send("west", "asked", "tea?", "Relay-Wait", "delivered")
		east.As("shop").Send("erp", "inside", "not for west")
		sent := partner.seen()[0].open(t, "east").User.ID
		answer := func(id, to string) {
			refTo := strings.Replace(sent, "asked", to, 1)
			m := pack(t, invoice(id, func(u *ebms.UserMessage) { u.RefTo = refTo }), westToEast())
			m.post(east.Handler()).wantReceipt(t, id, m)
		}
		answer("1@west", "made-up")
		answer("2@west", "inside")
		answer("3@west", "asked")
		if l := east.As("shop").Collect(1); len(l) != 1 || l[0].ID != "3@west" || l[0].InReplyTo != "asked" {
			t.Fatalf("the sender got %+v", l)
		}
		wantBodies(t, east.As("erp").Collect(3), "not for west", "<invoice/>", "<invoice/>")

		// The receipt still shows what the partner was sent once no route does.
		east.Config.Routes = east.Config.Routes[1:]
		east.Restart()
		answer("4@west", "asked")
		wantBodies(t, east.As("shop").Collect(1), "<invoice/>")
	})
}
