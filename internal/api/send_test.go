package api

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/ordering"
)

func digestOf(text string) hop.Digest { return sha256.Sum256([]byte(text)) }

func TestPayloadAndEnvelopeArriveAsSent(t *testing.T) {
	c := openNode(t)
	const payload, parent = "\x00\xff\r\n a=b&c", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	receipt := c.post("/v1/to/erp", payload, "Relay-From: acme", `Idempotency-Key: "i-1"`, "Relay-Group: Zoë", "Relay-Sequence: 1",
		"Relay-Last: TRUE", "Relay-Conversation: c", "Relay-In-Reply-To: q", "Relay-Type: invoice", "Relay-Idempotent: True",
		"Relay-Expires: 2999-01-01T00:00:00Z", "Relay-Property-Colour: Red", "traceparent: "+parent, "Relay-Wait: Stored",
		"Content-Type: text/plain; charset=IBM037", "Content-Encoding: br", "Content-Digest: "+digestOf(payload).String()).receipt()
	equal(t, receipt, hop.Receipt{ID: "i-1", From: "acme", To: "erp", State: hop.Stored, Digest: digestOf(payload)})
	got := c.drain("erp")
	equal(t, bodies(got), []string{payload})
	got[0].Expires = got[0].Expires.UTC()
	equal(t, got[0].Envelope, hop.Envelope{
		ID: "i-1", From: "acme", To: "erp", Group: "Zoë", Sequence: 1, Last: true, Conversation: "c", InReplyTo: "q", Type: "invoice",
		Idempotent: true, Expires: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC), Properties: map[string]string{"colour": "Red"},
		TraceParent: parent, ContentType: "text/plain; charset=IBM037", ContentEncoding: "br", Size: int64(len(payload)), Digest: digestOf(payload),
	})
}

func TestRepeatGetsItsReceiptAndOtherContentIsRefused(t *testing.T) {
	c := openNode(t)
	first := c.post("/v1/to/erp", "one", `Idempotency-Key: "k"`).receipt()
	first.Duplicate = true
	equal(t, c.post("/v1/to/erp", "one", "Idempotency-Key: k").receipt(), first)
	equal(t, c.post("/v1/to/erp?id=k&senders=own", "one").receipt(), first)
	c.post("/v1/to/erp?id=k", "two").refused(422, hop.IDConflict, "payload")
	c.post("/v1/to/crm?id=k", "one").refused(422, hop.IDConflict, "recipient")
	equal(t, bodies(c.drain("erp")), []string{"one"})
	equal(t, bodies(c.drain("crm")), nil)
}

func TestNumberedMessagesArePutInSequence(t *testing.T) {
	c := openNode(t)
	c.post("/v1/to/erp?group=g&sequence=2", "2", "Relay-Last: true").receipt()
	equal(t, bodies(c.drain("erp")), nil)
	c.post("/v1/to/erp", "1", "Relay-Group: g", "Relay-Sequence: 1").receipt()
	equal(t, c.post("/v1/to/erp?group=g&sequence=1", "1").receipt().Duplicate, true)
	equal(t, bodies(c.drain("erp")), []string{"1", "2"})
	c.post("/v1/to/erp?group=g&sequence=3", "3").refused(422, hop.GroupClosed, "")
	c.post("/v1/to/erp?group=h&sequence=1", "1").receipt()
	c.post("/v1/to/erp?group=h&sequence=1&id=other", "1").refused(422, hop.SequenceConflict, "")
}

// The table is that of ebXML Messaging's "idempotent" parameter, section 7.4.1.
func TestIdempotentFollowsAgreementAndHeader(t *testing.T) {
	for agreement, outcomes := range map[ordering.Idempotence]map[string]string{
		ordering.Always:     {"true": "true", "false": "Inconsistent", "": "true"},
		ordering.Never:      {"true": "Inconsistent", "false": "false", "": "false"},
		ordering.PerMessage: {"true": "true", "false": "false", "": "false"},
	} {
		for _, flag := range []bool{false, true} {
			t.Run(fmt.Sprintf("agreement=%d,flag=%t", agreement, flag), func(t *testing.T) {
				c := start(t, withParties(func(terms *engine.Terms) { terms.Idempotent, terms.FlagDuplicates = agreement, flag }))
				for header, want := range outcomes {
					checkIdempotence(c, header, want, flag)
				}
			})
		}
	}
}

func checkIdempotence(c client, header, want string, flag bool) {
	t, id := c.t, "says-"+header
	headers := []string{"Idempotency-Key: " + id}
	if header != "" {
		headers = append(headers, "Relay-Idempotent: "+header)
	}
	send := func() answer { return c.as("acme").post("/v1/to/erp", "x", headers...) }
	if want == "Inconsistent" {
		equal(t, send().refused(400, hop.Inconsistent, "agreement").Severity, "Error")
		c.as("acme").get("/v1/messages/"+id).refused(404, hop.NotFound, "")
		equal(t, bodies(c.as("erp").drain("erp")), nil)
		return
	}
	equal(t, send().receipt().Duplicate, false)
	equal(t, send().receipt().Duplicate, true)
	var got []string
	for _, m := range c.as("erp").drain("erp") {
		got = append(got, fmt.Sprint(m.Idempotent, m.ID == id, " ", m.Derived, " ", m.Original))
	}
	expected := []string{want + " true  "}
	if flag && want == "true" {
		expected = append(expected, "true false repeat "+id)
	}
	equal(t, got, expected)
}

func TestChunkedBodyIsCheckedAgainstItsTrailer(t *testing.T) {
	c := openNode(t)
	sum := sha512.Sum512([]byte("hello"))
	send := func(body, trailer string, headers ...string) answer {
		w := c.dial("POST /v1/to/erp", append(headers, "Transfer-Encoding: chunked")...)
		w.send("2\r\n" + body[:2] + "\r\n3\r\n" + body[2:] + "\r\n0\r\nContent-Digest: " + trailer + "\r\n\r\n")
		return w.answer()
	}
	for _, trailer := range []string{digestOf("hello").String(), "sha-512=:" + base64.StdEncoding.EncodeToString(sum[:]) + ":"} {
		send("hallo", trailer, "Trailer: Content-Digest").refused(400, hop.DigestMismatch, "Content-Digest")
		send("hallo", trailer).refused(400, hop.DigestMismatch, "Content-Digest")
		send("hello", trailer, "Trailer: Content-Digest").receipt()
		equal(t, bodies(c.drain("erp")), []string{"hello"})
	}
}

func TestEmptyPayloadIsShownAsEmpty(t *testing.T) {
	c := openNode(t)
	c.post("/v1/to/erp", "").receipt()
	if got := c.post("/v1/mailboxes/erp/pull", "").body; !strings.Contains(got, `"body_base64":""`) {
		t.Errorf("got %s", got)
	}
}

func TestAnyIDAndRecipientCanBeNamedInAPath(t *testing.T) {
	c := openNode(t)
	for _, name := range []string{"a/b", "100%", "a%2Fb", "a%252F/", "注文 1?#", "a+b", "/lead//ing", "..", "a;b,c"} {
		equal(t, c.post("/v1/to/"+url.PathEscape(name)+"?id="+url.QueryEscape(name), name).receipt().To, name)
		equal(t, decode[engine.Status](c.get("/v1/messages/"+url.PathEscape(name)), 200).ID, name)
		equal(t, bodies(c.drain(url.PathEscape(name))), []string{name})
	}
	equal(t, decode[engine.Status](c.get("/v1/messages/a/b"), 200).ID, "a/b")
}

func TestAgreementTakesIDAndGroupFromThePayload(t *testing.T) {
	c := start(t, withParties(func(terms *engine.Terms) { terms.Extract = engine.Extract{ID: "/eventId", Group: "/order/no"} }))
	acme := c.as("acme")
	acme.post("/v1/to/erp", `{"eventId":"e"}`).refused(400, hop.InvalidRequest, "nothing at /order/no")
	acme.post("/v1/to/erp", `{"eventId":"e","order":{"no":1}`).refused(400, hop.InvalidRequest, "not JSON")
	acme.post("/v1/to/erp", "\x1f\x8b", "Content-Encoding: gzip").refused(400, hop.InvalidRequest, "gzip")
	acme.storedNothing()

	small := "\uFEFF{ \"eventId\": 9007199254740993, \"order\": {\"no\": 1.50} }\r\n"
	large := `{"scan":"` + strings.Repeat("A", 2*link.MaxInline) + `","eventId":"big","order":{"no":"7"}}`
	acme.post("/v1/to/erp", small, "Relay-Sequence: 1").receipt()
	equal(t, acme.post("/v1/to/erp", small, "Relay-Sequence: 1").receipt().Duplicate, true)
	acme.post("/v1/to/erp", large).receipt()
	acme.post("/v1/to/erp?id=stated", small).receipt()
	acme.post("/v1/to/erp?id=both&group=g", "not JSON").receipt()
	got := map[string]string{}
	for _, m := range c.as("erp").drain("erp") {
		got[m.ID] = m.Group + " " + m.Digest.String()
	}
	equal(t, got, map[string]string{
		"9007199254740993": "1.50 " + digestOf(small).String(), "big": "7 " + digestOf(large).String(),
		"stated": "1.50 " + digestOf(small).String(), "both": "g " + digestOf("not JSON").String(),
	})
}

func TestDigestCanServeAsTheID(t *testing.T) {
	c := start(t, withParties(func(terms *engine.Terms) { terms.Extract.IDFromDigest = true })).as("acme")
	var duplicates []bool
	for _, m := range [][2]string{{"erp", "a"}, {"erp", "a"}, {"erp", "b"}, {"globex", "a"}, {"erp?group=g&sequence=1", "a"}} {
		duplicates = append(duplicates, c.post("/v1/to/"+m[0], m[1]).receipt().Duplicate)
	}
	equal(t, duplicates, []bool{false, true, false, false, false})
}

func TestCloudEventIsKnownBySourceAndID(t *testing.T) {
	c := openNode(t)
	binary := func(source string) hop.Receipt {
		return c.post("/v1/to/erp", "data", "ce-specversion: 1.0", "ce-type: t", "ce-id: 1", "ce-source: "+source, "CE-Subject: Euro%20%E2%82%AC").receipt()
	}
	equal(t, binary("/a").ID, "/a 1")
	equal(t, binary("/a").Duplicate, true)
	equal(t, binary("/b").Duplicate, false)
	equal(t, c.drain("erp")[0].CloudEvent, map[string]string{"specversion": "1.0", "type": "t", "id": "1", "source": "/a", "subject": "Euro €"})

	const event, structured = `{ "specversion":"1.0", "data":{"id":"no"}, "type":"t", "id":"2", "source":"/a" }`, "Content-Type: Application/CloudEvents+JSON; charset=utf-8"
	equal(t, c.post("/v1/to/erp", event, structured).receipt().ID, "/a 2")
	equal(t, c.post("/v1/to/erp", event, structured).receipt().Duplicate, true)
	c.post("/v1/to/erp", `{"id":"3"}`, structured).refused(400, hop.InvalidRequest, "/source")
	equal(t, bodies(c.drain("erp")), []string{event})
}

func TestHopHandlerGetsItsRequestsUntouched(t *testing.T) {
	c := start(t, withParties(nil), func(o *PartnerOptions) {
		o.Hop = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprint(w, r.URL.RequestURI(), " ", string(body))
		})
	})
	equal(t, c.post("/hop/v1/push/a%2Fb?x=1", "batch").body, "/hop/v1/push/a%2Fb?x=1 batch")
	openNode(t).post("/hop/v1/push", "").refused(404, hop.NotFound, "/hop/v1/push")
}
