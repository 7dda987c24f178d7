package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/engine"
)

// search follows the pages, of one message each, and returns "from/id" for each.
func (c client) search(query string) string {
	c.t.Helper()
	var found []string
	for after := ""; ; {
		page := decode[searchAnswer](c.get("/v1/admin/messages?limit=1&"+query+"&after="+after), http.StatusOK)
		for _, m := range page.Messages {
			found = append(found, m.From+"/"+m.ID)
		}
		if after = page.Next; after == "" {
			return strings.Join(found, " ")
		}
	}
}

// turnDown has erp refuse one of the messages that it pulls.
func (c client) turnDown(from, id string) {
	c.t.Helper()
	body := fmt.Sprintf(`{"lease":%q,"refuse":[{"from":%q,"id":%q,"reason":"no"}]}`, c.pull("erp", "").Lease, from, id)
	decode[engine.Ack](c.post("/v1/mailboxes/erp/ack", body), http.StatusOK)
}

func TestSearchFindsByEveryField(t *testing.T) {
	node := start(t, withParties(nil))
	operator, acme, globex, erp := operate(t, node), node.as("acme"), node.as("globex"), node.as("erp")
	acme.post("/v1/to/erp?id=inv-47&group=g", "x", "Relay-Conversation: deal").receipt()
	acme.post("/v1/to/erp?id=inv-4711&group=g", "x").receipt()
	acme.post("/v1/to/erp?id=inv-4712&group=g", "x").receipt()
	erp.turnDown("acme", "inv-4711")
	globex.post("/v1/to/acme?id=inv-4711&group=deal", "x", "Relay-Conversation: deal-2").receipt()
	globex.post("/v1/to/erp?id=a&group=n&sequence=2", "x").receipt()
	erp.post("/v1/to/acme?id=re-4711", "x", "Relay-Conversation: deal").receipt()
	last := decode[engine.Detail](operator.get("/v1/admin/messages/erp/re-4711"), http.StatusOK)
	equal(t, []string{last.Conversation, last.Link}, []string{"deal", "mailbox/all"})
	at := url.QueryEscape(last.Trail[0].At.Format(time.RFC3339Nano))

	for query, want := range map[string]string{
		"id=inv-4711":             "acme/inv-4711 globex/inv-4711",
		"id=inv-4711&from=globex": "globex/inv-4711",
		"id=inv-47":               "acme/inv-47",
		"id=inv-4":                "",
		"id=inv-471*":             "acme/inv-4711 acme/inv-4712 globex/inv-4711",
		"id=*4711":                "acme/inv-4711 erp/re-4711 globex/inv-4711",
		"to=acme":                 "erp/re-4711 globex/inv-4711",
		"party=erp&id=*1":         "acme/inv-4711 erp/re-4711",
		"group=deal":              "globex/inv-4711",
		"conversation=deal":       "acme/inv-47 erp/re-4711",
		"state=delivered":         "acme/inv-47",
		"state=failed&id=inv-*":   "acme/inv-4711",
		"standing=dead":           "acme/inv-4711",
		"standing=parked":         "acme/inv-4712",
		"standing=waiting":        "globex/a",
		"standing=queued":         "erp/re-4711 globex/inv-4711",
		"standing=settled":        "acme/inv-47",
		"since=" + at:             "erp/re-4711",
		"to=acme&until=" + at:     "globex/inv-4711",
	} {
		if got := operator.search(query); got != want {
			t.Errorf("%s found %q, want %q", query, got, want)
		}
	}
	operator.get("/v1/admin/messages?since=today").refused(http.StatusBadRequest, hop.InvalidRequest, "a time such as")
	operator.get("/v1/admin/messages?standing=lost").refused(http.StatusBadRequest, hop.InvalidRequest, "parked")

	summary := decode[engine.Summary](operator.get("/v1/admin/summary"), http.StatusOK)
	equal(t, fmt.Sprint(summary.DeadLetters, summary.HeldGroups, summary.Gaps, summary.Open), "1 1 1 false")
}

func TestAWalkIsCutIntoPagesAndAnIDNeedsNone(t *testing.T) {
	node := openNode(t)
	operator := operate(t, node)
	for batch := range 21 {
		var lines strings.Builder
		for i := range 1000 {
			fmt.Fprintf(&lines, `{"to":"erp","id":"m%02d-%03d","body":""}`+"\n", batch, i)
		}
		node.post("/v1/batch", lines.String()).receipts()
	}
	walk := decode[searchAnswer](operator.get("/v1/admin/messages?id=*20-999"), http.StatusOK)
	if len(walk.Messages) > 0 || walk.Next == "" {
		t.Errorf("one page walked 21,000 ids: %+v", walk)
	}
	equal(t, operator.search("id=*20-999"), "anonymous/m20-999")
	leap := decode[searchAnswer](operator.get("/v1/admin/messages?id=m20-999"), http.StatusOK)
	equal(t, fmt.Sprint(len(leap.Messages), leap.Next), "1")
}

func (c client) inBulk(verb, key string, ids ...string) engine.BulkResult {
	c.t.Helper()
	bulk := engine.Bulk{Key: key}
	for _, id := range ids {
		bulk.Messages = append(bulk.Messages, engine.Ref{From: "anonymous", ID: id})
	}
	body, err := json.Marshal(bulk)
	must(c.t, err)
	return decode[engine.BulkResult](c.post("/v1/admin/bulk/"+verb, string(body)), http.StatusOK)
}

func TestBulkActionsKeepAGroupsOrderAndNameWhatTheyRefuse(t *testing.T) {
	node := openNode(t)
	operator := operate(t, node)
	send := func(ids ...string) {
		for _, id := range ids {
			node.post("/v1/to/erp?group=g&id="+id, id).receipt()
		}
		node.turnDown("anonymous", ids[0])
	}
	send("c", "a", "b")
	retried := operator.inBulk("retry", "", "a", "c", "c", "unknown")
	equal(t, fmt.Sprintln(retried.Done, retried.Refused[0].Code, retried.Refused[1].ID, retried.Refused[1].Code), "1 NotFound a Conflict\n")
	equal(t, bodies(node.drain("erp")), []string{"c", "a", "b"})

	for range 2 {
		equal(t, operator.inBulk("replay", "once", "a", "b", "c").Done, 3)
	}
	equal(t, bodies(node.drain("erp")), []string{"c", "a", "b"})

	send("d", "e", "f", "g")
	equal(t, operator.inBulk("discard", "", "d", "f", "e").Done, 3)
	actions := items[engine.Action](operator, "actions")
	equal(t, []string{actions[2].ID, actions[1].ID, actions[0].ID}, []string{"f", "e", "d"})
	equal(t, bodies(node.drain("erp")), []string{"g"})
	operator.post("/v1/admin/bulk/retry", `{}`).refused(http.StatusBadRequest, hop.InvalidRequest, "from 1 to 1000")
}

func TestPartiesAreListedWithoutTheirSecrets(t *testing.T) {
	node := start(t, withParties(func(terms *engine.Terms) { terms.Quota = 1 << 20 }))
	node.as("acme").post("/v1/to/erp", "1234").receipt()
	parties, err := auth.NewDirectory(map[string]auth.Credentials{"acme": {Tokens: []string{"old-secret", "new-secret"}}})
	must(t, err)
	answer := listen(t, node.engine, Admin(AdminOptions{Engine: node.engine, Parties: parties})).get("/v1/admin/parties?limit=2")
	if strings.Contains(answer.body, "secret") {
		t.Errorf("a token is shown: %s", answer.body)
	}
	page := decode[itemList[listedParty]](answer, http.StatusOK)
	acme := page.Items[0]
	equal(t, fmt.Sprintln(acme.Name, acme.Link, acme.Credentials.Tokens, acme.Terms[0].Usage), "acme mailbox/all 2 260\n")
	equal(t, items[listedParty](operate(t, node), "parties?after="+page.Next)[0].Name, "globex")
}
