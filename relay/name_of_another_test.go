package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// startEdgeWithAcme starts a hub with the party erp, and an edge whose party acme may send there.
func startEdgeWithAcme(l *lab.Lab, hubRoutes string) (hub, edge *lab.Node) {
	const token = "0123456789abcdef"
	hub = l.Start("hub", partiesOf("erp")+`peers: {edge: {token: `+token+`, may_send_as: ["*", "!erp"], may_send_to: [erp]}}`+"\n"+hubRoutes)
	edge = l.Start("edge", partiesOf("acme")+`peers: {hub: {url: "http://hub", proxy: none, token: `+token+`, may_send_as: [erp], may_send_to: [acme]}}
routes: [{to: erp, peer: hub}, {to: acme, mailbox: {}}]`)
	return hub, edge
}

func addAcme(hub *lab.Node, generation int) {
	party := hub.Config.Parties["erp"]
	party.Tokens, party.Generation = []relay.Secret{relay.Secret(lab.Token("acme"))}, generation
	hub.Config.Parties = map[string]relay.Party{"erp": hub.Config.Parties["erp"], "acme": party}
}

// giveAcmeToAParty adds the party acme to the hub's Config, and takes the name from the edge.
func giveAcmeToAParty(hub *lab.Node, generation int) {
	addAcme(hub, generation)
	peer := hub.Config.Peers["edge"]
	peer.MaySendAs = []string{"*", "!erp", "!acme"}
	hub.Config.Peers = map[string]relay.Peer{"edge": peer}
	hub.Config.Routes = nil
}

func TestNewPartyGetsNothingOfAPeersSenderOfItsName(t *testing.T) {
	for way, change := range waysToChange {
		for _, generation := range []int{0, 77} {
			t.Run(fmt.Sprint(way, ", generation ", generation), func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					hub, edge := startEdgeWithAcme(l, "")
					edge.As("acme").Send("erp", "question", "price?", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1s")
					hub.As("erp").Collect(1)
					giveAcmeToAParty(hub, generation)
					change(t, hub)
					time.Sleep(time.Second)

					acme := hub.As("acme")
					if got := hub.As("erp").Try(http.MethodPost, "/v1/to/acme", "secret", "Relay-In-Reply-To", "question"); got.Code < 400 {
						t.Errorf("the reply got %d", got.Code)
					}
					if got := acme.Try(http.MethodGet, "/v1/messages/question", ""); got.Code != http.StatusNotFound {
						t.Errorf("the new party sees %s", got.Body)
					}
					repeat := acme.Try(http.MethodPost, "/v1/to/erp?id=question&group=g", "price?")
					if generation != 0 && repeat.Code != http.StatusUnprocessableEntity {
						t.Errorf("its message under the other's id got %d %s", repeat.Code, repeat.Body)
					}

					acme.Send("erp", "own", "")
					hub.Restart()
					hub.As("erp").Send("acme", "answer", "", "Relay-In-Reply-To", "own")
					if got := idsOf(acme.Collect(1)); len(got) != 1 || got[0] != "answer" {
						t.Errorf("the new party got %v", got)
					}
				})
			})
		}
	}
}

func TestBacklogForAPeersSenderMovesOnlyToAPartyThatMayBeTheSame(t *testing.T) {
	for way, change := range waysToChange {
		for generation, want := range map[int]int{0: 1, 77: 0} {
			t.Run(fmt.Sprint(way, ", generation ", generation), func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					hub, edge := startEdgeWithAcme(l, `routes: [{to: acme, peer: edge}, {to: erp, mailbox: {}}]`)
					edge.As("acme").Send("erp", "order", "")
					hub.As("erp").Collect(1)
					edge.Stop()
					time.Sleep(5 * time.Minute)
					hub.As("erp").Send("acme", "invoice", "")
					giveAcmeToAParty(hub, generation)
					change(t, hub)
					if got := hub.As("acme").Collect(want); len(got) != want {
						t.Errorf("the new party got %v", idsOf(got))
					}
				})
			})
		}
	}
}

func TestReplyToARemovedPartyDoesNotGoToAPeersSenderOfItsName(t *testing.T) {
	for way, change := range waysToChange {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub, edge := startEdgeWithAcme(l, `routes: [{to: acme, peer: edge}, {to: erp, mailbox: {}}]`)
				withEdge := hub.Config
				giveAcmeToAParty(hub, 0)
				change(t, hub)
				hub.As("acme").Send("erp", "question", "")
				hub.As("erp").Collect(1)
				hub.Config = withEdge
				change(t, hub)
				time.Sleep(time.Second)

				if got := hub.As("erp").Try(http.MethodPost, "/v1/to/acme", "secret", "Relay-In-Reply-To", "question"); got.Code < 400 {
					t.Errorf("the reply got %d", got.Code)
				}
				edge.As("acme").Send("erp", "own", "")
				hub.As("erp").Collect(1)
				hub.As("erp").Send("acme", "answer", "", "Relay-In-Reply-To", "own")
				if got := idsOf(edge.As("acme").Collect(1)); len(got) != 1 || got[0] != "answer" {
					t.Errorf("the peer's sender got %v", got)
				}
			})
		})
	}
}

func TestNewPartyGetsNothingOfARemovedSourceOfItsName(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "events"))
		produce(t, l, &kgo.Record{Topic: "events", Value: []byte("price?"), Headers: []kgo.RecordHeader{{Key: "to", Value: []byte("erp")}}})
		hub := l.Start("hub", partiesOf("erp")+`kafka: {brokers: '127.0.0.1:9092'}
sources: [{kafka: {topic: events}, from: acme, to: {header: to}, may_send_to: [erp]}]`)
		id := hub.As("erp").Collect(1)[0].ID
		hub.Config.Sources = nil
		addAcme(hub, 77)
		hub.Restart()

		if got := hub.As("erp").Try(http.MethodPost, "/v1/to/acme", "secret", "Relay-In-Reply-To", id); got.Code < 400 {
			t.Errorf("the reply got %d", got.Code)
		}
		if got := hub.As("acme").Try(http.MethodGet, "/v1/messages", ""); strings.Contains(got.Body.String(), "erp") {
			t.Errorf("the new party sees %s", got.Body)
		}
	})
}
