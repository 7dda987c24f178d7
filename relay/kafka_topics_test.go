package relay

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

// serveOnObligingKafka returns a node whose broker has the topic orders, and would create any other for
// a client that asked. The function lists the broker's topics, without the state topic.
func serveOnObligingKafka(t *testing.T, text string) (served, func() []string) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"), kfake.AllowAutoTopicCreation())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return serveText(t, fmt.Sprintf("kafka: {brokers: %q}\n%s", cluster.ListenAddrs()[0], text)), func() []string {
		topics, err := kadm.NewClient(client).ListTopics(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return slices.DeleteFunc(topics.Names(), func(name string) bool { return name == "relay-state" })
	}
}

func wantTopics(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("the topics are %q, want %q", got, want)
	}
}

func TestMistypedRecipientCreatesNoTopicAndItsSenderIsTold(t *testing.T) {
	node, topics := serveOnObligingKafka(t, `routes: [{to: "*", kafka: {}}]`)
	node.send(t, "acme", "ordrs", "typo")
	node.send(t, "acme", "orders", "right")
	node.awaitState(t, "acme", "right", hop.Delivered)
	wantTopics(t, topics(), "orders")
	shown := wantAnswer(t, http.StatusOK, `"state":"failed"`, http.MethodGet, node.url+"/v1/messages/typo", "", "Relay-From", "acme")
	if !strings.Contains(shown, string(hop.UnknownRecipient)) {
		t.Errorf("the sender sees %s", shown)
	}
}

func TestRouteMayLetPartiesCreateTopics(t *testing.T) {
	node, topics := serveOnObligingKafka(t, `routes: [{to: "*", kafka: {create_topics: true}}]`)
	node.send(t, "acme", "returns", "1")
	node.awaitState(t, "acme", "1", hop.Delivered)
	wantTopics(t, topics(), "orders", "returns")
}

const partyWithTopics = `
parties:
  acme:
    token: a-token-that-is-long-enough
    may_send_to: [granted, routed, "acme.*", hub.in, "hub.*"]
    may_read: [routed]
    subscriptions: {topics: [audit, "acme.*"]}
routes: [{to: routed, kafka: {}}, {to: "*", kafka: {}}]
`

var asAcmeWithTopics = []string{"Authorization", "Bearer a-token-that-is-long-enough"}

func TestTopicsThatTheConfigurationSpellsOutAreCreated(t *testing.T) {
	node, topics := serveOnObligingKafka(t, partyWithTopics)
	for _, to := range []string{"acme.chosen", "granted", "routed"} {
		exchange(http.DefaultClient, http.MethodPost, node.url+"/v1/to/"+to, "x", append(asAcmeWithTopics, "Relay-Wait", "delivered")...)
	}
	wantTopics(t, topics(), "granted", "orders", "routed")
}

func TestSubscriberCreatesNoTopicByNamingIt(t *testing.T) {
	node, topics := serveOnObligingKafka(t, partyWithTopics)
	for _, topic := range []string{"audit", "acme.chosen"} {
		wantAnswer(t, http.StatusCreated, topic, http.MethodPut, node.url+"/v1/subscriptions/"+topic,
			fmt.Sprintf(`{"recipient":"routed","consumer":{"kafka":{"topic":%q}}}`, topic), asAcmeWithTopics...)
	}
	node.post(t, "/v1/to/routed", "x", http.StatusAccepted, asAcmeWithTopics...)
	await(t, "each link to deliver, or to say why not", func() bool {
		return !slices.ContainsFunc(listed[engine.LinkStatus](t, node, "/links"), func(l engine.LinkStatus) bool {
			return l.Backlog > 0 && !strings.Contains(l.LastError, "does not exist")
		})
	})
	wantTopics(t, topics(), "audit", "orders", "routed")
}

func TestPartyCannotWriteToAPeersTopicByNamingIt(t *testing.T) {
	node, _ := serveOnObligingKafka(t, partyWithTopics+"peers: {hub: {kafka: {send: hub.out, receive: hub.in}}}")
	for _, to := range []string{"hub.out", "hub.in"} {
		wantAnswer(t, http.StatusNotFound, string(hop.UnknownRecipient), http.MethodPost, node.url+"/v1/to/"+to, "x", asAcmeWithTopics...)
	}
}

// The source would pass the record on in its own sender's name, and with its own rights.
func TestPartyCannotWriteToASourcesTopicByNamingIt(t *testing.T) {
	node, _ := serveOnObligingKafka(t, partyWithTopics+`sources:
  - {kafka: {topic: acme.payments}, from: erp, to: bank}
  - {kafka: {topic: granted}, from: erp, to: bank}`)
	wantAnswer(t, http.StatusNotFound, string(hop.UnknownRecipient), http.MethodPost, node.url+"/v1/to/acme.payments", "x", asAcmeWithTopics...)
	node.post(t, "/v1/to/granted", "x", http.StatusAccepted, asAcmeWithTopics...)
}

func TestPartyCannotReachAForbiddenRecipientByNamingItsTopic(t *testing.T) {
	node, _ := serveOnObligingKafka(t, `
parties: {acme: {token: a-token-that-is-long-enough, may_send_to: ["*", "!payroll"]}}
routes: [{to: payroll, kafka: {topic: salaries}}, {to: "*", kafka: {}}]`)
	wantAnswer(t, http.StatusNotFound, string(hop.UnknownRecipient), http.MethodPost, node.url+"/v1/to/salaries", "x", asAcmeWithTopics...)
	node.post(t, "/v1/to/orders", "x", http.StatusAccepted, asAcmeWithTopics...)
}

func TestSubscriberCannotReachAForbiddenRecipientByNamingItsTopic(t *testing.T) {
	node, _ := serveOnObligingKafka(t, `
parties: {acme: {token: a-token-that-is-long-enough, subscriptions: {topics: ["*", orders]}}}
routes: [{to: payroll, kafka: {topic: salaries}}, {to: bank, kafka: {}}, {to: shop, kafka: {topic: orders}}]`)
	for topic, want := range map[string]int{"salaries": http.StatusForbidden, "bank": http.StatusForbidden, "orders": http.StatusCreated, "own": http.StatusCreated} {
		definition := `{"recipient":"acme","consumer":{"kafka":{"topic":"` + topic + `"}}}`
		wantAnswer(t, want, "", http.MethodPut, node.url+"/v1/subscriptions/"+topic, definition, asAcmeWithTopics...)
	}
}
