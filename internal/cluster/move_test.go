package cluster_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestMoveTakesEverythingAlong(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		acme, erp, large := h.b.As("acme"), h.b.As("erp"), strings.Repeat("x", 2<<20)
		numbered := func(n string) { acme.Send("erp", "n"+n, "", "Relay-Group", "n", "Relay-Sequence", n) }
		acme.Send("erp", "done", "")
		numbered("1")
		equal(t, len(erp.Collect(2)), 2)
		acme.Send("erp", "dead", "", "Relay-Group", "held")
		erp.Call(http.MethodPost, "/v1/mailboxes/erp/ack", fmt.Sprintf(`{"lease":%q,"refuse":[{"from":"acme","id":"dead"}]}`, erp.Pull(time.Minute).Lease))

		// Its first copy keeps a consumer that the subscription no longer has.
		const definition = `{"recipient":"erp","filter":"envelope.group == 'g'","consumer":{"mailbox":%q},"continuity":{"AllDefault":"Atomic"}}`
		h.b.As("shop").Call(http.MethodPut, "/v1/subscriptions/s", fmt.Sprintf(definition, "shop"))
		acme.Send("erp", "queued", large)
		h.awaitQuiet(h.b)
		h.b.As("shop").Call(http.MethodPut, "/v1/subscriptions/s", fmt.Sprintf(definition, "news"))
		acme.Send("erp", "follower", "", "Relay-Group", "held")
		numbered("3")
		h.awaitQuiet(h.b)

		h.move("erp", "b")
		h.Await("a to forget", func() bool {
			return h.a.As("admin").Try(http.MethodGet, "/v1/admin/messages/acme/done", "").Code == http.StatusNotFound
		})
		summary := lab.Get[engine.Summary](h.a.As("admin"), "/v1/admin/summary")
		equal(t, fmt.Sprint(summary.DeadLetters, summary.HeldGroups, summary.Gaps), "0 0 0")
		equal(t, len(lab.Get[engine.Page[engine.SubscriptionStatus]](h.a.As("admin"), "/v1/admin/subscriptions").Items), 0)

		// The old home is no longer needed.
		h.a.Kill()
		h.c.As("acme").Send("erp", "done", "")
		h.c.As("acme").Send("erp", "later", "")
		letters := erp.Collect(2)
		equal(t, ids(letters), "queued later")
		equal(t, string(letters[0].Body) == large, true)
		numbered("2")
		equal(t, ids(erp.Collect(2)), "n2 n3")
		h.b.As("admin").Call(http.MethodPost, "/v1/admin/messages/acme/dead/retry", "")
		equal(t, ids(erp.Collect(2)), "dead follower")
		equal(t, originals(h.c.As("shop").Collect(1)), "queued")
		news := h.c.As("shop").Call(http.MethodPost, "/v1/mailboxes/news/pull?wait=10s", "")
		equal(t, strings.Count(string(news), `"original":"later"`), 1)
		for _, id := range []string{"dead", "queued", "n3"} {
			acme.Await(id, hop.Delivered)
		}
		equal(t, lab.Get[engine.Status](h.c.As("admin"), "/front/v1/admin/messages/acme/done").State, hop.Delivered)

		h.a.Start()
		h.move("erp", "a")
		h.a.As("acme").Send("erp", "later", "")
		h.a.As("acme").Send("erp", "back", "")
		equal(t, ids(erp.Collect(1)), "back")
	})
}

func TestMoveWaitsForALeaseAndOutlivesBothHomes(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		acme, erp := h.c.As("acme"), h.c.As("erp")
		acme.Send("erp", "1", "")
		lease := erp.Pull(time.Minute).Lease
		acme.Send("erp", "2", "")
		home, answer := askMove(h.c, "erp", "b")
		refused(t, answer, http.StatusAccepted, "1 messages are in a lease")
		equal(t, home.Member+home.MovingTo, "ab")
		_, answer = askMove(h.b, "erp", "c")
		refused(t, answer, http.StatusConflict, "being moved elsewhere")

		acme.Send("erp", "3", "")
		h.a.Restart()
		h.b.Kill()
		erp.Call(http.MethodPost, "/v1/mailboxes/erp/ack", `{"lease":"`+lease+`"}`)
		equal(t, len(erp.Pull(5*time.Second).Messages), 0)
		h.b.Start()
		equal(t, ids(erp.Collect(2)), "2 3")
		home, _ = askMove(h.a, "erp", "b")
		equal(t, home, cluster.Home{Recipient: "erp", Member: "b", Reason: cluster.ByMove})
	})
}

// The new home reads the topic again from the cut, and its ids must not be what saves it from a repeat.
func TestSecondRecipientFromOneTopicRepeatsNothingOfTheFirst(t *testing.T) {
	run(t, "defaults: {duplicate_window: 2s}", func(t *testing.T, h *hub) {
		h.move("crm", "b")

		acme := h.c.As("acme")
		acme.Send("erp", "leased", "")
		h.a.As("erp").Call(http.MethodPost, "/v1/mailboxes/erp/pull?wait=10s&lease=1m", "")
		_, answer := askMove(h.c, "erp", "b")
		equal(t, answer.Code, http.StatusAccepted)
		acme.Send("erp", "after the cut", "")
		acme.Send("crm", "once", "")
		equal(t, ids(h.b.As("crm").Collect(1)), "once")
		h.move("erp", "b")
		equal(t, ids(h.b.As("erp").Collect(2)), "leased after the cut")
		equal(t, ids(h.b.As("crm").Collect(0)), "")
	})
}
