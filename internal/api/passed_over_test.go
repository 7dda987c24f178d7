package api

import (
	"net/http"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func TestMisspeltParameterIsRefusedAndASendersOwnIsNot(t *testing.T) {
	c := start(t, withParties(nil)).as("acme")
	for query, meant := range map[string]string{
		"Group=g": "group", "ID=1": "id", "TYPE=t": "type", "gruop=g": "group", "sequnce=1": "sequence",
		"relay-group=g": "group", "idempotency_key=1": "id", "Relay-Expires=1s": "Relay-Expires",
	} {
		c.post("/v1/to/erp?"+query, "").refused(http.StatusBadRequest, hop.InvalidRequest, meant)
	}
	c.storedNothing()
	for _, query := range []string{"seq=2&expires=1&wait=1", "groups=a&uid=1&types=t", "RelayState=x", "id=1&ID=own", "=x&_=1"} {
		c.post("/v1/to/erp?"+query, "").receipt()
	}
	c.post("/v1/to/erp?Type=own", "", "Relay-Type: t").receipt()
}

func TestBatchAsksForTheRepliesThatItsAgreementWants(t *testing.T) {
	c := start(t, withParties(func(terms *engine.Terms) { terms.Wait = engine.WaitReply }))
	c.as("acme").post("/v1/batch", `{"to":"erp","id":"agreed"}`).receipts()
	c.as("acme").post("/v1/batch", `{"to":"erp","id":"declined"}`, "Relay-Wait: stored").receipts()
	wanted := map[string]bool{}
	for _, m := range c.as("erp").drain("erp") {
		wanted[m.ID] = m.ReplyWanted
	}
	equal(t, wanted, map[string]bool{"agreed": true, "declined": false})
}
