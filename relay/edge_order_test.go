package relay_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

// startNumberingPair starts an edge that passes acme's numbers on, and the hub that puts them in sequence for erp.
func startNumberingPair(l *lab.Lab) (edge, hub *lab.Node) {
	edge = l.Start("edge", "defaults: {duplicates: flag}\n"+partiesOf("acme", "audit")+fmt.Sprintf(`
peers: {hub: {token: %s}}
routes: [{to: erp, peer: hub}, {to: audit, mailbox: {}}]`, lab.Token("link")))
	hub = l.Start("hub", partiesOf("erp")+fmt.Sprintf(`
peers: {edge: {url: "http://edge", token: %s, may_send_as: [acme], may_send_to: [erp]}}`, lab.Token("link")))
	return edge, hub
}

// sendNumbers makes the ids and payloads of the group's name and the number.
func sendNumbers(acme lab.Party, group string, numbers ...string) {
	for _, number := range numbers {
		acme.Send("erp", group+number, group+number, "Relay-Group", group, "Relay-Sequence", number, "Relay-Idempotent", "true")
	}
}

func wantNumbered(t *testing.T, reader lab.Party, want ...string) {
	t.Helper()
	var got []string
	for _, letter := range reader.Collect(len(want)) {
		got = append(got, fmt.Sprintf("%s#%d", letter.Body, letter.Sequence))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the payloads and numbers %v, want %v", got, want)
	}
}

func TestEdgeReplaysNoGroupOutOfItsNumbersOrder(t *testing.T) {
	const span = `{"to":"erp","since":"1999-01-01T00:00:00Z","until":"2100-01-01T00:00:00Z"}`
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge, hub := startNumberingPair(l)
		acme, admin, erp := edge.As("acme"), edge.As("admin"), hub.As("erp")
		sendNumbers(acme, "a", "1", "2")
		wantNumbered(t, erp, "a1#1", "a2#2")
		acme.Await("a2", hop.Delivered)
		admin.Call(http.MethodPost, "/v1/admin/replay", span)
		wantNumbered(t, erp, "a1#0", "a2#0")

		sendNumbers(acme, "b", "3", "1", "2")
		wantNumbered(t, erp, "b1#1", "b2#2", "b3#3")
		for _, id := range []string{"b1", "b2", "b3"} {
			acme.Await(id, hop.Delivered)
		}
		for path, body := range map[string]string{
			"/v1/admin/replay":      span,
			"/v1/admin/bulk/replay": `{"messages":[{"from":"acme","id":"b1"},{"from":"acme","id":"b2"},{"from":"acme","id":"b3"}]}`,
		} {
			answer := admin.Try(http.MethodPost, path, body)
			if answer.Code != http.StatusConflict || !strings.Contains(answer.Body.String(), "last hop") {
				t.Fatalf("%s: %d %s", path, answer.Code, answer.Body)
			}
		}
		// The refusals have replayed nothing, and leave these two ways open.
		admin.Call(http.MethodPost, "/v1/admin/bulk/replay", `{"messages":[{"from":"acme","id":"b2"},{"from":"acme","id":"b1"}]}`)
		admin.Call(http.MethodPost, "/v1/admin/messages/acme/b3/replay", "")
		wantNumbered(t, erp, "b1#0", "b2#0", "b3#0")
		hub.As("admin").Call(http.MethodPost, "/v1/admin/bulk/replay", `{"messages":[{"from":"acme","id":"b3"},{"from":"acme","id":"b1"}]}`)
		wantNumbered(t, erp, "b1#0", "b3#0")
	})
}

func TestCopyThatIsMadeBeforeItsTurnKeepsItsNumber(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge, hub := startNumberingPair(l)
		admin, audit := edge.As("admin"), edge.As("audit")
		admin.Call(http.MethodPut, "/v1/admin/subscriptions/relay:operator/all", `{"recipient":"erp","consumer":{"mailbox":"audit"}}`)
		sendNumbers(edge.As("acme"), "a", "3")
		first := audit.Collect(1)[0]
		if first.Sequence != 3 {
			t.Errorf("the copy of number 3 has the number %d", first.Sequence)
		}
		sendNumbers(edge.As("acme"), "a", "1", "2")
		wantNumbered(t, audit, "a1#1", "a2#2")
		wantNumbered(t, hub.As("erp"), "a1#1", "a2#2", "a3#3")

		admin.Call(http.MethodPost, "/v1/admin/messages/acme/"+first.ID+"/replay", "")
		wantNumbered(t, audit, "a3#3")
	})
}

func TestRepeatAtAnEdgeDoesNotOvertakeAMissingNumber(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge, hub := startNumberingPair(l)
		acme, erp := edge.As("acme"), hub.As("erp")
		sendNumbers(acme, "a", "2", "2", "1")
		wantNumbered(t, erp, "a1#1", "a2#2")
		acme.Await("a2", hop.Delivered)
		sendNumbers(acme, "a", "2")
		wantNumbered(t, erp, "a2#0")
	})
}

func TestRangeAtAnEdgeReplaysNothingThatFailedFurtherOn(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge, hub := startNumberingPair(l)
		acme, erp := edge.As("acme"), hub.As("erp")
		acme.Send("erp", "cancelled", "cancelled", "Relay-Group", "a", "Relay-Expires", "2s")
		acme.Await("cancelled", hop.Failed)
		hub.As("admin").Call(http.MethodPost, "/v1/admin/messages/acme/cancelled/discard", "")
		acme.Send("erp", "order", "order", "Relay-Group", "a")
		wantNumbered(t, erp, "order#0")
		acme.Await("order", hop.Delivered)

		edge.As("admin").Call(http.MethodPost, "/v1/admin/replay", `{"to":"erp","since":"1999-01-01T00:00:00Z","until":"2100-01-01T00:00:00Z"}`)
		wantNumbered(t, erp, "order#0")
	})
}
