package cluster_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestAnyMemberAcceptsAndAnswers(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		large := strings.Repeat("0123456789", 300_000)
		for i, id := range []string{"1", "2", "3", "2", "4", "1"} {
			equal(t, h.members()[i%3].As("acme").Send("erp", id, id).State != hop.Stored, true)
		}
		h.b.As("acme").Send("erp", "large/one", large)
		letters := h.c.As("erp").Collect(5)
		equal(t, ids(letters), "1 2 3 4 large/one")
		equal(t, string(letters[4].Body) == large, true)

		for _, member := range h.members() {
			trail := member.As("acme").Await("large/one", hop.Delivered).Trail
			equal(t, fmt.Sprint(trail[0].Node, trail[len(trail)-1].Node), "ba")
			refused(t, member.As("acme").Try(http.MethodGet, "/v1/messages/unsent", ""), http.StatusNotFound, "unsent")
			refused(t, member.As("acme").Try(http.MethodPost, "/v1/mailboxes/erp/pull", ""), http.StatusForbidden, "may not read")
			refused(t, member.As("acme").Try(http.MethodPost, "/v1/to/nobody", ""), http.StatusNotFound, "UnknownRecipient")
		}
		type page struct {
			Messages []engine.Status
			Next     string
		}
		var listed []string
		for p := (page{}); ; {
			p = lab.Get[page](h.c.As("acme"), "/v1/messages?state=delivered&limit=2&after="+p.Next)
			for _, m := range p.Messages {
				listed = append(listed, m.ID)
			}
			if p.Next == "" {
				break
			}
		}
		equal(t, strings.Join(listed, " "), "1 2 3 4 large/one")
	})
}

func TestConflictAtAnotherMemberFailsVisibly(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		h.a.As("acme").Send("erp", "id", "first")
		h.b.As("acme").Send("erp", "id", "other")
		equal(t, string(h.c.As("erp").Collect(1)[0].Body), "first")
		trail := h.c.As("acme").Await("id", hop.Failed).Trail
		equal(t, trail[len(trail)-1].Code, hop.IDConflict)
	})
}

func TestOthersAcceptWhileAHomeIsAway(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		h.a.As("acme").Send("shop", "through a", "")
		h.a.Kill()
		h.b.As("acme").Send("erp", "1", "")
		h.c.As("acme").Send("erp", "2", "")
		refused(t, h.b.As("erp").Try(http.MethodPost, "/v1/mailboxes/erp/pull", ""), http.StatusServiceUnavailable, `member \"a\" does not answer`)
		refused(t, h.b.As("acme").Try(http.MethodGet, "/v1/messages/perhaps-at-a", ""), http.StatusServiceUnavailable, `member \"a\"`)
		equal(t, ids(h.c.As("shop").Collect(1)), "through a")
		equal(t, h.c.As("acme").Status("through a").State, hop.Delivered)
		equal(t, status(h.b).Members[0].Answers, false)

		h.a.Start()
		equal(t, ids(h.b.As("erp").Collect(2)), "1 2")
	})
}

func TestOnlyUnnumberedMessagesOfAGroupNeedKafka(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		h.kafka.Cut()
		h.b.Restart()
		acme := h.b.As("acme")
		equal(t, acme.Send("erp", "free", "", "Relay-Group", "").State, hop.Stored)
		equal(t, acme.Send("erp", "second", "", "Relay-Sequence", "2").State, hop.Stored)
		equal(t, h.c.As("acme").Send("erp", "first", "", "Relay-Sequence", "1").State, hop.Stored)
		for range 2 {
			refused(t, acme.Try(http.MethodPost, "/v1/to/erp?group=u&id=u1", ""), http.StatusServiceUnavailable, `\"u1\" is stored`)
		}
		refused(t, acme.Try(http.MethodPost, "/v1/batch", `{"to":"erp","id":"u1","group":"u"}`), http.StatusServiceUnavailable, `"retryable":true`)
		equal(t, status(h.b).Members[1].Unforwarded, 3)

		// The retry and its follower overtake the original.
		h.b.Kill()
		h.kafka.Mend()
		h.Await("Kafka", func() bool {
			return h.a.As("acme").Try(http.MethodPost, "/v1/to/erp?group=u&id=u1", "").Code == http.StatusAccepted
		})
		h.a.As("acme").Send("erp", "u2", "", "Relay-Group", "u")
		h.b.Start()
		order := map[string]string{}
		for _, letter := range h.a.As("erp").Collect(5) {
			order[letter.Group] += letter.ID + " "
		}
		equal(t, fmt.Sprint(order), "map[:free  g:first second  u:u1 u2 ]")
	})
}

func TestMemberStopsWhileAWriteToKafkaIsInDoubt(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		h.b.As("acme").Send("erp", "1", "")
		h.awaitQuiet(h.b)
		var cuts atomic.Int64
		h.kafka.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
			h.kafka.KeepControl()
			cuts.Add(1)
			return nil, io.ErrClosedPipe, true
		})
		equal(t, ids(h.a.As("erp").Collect(1)), "1")
		h.Await("the outcome's write", func() bool { return cuts.Load() > 3 })

		var stopped atomic.Bool
		go func() {
			h.a.Stop()
			stopped.Store(true)
		}()
		h.Await("the member to stop", stopped.Load)
	})
}

func TestSubscriptionsAnswerThroughAnyMember(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		const copyErp = `{"recipient":"erp","consumer":{"mailbox":"shop"}}`
		shop := h.c.As("shop")
		shop.Call(http.MethodPut, "/v1/subscriptions/of-erp", copyErp)
		h.a.As("shop").Call(http.MethodPut, "/v1/subscriptions/own", `{"recipient":"shop","filter":"false","consumer":{"mailbox":"shop"}}`)
		h.b.As("acme").Send("erp", "copied", "")
		h.b.As("acme").Send("shop", "direct", "")
		// The mailbox has its home at b, and copies at a.
		letters := shop.Collect(2)
		if len(letters) != 2 || letters[0].Original+letters[1].Original != "copied" {
			t.Errorf("got %+v", letters)
		}
		for _, member := range h.members() {
			shop := member.As("shop")
			equal(t, lab.Get[engine.SubscriptionStatus](shop, "/v1/subscriptions/of-erp").Copied, 1)
			first := lab.Get[engine.Page[engine.SubscriptionStatus]](shop, "/v1/subscriptions?limit=1")
			rest := lab.Get[engine.Page[engine.SubscriptionStatus]](shop, "/v1/subscriptions?after="+first.Next)
			equal(t, fmt.Sprint(len(first.Items), first.Items[0].Name, len(rest.Items), rest.Items[0].Name), "1of-erp1own")
			refused(t, shop.Try(http.MethodPut, "/v1/subscriptions/own", copyErp), http.StatusConflict, "create it anew")
			refused(t, shop.Try(http.MethodPut, "/v1/subscriptions/of-erp", copyErp, "If-Match", "9.9"), http.StatusPreconditionFailed, "")
			refused(t, shop.Try(http.MethodPut, "/v1/subscriptions/x", "{"), http.StatusBadRequest, "cut off")
			refused(t, shop.Try(http.MethodPost, "/v1/subscriptions/x/dry-run", copyErp), http.StatusOK, `"matched":1`)
		}
		refused(t, h.c.As("admin").Try(http.MethodPut, "/v1/admin/subscriptions/shop/x", copyErp), http.StatusServiceUnavailable, "made there")
		shop.Call(http.MethodDelete, "/v1/subscriptions/of-erp", "")
		refused(t, h.b.As("shop").Try(http.MethodGet, "/v1/subscriptions/of-erp", ""), http.StatusNotFound, "")
	})
}

func TestRecipientWithOnlySubscriptionsIsKnownEverywhereAtOnce(t *testing.T) {
	run(t, "routes: [{to: erp, mailbox: {}}]", func(t *testing.T, h *hub) {
		h.a.As("erp").Call(http.MethodPut, "/v1/subscriptions/news", `{"recipient":"news","consumer":{"mailbox":"erp"}}`)
		for i, member := range h.members() {
			member.As("acme").Send("news", fmt.Sprint(i), "")
		}
		equal(t, originals(h.b.As("erp").Collect(3)), "0 1 2")
	})
}

func TestRepliesFindTheirCaller(t *testing.T) {
	const routes = `routes: [{to: shop, webhook: {url: "http://shop.example", proxy: none}}, {to: "*", mailbox: {}}]`
	run(t, routes, func(t *testing.T, h *hub) {
		h.Serve("shop.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Relay-Id") == "slow" {
				time.Sleep(3 * time.Second)
			}
			_, _ = io.WriteString(w, "thanks")
		}))
		equal(t, string(h.c.As("acme").Call(http.MethodPost, "/v1/to/shop", "", "Relay-Wait", "reply")), "thanks")

		// erp has no right to send but that which the request gives it.
		go func() {
			h.b.As("erp").Call(http.MethodPost, "/v1/to/acme", "done", "Relay-In-Reply-To", h.b.As("erp").Pull(time.Minute).Messages[0].ID)
		}()
		equal(t, string(h.c.As("acme").Call(http.MethodPost, "/v1/to/erp", "", "Relay-Wait", "reply")), "done")

		// One that comes too late takes its route, here to the home that made it.
		h.move("acme", "b")
		refused(t, h.a.As("acme").Try(http.MethodPost, "/v1/to/shop?id=slow", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s"), http.StatusAccepted, "slow")
		letters := h.a.As("acme").Collect(1)
		equal(t, fmt.Sprint(len(letters), letters[0].InReplyTo, string(letters[0].Body)), "1slowthanks")

		h.b.Kill()
		refused(t, h.a.As("acme").Try(http.MethodPost, "/v1/to/shop", "", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s"), http.StatusAccepted, "forwarded")
	})
}

func TestPeerTalksToOneMember(t *testing.T) {
	peer := fmt.Sprintf(`peers: {edge: {token: %s, may_send_as: [globex], may_send_to: ["*"]}}
routes: [{to: globex, peer: edge}, {to: "*", mailbox: {}}]`, lab.Token("edge"))
	run(t, peer, func(t *testing.T, h *hub) {
		h.move("globex", "c")
		edge := h.Start("edge", fmt.Sprintf(`
parties: {globex: {token: %s, may_send_to: [erp]}}
peers: {c: {url: "http://c", token: %s, may_send_as: [acme], may_send_to: [globex]}}
routes: [{to: erp, peer: c}, {to: globex, mailbox: {}}]`, lab.Token("globex"), lab.Token("edge")))
		edge.As("globex").Send("erp", "in", "")
		h.a.As("acme").Send("globex", "out", "")
		equal(t, ids(h.b.As("erp").Collect(1)), "in")
		equal(t, ids(edge.As("globex").Collect(1)), "out")
		edge.As("globex").Await("in", hop.Delivered)
		h.a.As("acme").Await("out", hop.Delivered)
	})
}

func TestMembersAuthenticateOneAnother(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		for _, path := range []string{"export", "report", "home/v1/mailboxes/erp/pull", "front/v1/to/erp"} {
			headers := []string{"Relay-From", "erp", "Cluster-Member", "a"}
			refused(t, h.a.As("erp").Try(http.MethodPost, "/cluster/v1/"+path, "", headers...), http.StatusUnauthorized, "")
			refused(t, h.b.As("cluster").Try(http.MethodPost, "/cluster/v1/"+path, "", headers...), http.StatusForbidden, "a URL of its own")
		}
		refused(t, h.a.As("cluster").Try(http.MethodPost, "/v1/to/erp", ""), http.StatusUnauthorized, "")

		// A partner must not be told that its own credentials are wrong.
		h.b.Config.Cluster.Tokens[0] = "another-token-0123456789"
		if _, err := h.b.Reconfigure(t.Context(), h.b.Config); err != nil {
			t.Fatal(err)
		}
		refused(t, h.b.As("erp").Try(http.MethodPost, "/v1/mailboxes/erp/pull", ""), http.StatusServiceUnavailable, "does not answer")
		refused(t, h.b.As("erp").Try(http.MethodPost, "/v1/mailboxes/erp/ack", `{"lease":"a.X"}`), http.StatusServiceUnavailable, "does not answer")
		h.b.As("acme").Send("shop", "after a reload", "")
		equal(t, ids(h.b.As("shop").Collect(1)), "after a reload")
	})
}
