//go:build real

package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
)

func TestAnOperatorSeesMembersHomesAndLag(t *testing.T) {
	b := openBrowser(t)
	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	must(t, err)
	t.Cleanup(broker.Close)
	node, addrs := startNode(t, fmt.Sprintf(`
node: here
kafka: {brokers: [%q]}
cluster: {token: the-token-of-the-members, members: {here: "http://%s", away: "http://%s"}, homes: {erp: here, %q: away}}`,
		broker.ListenAddrs()[0], testkit.Address(t), testkit.Address(t), "<b>shop"))
	_, err = node.Send(t.Context(), hop.Envelope{ID: "invoice-4711", From: "acme", To: "erp"}, strings.NewReader("an invoice"))
	must(t, err)

	b.do(chromedp.Navigate("http://" + addrs.Admin.String()))
	b.reads("main", "Backlog")
	b.press("nav", "Cluster")
	b.reads("main", "Lag", "away", "does not answer", "here", "(this one)", "Homes", "<b>shop", "away", "erp", "here", "A setting")
	b.press("main", "See what this member accepts")
	b.reads("body", "here, front", "acme")
	b.press("nav", "Cluster")
	b.reads("body", "here, home", "Members")
}
