package api

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

var partnerRoutes = []string{
	"POST /v1/to/erp", "POST /v1/batch", "GET /v1/messages", "GET /v1/messages/1",
	"POST /v1/mailboxes/erp/pull", "POST /v1/mailboxes/erp/ack", "GET /v1/mailboxes/erp/leases/l/1",
}

func (c client) refusedEverywhere(status int, code hop.Code, headers ...string) {
	c.t.Helper()
	for _, route := range partnerRoutes {
		method, path, _ := strings.Cut(route, " ")
		c.call(method, path, strings.NewReader(`{"to":"erp"}`), headers...).refused(status, code, "")
	}
}

func basic(credentials string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func TestSenderIsWhoeverAuthenticated(t *testing.T) {
	c := start(t, withParties(nil))
	c.refusedEverywhere(401, hop.Unauthenticated, "Relay-From: acme")
	c.refusedEverywhere(401, hop.Unauthenticated, "Authorization: Bearer wrong")
	c.refusedEverywhere(401, hop.Unauthenticated, basic("acme:globex-token"))
	c.as("globex").refusedEverywhere(403, hop.Forbidden, "Relay-From: acme")
	c.as("acme").storedNothing()
	c.as("globex").storedNothing()
	equal(t, len(c.get("/v1/messages").header.Values("WWW-Authenticate")), 2)
	equal(t, c.as("acme").post("/v1/to/erp", "x", "Relay-From: acme", "Host: relay.example").receipt().From, "acme")
	equal(t, c.post("/v1/to/erp", "x", basic("globex:globex-token")).receipt().From, "globex")
}

func TestNodeWithOnlyPeersIsNotOpen(t *testing.T) {
	c := start(t, engine.Config{Peers: map[string]engine.Peer{"hub": {}}}, func(o *PartnerOptions) { o.Parties = nil })
	c.refusedEverywhere(401, hop.Unauthenticated)
}

func TestNoPartySeesOrSettlesAnothersMessages(t *testing.T) {
	config := withParties(nil)
	config.Parties["audit"] = engine.Party{MayRead: pattern.List{"glob*"}, Terms: engine.DefaultTerms()}
	c := start(t, config)
	acme, globex, erp := c.as("acme"), c.as("globex"), c.as("erp")
	acme.post("/v1/to/erp?id=1", strings.Repeat("x", link.MaxInline+1)).receipt()
	globex.get("/v1/messages/1").refused(404, hop.NotFound, "")
	globex.storedNothing()
	globex.post("/v1/mailboxes/erp/pull", "").refused(403, hop.Forbidden, "")

	lease := erp.pull("erp", "")
	ack, bodyURL := fmt.Sprintf(`{"lease":%q}`, lease.Lease), lease.Messages[0].BodyURL
	globex.post("/v1/mailboxes/erp/ack", ack).refused(403, hop.Forbidden, "")
	globex.post("/v1/mailboxes/globex/ack", ack).refused(410, hop.LeaseUnknown, "")
	globex.get(bodyURL).refused(403, hop.Forbidden, "")
	globex.get(strings.Replace(bodyURL, "/erp/", "/globex/", 1)).refused(410, hop.LeaseUnknown, "")
	equal(t, acme.listed("state=stored"), []string{"1"})

	equal(t, globex.post("/v1/to/erp?id=1", "its own").receipt().Duplicate, false)
	erp.post("/v1/to/globex", "x").refused(403, hop.Forbidden, "")
	acme.post("/v1/to/globex", "audited").receipt()
	equal(t, bodies(c.as("audit").drain("globex")), []string{"audited"})
}

var fromWebPages = [][]string{
	{"Origin: https://page.example"},
	{"Origin: null"},
	{"Origin: http://localhost:3000"},
	{"Sec-Fetch-Site: cross-site"},
	{"Sec-Fetch-Site: same-site"},
	{"Host: rebound.example", "Origin: http://rebound.example", "Sec-Fetch-Site: same-origin"},
	{"Host: localhost.rebound.example"},
	{"Host: 127.0.0.1.rebound.example"},
	{"Host: 0.0.0.0:8080"},
}

func TestWebPageCannotUseAnOpenNode(t *testing.T) {
	c := openNode(t)
	for _, headers := range fromWebPages {
		c.refusedEverywhere(403, hop.Forbidden, headers...)
	}
	c.storedNothing()
	for _, header := range []string{"Host: LocalHost:8080", "Host: [::1]:8080", "Sec-Fetch-Site: none", "Origin: " + c.server.URL} {
		c.post("/v1/to/erp", "x", header).receipt()
	}
}

func TestWebPageCannotBorrowABrowsersPassword(t *testing.T) {
	c := start(t, withParties(nil))
	c.refusedEverywhere(403, hop.Forbidden, basic("acme:acme-token"), "Sec-Fetch-Site: cross-site")
	c.as("acme").post("/v1/to/erp", "x", "Sec-Fetch-Site: cross-site").receipt()
}

func TestAdminListenerGuardsAllButItsProbes(t *testing.T) {
	node, stop := startOnDisk(t, t.TempDir(), 0)
	open := listen(t, node.engine, Admin(AdminOptions{Engine: node.engine}))
	locked := listen(t, node.engine, Admin(AdminOptions{Engine: node.engine, Tokens: []string{"admin-token"}}))
	for _, c := range []client{open, locked} {
		for _, path := range []string{"/healthz", "/readyz"} {
			equal(t, c.get(path, "Host: 10.0.0.7:8081").status, 200)
			equal(t, c.call(http.MethodHead, path, nil).status, 200)
		}
	}
	const path = "/v1/admin/nothing"
	for _, headers := range fromWebPages {
		open.get(path, headers...).refused(403, hop.Forbidden, "")
	}
	open.get(path).refused(404, hop.NotFound, "")
	locked.get(path).refused(401, hop.Unauthenticated, "")
	locked.as("admin").get(path).refused(404, hop.NotFound, "")

	stop()
	open.get("/readyz").refused(503, hop.Unavailable, "")
}
