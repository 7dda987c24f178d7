package as4_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// fourCorners returns messages with all that a hub must keep.
func fourCorners(largePart int) []*ebms.Message {
	described := func(parts ...ebms.Part) func(*ebms.UserMessage) {
		return func(u *ebms.UserMessage) {
			u.Service, u.Parts = ebms.Typed{Type: "process", Value: "billing"}, parts
			u.Properties = []ebms.Property{
				{Name: "finalRecipient", Type: "iso", Value: "0088:4"}, {Name: "originalSender", Type: "iso", Value: "0088:1"},
				{Name: "Note", Value: "two\nlines, \u0085 and 🍵"}, {Name: "note", Value: "another"}, {Name: "as4-action", Value: "Forged"},
			}
		}
	}
	first := part("invoice@c1", "application/xml; charset=ISO-8859-1", "<a>\xe9</a>")
	first.Filename, first.Properties = "Rechnung Köln.xml", []ebms.Property{{Name: "Kind", Type: "t", Value: "main"}}
	nested := part("nested@c1", "multipart/related; boundary=b", "--b\r\n\r\ninner\r\n--b--\r\n")
	return []*ebms.Message{
		invoice("several@west", described(first, part("scan@c1", "application/pdf", strings.Repeat("\r\n--\x00", largePart/5)), part("empty@c1", "text/plain", ""))),
		invoice("one@west", described(first)),
		invoice("nested@west", described(nested)),
		invoice("none@west", described()),
	}
}

// essence is what must be the same at the first corner and at the last.
func essence(t *testing.T, u *ebms.UserMessage) []any {
	all := []any{u.Service, u.Action, u.ConversationID, u.Properties}
	for _, p := range u.Parts {
		content, err := link.ReadAll(p.Payload)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, p.ContentID, p.ContentType, p.Filename, p.Properties, string(content))
	}
	return all
}

func wantIntact(t *testing.T, got wire, sent *ebms.Message) {
	t.Helper()
	if got, want := essence(t, got.open(t, "east").User), essence(t, sent.User); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %.200q\nwant %.200q", got, want)
	}
}

func TestMessageCrossesAnEdgeAndAHubIntact(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", func(_ int, request wire) wire { return receiptFor(t, request.open(t, "east"), signedBy("west")) })
		peer := `peers: {%s: {token: ` + lab.Token("peer") + `, may_send_as: ["*", west, "!erp", "!shop"], may_send_to: "*", %s}}`
		edge := w.Start("edge", setup{routes: `{to: "0088:*", peer: hub},`, rest: fmt.Sprintf(peer, "hub", "")}.config(t, "east", "west"))
		w.Start("hub", setup{routes: `{to: "0088:*", as4: {party: west}},`, rest: fmt.Sprintf(peer, "edge", `url: "http://edge"`)}.config(t, "east", "west"))
		for i, m := range fourCorners(link.MaxInline + 100) {
			sent := pack(t, m, westToEast())
			sent.post(edge.Handler()).wantReceipt(t, m.ID(), sent)
			w.Await("the far corner to get "+m.ID(), func() bool { return len(west.seen()) > i })
			wantIntact(t, west.seen()[i], m)
		}
	})
}

// serve runs a node in real time, on the real disk.
func serve(t *testing.T, config string) *relay.Node {
	t.Helper()
	node, err := relay.Open(context.Background(), load(t, config))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := node.Close(); err != nil {
			t.Error(err)
		}
	})
	return node
}

func load(t *testing.T, config string) relay.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "relay.yaml")
	if err := os.WriteFile(path, []byte("data: data\nlog: {level: error}\n"+config), 0o600); err != nil {
		t.Fatal(err)
	}
	loaded, err := relay.LoadConfig(path)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

// listen serves a stand-in on loopback, and returns the setting that leads to it.
func listen(t *testing.T, answer func(number int, request wire) wire) (url string) {
	server := httptest.NewServer((&standIn{}).handler(answer))
	t.Cleanup(server.Close)
	return fmt.Sprintf("url: %q", server.URL)
}

func next[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(3 * time.Minute):
		t.Fatal("nothing has come")
		panic("unreachable")
	}
}

func TestMessageCrossesAKafkaTopicIntact(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "invoices"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	arrived := make(chan wire, 16)
	url := listen(t, func(_ int, request wire) wire {
		arrived <- request
		return wire{status: http.StatusAccepted}
	})
	east := serve(t, setup{
		agreement: url + ", receipt: callback", routes: `{to: "0088:*", kafka: {topic: invoices}},`,
		rest: fmt.Sprintf("kafka: {brokers: %q}\nsources: [{kafka: {topic: invoices}, from: erp, to: west}]", cluster.ListenAddrs()[0]),
	}.config(t, "east", "west"))
	for _, m := range fourCorners(1000) {
		pack(t, m, westToEast()).post(east.Handler())
		// One of the two is the receipt.
		got, other := next(t, arrived), next(t, arrived)
		if got.open(t, "east").User == nil {
			got = other
		}
		wantIntact(t, got, m)
		// The topic's next record waits for this one's receipt.
		receiptFor(t, got.open(t, "east"), signedBy("west")).post(east.Handler())
	}
}
