//go:build real

package console_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/relay"
)

const (
	adminToken = "the-token-of-the-operators"
	markup     = `<img/src=x/onerror=document.title='ran'>`
	script     = `<script>document.title='ran'</script>` + markup
)

// A network carries acme's messages over the nodes edge and hub to erp's webhook, which fails on the payload "bad" until it is mended.
type network struct {
	edge            *relay.Node
	edgeURL, hubURL string

	mu       sync.Mutex
	mended   bool
	received []string
}

func (n *network) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	n.mu.Lock()
	defer n.mu.Unlock()
	if string(body) == "bad" && !n.mended {
		w.WriteHeader(http.StatusInternalServerError)
	} else if r.Header.Get("Relay-Group") == "orders" {
		n.received = append(n.received, r.Header.Get("Relay-Id"))
	}
}

func startNetwork(t *testing.T) *network {
	n := &network{}
	erp := httptest.NewServer(n)
	t.Cleanup(erp.Close)
	_, hub := startNode(t, fmt.Sprintf(`
node: hub
peers: {edge: {token: the-token-between-nodes, may_send_as: [acme], may_send_to: [erp]}}
routes: [{to: erp, webhook: {url: %q}, retry: {attempts: 2, interval: 10ms}}]`, erp.URL))
	edge, addrs := startNode(t, fmt.Sprintf(`
node: edge
admin: {token: %s}
parties: {acme: {token: the-secret-token-of-acme, may_send_to: [erp]}}
peers: {hub: {url: "http://%s", token: the-token-between-nodes}}
routes: [{to: erp, peer: hub}, {to: acme, mailbox: {}}]`, adminToken, hub.Partner))
	n.edge, n.edgeURL, n.hubURL = edge, "http://"+addrs.Admin.String(), "http://"+hub.Admin.String()
	return n
}

func startNode(t *testing.T, text string) (*relay.Node, relay.Addrs) {
	path := filepath.Join(t.TempDir(), "relay.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	config, err := relay.LoadConfig(path, func(c *relay.Config) {
		c.Listen, c.Admin.Listen, c.Log.Output = "127.0.0.1:0", "127.0.0.1:0", t.Output()
	})
	must(t, err)
	node, err := relay.Open(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { _ = node.Close() })
	addrs, err := node.Listen()
	must(t, err)
	return node, addrs
}

func (n *network) send(t *testing.T, envelope hop.Envelope, payload string) {
	envelope.From, envelope.To = "acme", "erp"
	_, err := n.edge.Send(t.Context(), envelope, strings.NewReader(payload))
	must(t, err)
}

func (n *network) awaitOrders(t *testing.T, want ...string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var got []string
	_ = testkit.Await(ctx, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		got = slices.Clone(n.received)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("erp got %q, want %q", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnOperatorFindsAndMendsMessagesByKeyboard(t *testing.T) {
	n := startNetwork(t)
	b := openBrowser(t)
	n.send(t, hop.Envelope{ID: "invoice-4711", ContentType: "application/json"}, `{"number":12345678901234567890}`)
	n.send(t, hop.Envelope{ID: markup, Conversation: markup, ContentType: "text/html", Properties: map[string]string{"note": markup}}, script)
	n.send(t, hop.Envelope{ID: "order-1", Group: "orders"}, "bad")
	n.send(t, hop.Envelope{ID: "order-2", Group: "orders"}, "good")
	n.send(t, hop.Envelope{ID: "notice-3", Group: "notices", Sequence: 3}, "early")

	signIn(b, n)
	findAnInvoice(b)
	seeMarkupAsText(b)
	pauseALink(b)
	b.press("nav", "Parties")
	b.reads("main", "acme", "1 token", "erp")
	b.press("nav", "Subscriptions")
	b.reads("main", "No subscriptions yet")
	b.find("order-1")
	b.reads("tbody", "order-1")
	b.press("tbody", "order-1")
	b.reads(".notice", "It failed on hub", "that node’s console")

	b.do(chromedp.Navigate(n.hubURL))
	retryADeadLetter(b, n)
	skipAGap(b)
	b.press("nav", "Actions")
	b.reads("tbody", "notices", "Retry", "order-1")
	if rows := evaluate[int](b, `document.querySelectorAll('tbody tr').length`); rows != 2 {
		t.Errorf("%d actions were taken, but two confirmed", rows)
	}
	seeASubscriptionsAction(t, b)
}

func seeASubscriptionsAction(t *testing.T, b browser) {
	_, open := startNode(t, "node: open")
	definition := strings.NewReader(`{"recipient":"orders","consumer":{"mailbox":"audit"}}`)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://"+open.Partner.String()+"/v1/subscriptions/large", definition)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	must(t, response.Body.Close())
	b.do(chromedp.Navigate("http://" + open.Admin.String() + "/#/actions"))
	b.reads("tbody", "Subscribe", "anonymous/large")
}

func signIn(b browser, n *network) {
	b.do(chromedp.Navigate(n.edgeURL))
	b.reads("h1", "Sign in")
	b.enter("a-guess")
	b.reads("[role=alert]", "does not know that token")
	b.enter(adminToken)
	b.reads(".ways", "acme", "party", "hub", "peer")
}

func findAnInvoice(b browser) {
	b.find("4711")
	b.reads("main", "ids that contain it", "1 message", "invoice-4711")
	b.press("tbody", "invoice-4711")
	b.reads(".trail", "edge", "Stored", "Forwarded", "hub", "Stored", "Delivered")
	b.reads("pre", "{\n  \"number\": 12345678901234567890\n}")
}

func seeMarkupAsText(b browser) {
	inert := func() {
		b.t.Helper()
		if evaluate[bool](b, `document.title === 'ran' || document.querySelector('main :is(img, script)') !== null`) {
			b.t.Error("a sender's markup became part of the page")
		}
	}
	b.find(markup)
	b.reads("tbody", markup, markup)
	inert()
	b.press("tbody", markup)
	b.reads("h1", markup)
	b.reads("dl", "Conversation", markup, "note", markup)
	b.reads("pre", script)
	inert()
}

func pauseALink(b browser) {
	b.press("nav", "Overview")
	b.reads(".links", "peer", "mailbox")
	b.press("main", "Pause mailbox/acme")
	b.confirm("Pause")
	b.reads(".links", "mailbox", "Paused", "peer")
	b.press("main", "Resume mailbox/acme")
	b.confirm("Resume")
	b.reads("main", "Every link is up")
}

func retryADeadLetter(b browser, n *network) {
	b.reads("nav", "Dead letters\n1", "Held groups\n1", "Gaps\n1")
	b.press("nav", "Held groups")
	b.reads("tbody", "orders", "order-1", "Dead letter")
	b.press("tbody", "order-1")
	b.reads("[aria-label=Attempts]", "attempt 1", "500", "after attempt 2")
	b.press("nav", "Dead letters")
	b.reads("main", "1 dead letter", "order-1", "500")
	b.press("tbody", "Discard")
	b.reads("dialog", "Discard 1 message?", "order-1")
	b.do(chromedp.KeyEvent(kb.Escape), chromedp.WaitNotPresent(chromedp.CSS("dialog")))

	n.mu.Lock()
	n.mended = true
	n.mu.Unlock()
	b.press("thead", "Select all")
	b.press(".bar", "Retry 1")
	b.confirm("Retry")
	b.reads("main", "No dead letters")
	n.awaitOrders(b.t, "order-1", "order-2")
}

func skipAGap(b browser) {
	b.press("nav", "Gaps")
	b.reads("tbody", "notices", "#1 to #2", "notice-3")
	b.press("tbody", "Skip")
	b.confirm("Skip")
	b.reads("main", "No gaps")
}
