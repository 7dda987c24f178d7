package api

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func (c client) refuse(mailbox, lease, id string) engine.Ack {
	c.t.Helper()
	body := fmt.Sprintf(`{"lease":%q,"refuse":[{"from":"anonymous","id":%q,"reason":"no such order"}]}`, lease, id)
	return decode[engine.Ack](c.post("/v1/mailboxes/"+mailbox+"/ack", body), http.StatusOK)
}

func TestMailboxRepeatsWhatWasNotAcknowledged(t *testing.T) {
	simulate(t, engine.Config{}, http1, func(t *testing.T, c client) {
		equal(t, c.post("/v1/mailboxes/erp/pull", "").body, `{"lease":"","lease_expires":null,"messages":[]}`+"\n")
		polled := c.later("/v1/mailboxes/erp/pull?wait=15&lease=100ms&max=1", "")
		c.post("/v1/batch", `{"to":"erp","id":1,"group":"g","body":"a"} {"to":"erp","id":2,"group":"g","body":"b"}`).receipts()
		lapsed := decode[leaseAnswer](<-polled, 200)
		equal(t, bodies(lapsed.Messages), []string{"a"})

		lease := c.pull("erp", "wait=15S")
		equal(t, bodies(lease.Messages), []string{"a"})
		c.post("/v1/mailboxes/erp/ack", `{"lease":"`+lapsed.Lease+`"}`).refused(410, hop.LeaseUnknown, "")
		equal(t, c.ack("erp", lease.Lease), engine.Ack{Delivered: 1})
		equal(t, c.ack("erp", lease.Lease), engine.Ack{Delivered: 1})
		equal(t, bodies(c.pull("erp", "").Messages), []string{"b"})
		status := decode[engine.Status](c.get("/v1/messages/1"), 200)
		equal(t, status.State, hop.Delivered)
		equal(t, status.Trail[len(status.Trail)-1].Event, "delivered")
	})
}

func TestBadPullsAcksAndListsAreRefusedByName(t *testing.T) {
	c := openNode(t)
	for query, cause := range map[string]string{"max=0": "max", "max=many": "max", "wait=-1s": "wait", "lease=long": "lease", "wiat=1s": "wiat"} {
		c.post("/v1/mailboxes/erp/pull?"+query, "").refused(400, hop.InvalidRequest, cause)
	}
	c.post("/v1/mailboxes/erp/pull", `{"max":1}`).refused(400, hop.InvalidRequest, "query")
	for body, cause := range map[string]string{
		``: "cut off", `{}`: "lease is missing", `{"lease":7}`: "must be a string", `{"lease":"l"} {}`: "malformed",
		`{"lease":"l","refused":[]}`: `"refused" is not known`, `{"lease":"l","refuse":[{"id":"1"}]}`: "lacks its from",
	} {
		c.post("/v1/mailboxes/erp/ack", body).refused(400, hop.InvalidRequest, cause)
	}
	c.get("/v1/messages?state=lost").refused(400, hop.InvalidRequest, "overdue")
	c.get("/v1/messages?status=failed").refused(400, hop.InvalidRequest, "status")
}

func TestRefusedMessageFailsVisiblyAndHoldsOnlyItsGroup(t *testing.T) {
	c := openNode(t)
	c.post("/v1/batch", `{"to":"erp","id":"bad","group":"g"} {"to":"erp","id":"next","group":"g"} {"to":"erp","id":"other","group":"h"}`).receipts()
	equal(t, c.refuse("erp", c.pull("erp", "").Lease, "bad"), engine.Ack{Delivered: 1, Failed: 1, Held: 1})
	equal(t, bodies(c.drain("erp")), nil)
	equal(t, c.listed("state=FAILED"), []string{"bad"})
	equal(t, c.listed("state=delivered"), []string{"other"})
	equal(t, c.listed("state=stored&group=g"), []string{"next"})
	equal(t, slices.Sorted(slices.Values(c.listed("state=&group=&limit=1"))), []string{"bad", "next", "other"})
	equal(t, c.get("/v1/messages?state=overdue").body, `{"messages":[],"next":""}`+"\n")
	if got := c.get("/v1/messages/bad").body; !strings.Contains(got, "no such order") {
		t.Errorf("got %s", got)
	}
}

func TestLateMessageIsListedAsOverdue(t *testing.T) {
	c := start(t, withParties(func(terms *engine.Terms) { terms.ReceiptTimeout, terms.NotifyFailure = time.Millisecond, true })).as("acme")
	c.post("/v1/to/erp?id=late", "x").receipt()
	equal(t, len(c.pull("acme", "wait=15s").Messages), 1)
	equal(t, c.listed("state=overdue"), []string{"late"})
}

func TestExpiredMessageFailsVisibly(t *testing.T) {
	simulate(t, engine.Config{}, http1, func(t *testing.T, c client) {
		got := c.post("/v1/to/erp", "x", "Relay-Expires: 200ms", "Relay-Wait: delivered", "Relay-Wait-Timeout: 15s")
		status := decode[engine.Status](got, 202)
		equal(t, status.State, hop.Failed)
		equal(t, status.Trail[len(status.Trail)-1].Code, hop.Expired)
	})
}

func TestLargePayloadStreamsOutWholeOrByRange(t *testing.T) {
	c := openNode(t)
	data := make([]byte, 3*link.MaxInline)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	payload := string(data)
	c.post("/v1/to/a%2Fb", payload, "Content-Type: text/html", "Content-Encoding: gzip").receipt()
	lease := c.pull("a%2Fb", "")
	m := lease.Messages[0]
	equal(t, m.Body, nil)

	whole := c.get(m.BodyURL)
	equal(t, digestOf(whole.body), digestOf(payload))
	equal(t, whole.header.Get("Content-Encoding"), "")
	checkInert(whole)
	part := c.get(m.BodyURL, "Range: bytes=2000000-2000009", "If-Range: "+whole.header.Get("ETag"))
	equal(t, part.status, http.StatusPartialContent)
	equal(t, part.body, payload[2000000:2000010])
	equal(t, c.get(m.BodyURL, "Range: bytes=-5").body, payload[len(payload)-5:])
	c.get(m.BodyURL, "Range: bytes=9000000-").refused(416, rangeNotSatisfiable, "3145728")
	c.ack("a%2Fb", lease.Lease)
	c.get(m.BodyURL).refused(410, hop.LeaseUnknown, "")
}

func TestDamagedPayloadCannotBeFetchedInRanges(t *testing.T) {
	dir := t.TempDir()
	c, _ := startOnDisk(t, dir, 1)
	c.post("/v1/to/erp", strings.Repeat("x", 2*link.MaxInline)).receipt()
	files, err := filepath.Glob(filepath.Join(dir, "payloads", "*"))
	must(t, err)
	must(t, os.WriteFile(files[0], []byte("y"+strings.Repeat("x", 2*link.MaxInline-1)), 0o600))
	url := c.pull("erp", "").Messages[0].BodyURL
	equal(t, c.get(url, "Range: bytes=0-999").status, http.StatusPartialContent)
	c.get(url, "Range: bytes=1000-").refused(500, hop.Damaged, "digest")
}

func checkInert(a answer) {
	a.t.Helper()
	if a.header.Get("X-Content-Type-Options") != "nosniff" || a.header.Get("Content-Disposition") != "attachment" ||
		!strings.HasPrefix(a.header.Get("Content-Security-Policy"), "sandbox") {
		a.t.Errorf("a browser could run this: %v", a.header)
	}
}

func TestWaitAnswersWithTheStateReached(t *testing.T) {
	c := openNode(t)
	for _, until := range []string{"Forwarded", "DELIVERED"} {
		sent := c.later("/v1/to/erp", "x", "Relay-Wait: "+until)
		c.ack("erp", c.pull("erp", "wait=15s").Lease)
		equal(t, (<-sent).receipt().State, hop.Delivered)
	}
	for _, until := range []string{"delivered", "reply"} {
		sent := c.later("/v1/to/erp?id="+until, "x", "Relay-Wait: "+until)
		c.refuse("erp", c.pull("erp", "wait=15s").Lease, until)
		equal(t, (<-sent).receipt().State, hop.Failed)
	}
	for _, duplicate := range []bool{false, true} {
		receipt := c.post("/v1/to/idle?id=slow", "x", "Relay-Wait: delivered", "Relay-Wait-Timeout: 20ms").receipt()
		equal(t, receipt, hop.Receipt{ID: "slow", From: Anonymous, To: "idle", State: hop.Stored, Duplicate: duplicate, Digest: digestOf("x")})
	}
}

func TestAgreementSetsTheWaitUnlessTheSenderDoes(t *testing.T) {
	c := start(t, withParties(func(terms *engine.Terms) { terms.Wait = engine.WaitDelivered }))
	acme, erp := c.as("acme"), c.as("erp")
	single := acme.later("/v1/to/erp", "x")
	erp.ack("erp", erp.pull("erp", "wait=15s").Lease)
	equal(t, (<-single).receipt().State, hop.Delivered)
	batch := acme.later("/v1/batch", `{"to":"erp"}`)
	erp.ack("erp", erp.pull("erp", "wait=15s").Lease)
	equal(t, (<-batch).receipts()[0].State, hop.Delivered)
	equal(t, acme.post("/v1/to/erp", "x", "Relay-Wait: stored").receipt().State, hop.Stored)
}

func TestWaitingCallerGetsTheReplyInsteadOfItsMailbox(t *testing.T) {
	c := start(t, withParties(nil))
	acme, erp := c.as("acme"), c.as("erp")
	large := strings.Repeat("r", link.MaxInline+1)
	for query, reply := range map[string]string{"": "<script>", "?id=q": large, "?group=g&sequence=1": ""} {
		asked := acme.later("/v1/to/erp"+query, "question", "Relay-Wait: reply")
		lease := erp.pull("erp", "wait=15s")
		id := lease.Messages[0].ID
		erp.ack("erp", lease.Lease)
		sent := erp.post("/v1/to/acme", reply, "Relay-In-Reply-To: "+id, "Content-Type: text/html").receipt()
		got := <-asked
		equal(t, got.status, http.StatusOK)
		equal(t, digestOf(got.body), digestOf(reply))
		for name, want := range map[string]string{"Relay-Id": sent.ID, "Relay-From": "erp", "Relay-In-Reply-To": id, "Content-Type": "text/html"} {
			equal(t, got.header.Get(name), want)
		}
		checkInert(got)
		equal(t, decode[engine.Status](acme.get("/v1/messages/"+url.PathEscape(id)), 200).Reply, sent.ID)
	}
	equal(t, bodies(acme.pull("acme", "wait=100ms").Messages), nil)
	equal(t, digestOf(acme.post("/v1/to/erp?id=q", "question", "Relay-Wait: reply").body), digestOf(large))
	equal(t, acme.post("/v1/to/erp?group=g&sequence=1", "question").receipt().Duplicate, true)
}

func TestOnlyTheRecipientCanReplyAndALateReplyIsStillDelivered(t *testing.T) {
	simulate(t, withParties(nil), http1, func(t *testing.T, c client) {
		asked := c.as("acme").later("/v1/to/erp?id=q", "question", "Relay-Wait: reply", "Relay-Wait-Timeout: 500ms")
		c.as("erp").pull("erp", "wait=15s")
		c.as("globex").post("/v1/to/acme", "forged", "Relay-In-Reply-To: q").receipt()
		equal(t, (<-asked).receipt().ID, "q")
		c.as("erp").post("/v1/to/acme", "late", "Relay-In-Reply-To: q").receipt()
		equal(t, bodies(c.as("acme").drain("acme")), []string{"forged", "late"})
	})
}

func TestDrainEndsWaitsAndLongPolls(t *testing.T) {
	c := openNode(t)
	polled := c.later("/v1/mailboxes/idle/pull?wait=5m", "")
	sent := c.later("/v1/to/erp", "x", "Relay-Wait: reply", "Relay-Wait-Timeout: 5m")
	c.pull("erp", "wait=15s")
	c.engine.Drain()
	equal(t, (<-sent).receipt().State, hop.Stored)
	equal(t, len(decode[leaseAnswer](<-polled, 200).Messages), 0)
}

func TestReplyToACallerWhoLeftGoesToItsMailbox(t *testing.T) {
	c := start(t, withParties(nil))
	w := c.as("acme").dial("POST /v1/to/erp?id=q", "Relay-Wait: reply", "Content-Length: 0")
	c.as("erp").pull("erp", "wait=15s")
	must(t, w.CloseWrite())
	w.answer().receipt()
	c.as("erp").post("/v1/to/acme", "answer", "Relay-In-Reply-To: q").receipt()
	equal(t, bodies(c.as("acme").pull("acme", "wait=15s").Messages), []string{"answer"})
}
