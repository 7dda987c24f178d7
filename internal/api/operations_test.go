package api

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/pattern"
)

func operate(t *testing.T, node client) client {
	return listen(t, node.engine, Admin(AdminOptions{Engine: node.engine, Tokens: []string{"admin-token"}})).as("admin")
}

func items[T any](c client, path string) []T {
	c.t.Helper()
	return decode[itemList[T]](c.get("/v1/admin/"+path), http.StatusOK).Items
}

func (c client) act(path, body string) {
	c.t.Helper()
	if a := c.post("/v1/admin/"+path, body); a.status != http.StatusNoContent {
		c.t.Fatalf("%s: %d %s", path, a.status, a.body)
	}
}

func TestOperatorFindsRetriesAndDiscardsDeadLetters(t *testing.T) {
	node := openNode(t)
	operator := operate(t, node)
	for _, id := range []string{"inv/1 ü", "2", "3"} {
		node.post("/v1/to/erp", "<b>"+id, "Idempotency-Key: "+id, "Relay-Group: g", "Content-Type: text/html").receipt()
	}
	refuse := func(id string) {
		body := fmt.Sprintf(`{"lease":%q,"refuse":[{"from":"anonymous","id":%q,"reason":"no such order"}]}`, node.pull("erp", "").Lease, id)
		decode[engine.Ack](node.post("/v1/mailboxes/erp/ack", body), http.StatusOK)
	}
	refuse("inv/1 ü")
	const path = "messages/anonymous/inv%2F1%20%C3%BC"
	dead := items[engine.Detail](operator, "dead-letters?from=anonymous")
	equal(t, []string{dead[0].ID, dead[0].Trail[1].Reason}, []string{"inv/1 ü", "no such order"})
	equal(t, len(items[engine.Detail](operator, "dead-letters?from=other")), 0)
	equal(t, items[engine.HeldGroup](operator, "held-groups")[0].Parked, 3)
	equal(t, decode[engine.Detail](operator.get("/v1/admin/"+path), http.StatusOK).Standing, engine.Dead)
	payload := operator.get("/v1/admin/" + path + "/payload")
	equal(t, []string{payload.body, payload.header.Get("Content-Disposition")}, []string{"<b>inv/1 ü", "attachment"})

	operator.act(path+"/retry", "")
	refuse("2")
	operator.act("messages/anonymous/2/discard", "")
	operator.post("/v1/admin/messages/anonymous/2/retry", "").refused(http.StatusConflict, hop.Conflict, "settled")
	operator.post("/v1/admin/messages/anonymous/9/retry", "").refused(http.StatusNotFound, hop.NotFound, `"9"`)
	equal(t, bodies(node.drain("erp")), []string{"<b>3"})
	equal(t, decode[messageList](operator.get("/v1/admin/messages?state=failed"), http.StatusOK).Messages[0].ID, "2")

	first := decode[itemList[engine.Action]](operator.get("/v1/admin/actions?limit=1"), http.StatusOK)
	second := items[engine.Action](operator, "actions?after="+first.Next)
	equal(t, []string{first.Items[0].Action, second[0].Action, second[0].Actor}, []string{"discard", "retry", "admin@127.0.0.1"})
}

func TestOperatorSkipsAGapPausesALinkAndReplays(t *testing.T) {
	node := openNode(t)
	operator := operate(t, node)
	node.post("/v1/to/erp?group=g&sequence=3&id=x", "three").receipt()
	equal(t, items[engine.Gap](operator, "gaps")[0].Missing, 1)
	operator.post("/v1/admin/gaps/skip", `{"group":"g"}`).refused(http.StatusBadRequest, hop.InvalidRequest, "missing")
	operator.act("links/mailbox/all/pause", "")
	operator.act("gaps/skip", `{"from":"anonymous","to":"erp","group":"g","missing":1}`)
	equal(t, len(node.drain("erp")), 0)
	link := items[engine.LinkStatus](operator, "links")[0]
	equal(t, fmt.Sprint(link.Health, " ", link.Backlog), "paused 1")
	operator.act("links/mailbox/all/resume", "")
	equal(t, bodies(node.drain("erp")), []string{"three"})

	decode[hop.Receipt](operator.post("/v1/admin/messages/anonymous/x/replay", ""), http.StatusAccepted)
	operator.post("/v1/admin/replay", `{"to":"erp","since":"yesterday"}`).refused(http.StatusBadRequest, hop.InvalidRequest, "a time such as")
	selection := fmt.Sprintf(`{"to":"erp","since":"2020-01-01T00:00:00Z","until":%q}`, time.Now().Add(time.Hour).Format(time.RFC3339))
	equal(t, decode[replayAnswer](operator.post("/v1/admin/replay", selection), http.StatusAccepted).Replayed, 1)
	equal(t, bodies(node.drain("erp")), []string{"three", "three"})
	equal(t, len(items[engine.Action](operator, "actions")), 5)
}

func TestOperatorsPositionReachesAPausedKafkaLinkOrSource(t *testing.T) {
	node := start(t, engine.Config{Routes: []engine.Route{{To: "*", Kind: engine.Kafka}}, Sources: map[string]pattern.List{"in": {"*"}}})
	operator := operate(t, node)
	node.post("/v1/to/erp", "x").receipt()
	const resume = "/v1/admin/links/kafka/*/resume"
	operator.post(resume, `{"after":1}`).refused(http.StatusConflict, hop.Conflict, "pause it")
	operator.act("links/kafka/*/pause", "")
	operator.post(resume, `{"after":2}`).refused(http.StatusBadRequest, hop.InvalidRequest, "ends at number 1")
	operator.post(resume, `{"edge":"latest"}`).refused(http.StatusBadRequest, hop.InvalidRequest, "after")
	operator.act("links/kafka/*/resume", `{"after":1}`)
	equal(t, *node.engine.Control(engine.Kafka, "*").Position().After, 1)

	operator.act("links/source/in/pause", "")
	operator.act("links/source/in/resume", `{"offsets":{"3":17}}`)
	equal(t, node.engine.Control(engine.Source, "in").Position().Offsets, map[int32]int64{3: 17})
	operator.post("/v1/admin/links/source/out/pause", "").refused(http.StatusNotFound, hop.NotFound, "source/out")
}

func TestOperationsNeedTheToken(t *testing.T) {
	stranger := operate(t, openNode(t)).as("nobody")
	stranger.get("/v1/admin/dead-letters").refused(http.StatusUnauthorized, hop.Unauthenticated, "")
	stranger.post("/v1/admin/links/mailbox/all/pause", "").refused(http.StatusUnauthorized, hop.Unauthenticated, "")
}

func TestWaysInCountRefusalsThatNeverReachTheJournal(t *testing.T) {
	node := start(t, withParties(nil))
	acme := node.as("acme")
	acme.post("/v1/to/erp", "four").receipt()
	acme.post("/v1/to/erp?sequence=x", "").refused(http.StatusBadRequest, hop.InvalidRequest, "sequence")
	acme.post("/v1/to/nobody", "").refused(http.StatusNotFound, hop.UnknownRecipient, "nobody")
	ways := items[engine.WayIn](operate(t, node), "ways-in")
	equal(t, len(ways), 3)
	equal(t, ways[0].Counts, engine.WayInCounts{Accepted: 1, Bytes: 4, Refused: 2})
}
