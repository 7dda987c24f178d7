package as4_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

const (
	shopBehindWest    = "{to: shop, as4: {party: west}},"
	payrollBehindWest = "{to: payroll, as4: {party: west}},"
)

// narrow returns a configuration of east in which erp may send only to shop.
func narrow(t *testing.T, s setup) string {
	return strings.Replace(s.config(t, "east", "west"), `may_send_to: ["*"]`, "may_send_to: [shop]", 1)
}

func reloadRoutes(t *testing.T, n *lab.Node, config string) {
	t.Helper()
	n.Config.Routes = load(t, config).Routes
	reload(t, n, config)
}

func (w world) receipting() *standIn {
	return w.standIn("west", func(_ int, request wire) wire { return receiptFor(w.t, request.open(w.t, "east"), signedBy("west")) })
}

func TestMessageThatComesToAGatewayLaterNeedsTheSameRights(t *testing.T) {
	// Each way takes the message "m" from shop's mailbox to the gateway, and returns the id under which it goes there.
	ways := map[string]func(t *testing.T, east *lab.Node, moved string) string{
		"reload": func(t *testing.T, east *lab.Node, moved string) string {
			reloadRoutes(t, east, moved)
			return "m"
		},
		"restart": func(t *testing.T, east *lab.Node, moved string) string {
			east.Config.Routes = load(t, moved).Routes
			east.Restart()
			return "m"
		},
		"retry": func(t *testing.T, east *lab.Node, moved string) string {
			time.Sleep(2 * time.Minute)
			east.As("shop").Collect(0)
			east.As("erp").Await("m", hop.Failed)
			reloadRoutes(t, east, moved)
			east.As("admin").Call(http.MethodPost, "/v1/admin/messages/erp/m/retry", "")
			return "m"
		},
		"replay": func(t *testing.T, east *lab.Node, moved string) string {
			east.As("shop").Collect(1)
			reloadRoutes(t, east, moved)
			var replay hop.Receipt
			if err := json.Unmarshal(east.As("admin").Call(http.MethodPost, "/v1/admin/messages/erp/m/replay", ""), &replay); err != nil {
				t.Fatal(err)
			}
			return replay.ID
		},
	}
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			for _, c := range []struct {
				header, value string
				want          hop.State
			}{
				{"Relay-Property-FinalRecipient", "payroll", hop.Failed},
				{"Relay-In-Reply-To", "private@west", hop.Failed},
				{"Relay-Property-FinalRecipient", "shop", hop.Delivered},
			} {
				run(t, func(t *testing.T, w world) {
					west := w.receipting()
					east := w.Start("east", narrow(t, setup{routes: payrollBehindWest}))
					east.As("erp").Send("shop", "m", "tea", c.header, c.value, "Relay-Expires", "1m")
					id := way(t, east, narrow(t, setup{routes: shopBehindWest + payrollBehindWest}))
					time.Sleep(time.Second)
					status := lab.Get[engine.Status](east.As("admin"), "/v1/admin/messages/erp/"+id)
					if status.State != c.want {
						t.Fatalf("with %s: %s, the message is %s", c.header, c.value, status.State)
					}
					if c.want == hop.Failed {
						wantInTrail(t, status, hop.Forbidden, "")
						if len(west.seen()) > 0 {
							t.Error("the gateway has got it")
						}
					}
				})
			}
		})
	}
}

func TestFinalRecipientThatGetsARouteLaterNeedsTheRight(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.Start("east", narrow(t, setup{routes: shopBehindWest}))
		east.As("erp").Send("shop", "m", "tea", "Relay-Property-FinalRecipient", "payroll")
		reloadRoutes(t, east, narrow(t, setup{routes: shopBehindWest + payrollBehindWest}))
		w.receipting()
		wantInTrail(t, east.As("erp").Await("m", hop.Failed), hop.Forbidden, "payroll")
	})
}

func TestWhatWasAcceptedForAGatewayGoesAfterItsRightHasEnded(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		s := setup{routes: shopBehindWest + payrollBehindWest}
		east := w.east(s)
		east.As("erp").Send("shop", "named", "tea", "Relay-Property-FinalRecipient", "payroll")
		east.As("erp").Send("shop", "answer", "tea", "Relay-In-Reply-To", "forgotten@west")
		east.Config.Parties = load(t, narrow(t, s)).Parties
		east.Restart()
		w.receipting()
		east.As("erp").Await("named", hop.Delivered)
		east.As("erp").Await("answer", hop.Delivered)
	})
}

func TestAnswerToAGatewaysMessageFollowsAChangeOfRoutes(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		w.receipting()
		east := w.Start("east", narrow(t, setup{routes: payrollBehindWest}))
		request := pack(t, invoice("asked@west"), westToEast())
		request.post(east.Handler()).wantReceipt(t, "asked@west", request)
		east.As("erp").Send("shop", "answer", "tea", "Relay-In-Reply-To", "asked@west")
		reloadRoutes(t, east, narrow(t, setup{routes: shopBehindWest + payrollBehindWest}))
		east.As("erp").Await("answer", hop.Delivered)
	})
}

func TestSourcesMessageThatComesToAGatewayLaterGoesByTheSourcesRights(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		broker := w.Kafka(kfake.SeedTopics(1, "in"))
		west := w.receipting()
		rest := fmt.Sprintf("kafka: {brokers: %q}\nsources: [{kafka: {topic: in}, from: erp, to: shop}]", broker.ListenAddrs()[0])
		east := w.east(setup{routes: payrollBehindWest, rest: rest})
		producer, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.Dialer(w.Dial))
		w.check(err)
		defer producer.Close()
		headers := []kgo.RecordHeader{{Key: "relay-property-finalrecipient", Value: []byte("payroll")}}
		w.check(producer.ProduceSync(t.Context(), &kgo.Record{Topic: "in", Value: []byte("tea"), Headers: headers}).FirstErr())
		w.Await("the record", func() bool { return len(admin[engine.Status](t, east, "messages")) == 1 })

		reloadRoutes(t, east, setup{routes: shopBehindWest + payrollBehindWest, rest: rest}.config(t, "east", "west"))
		w.Await("its end", func() bool { return len(east.DeadLetters())+len(west.seen()) > 0 })
		if len(west.seen()) > 0 {
			t.Fatal("the gateway has got it")
		}
		wantInTrail(t, east.DeadLetters()[0].Status, hop.Forbidden, "source")
	})
}
