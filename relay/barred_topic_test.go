package relay_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

// The source would pass the record on to the bank, in the name of erp.
func TestStoredMessageReachesNoSourcesTopicByARetryOrAChangeOfRoutes(t *testing.T) {
	for way, change := range waysToChange {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				l.Kafka(kfake.SeedTopics(1, "payments"))
				hub := l.Start("hub", partiesOf("acme", "erp", "bank")+withKafka+`
sources: [{kafka: {topic: payments}, from: erp, to: bank}]
routes:
  - {to: payments, webhook: {url: "http://away", proxy: none}}
  - {to: bank, mailbox: {}}
  - {to: "*", kafka: {}}`)
				acme := hub.As("acme")
				acme.Send("payments", "retried", "", "Relay-Expires", "1s")
				acme.Await("retried", hop.Failed)
				acme.Send("payments", "moved", "", "Relay-Group", "other")
				acme.Send("payments", "released", "", "Relay-Group", "numbered", "Relay-Sequence", "2")

				hub.Config.Routes = hub.Config.Routes[1:]
				change(t, hub)
				admin := hub.As("admin")
				admin.Try(http.MethodPost, "/v1/admin/messages/acme/retried/retry", "")
				admin.Call(http.MethodPost, "/v1/admin/gaps/skip", `{"from":"acme","to":"payments","group":"numbered"}`)
				time.Sleep(5 * time.Second)
				for _, id := range []string{"retried", "moved", "released"} {
					if state := acme.Status(id).State; state != hop.Failed {
						t.Errorf("%s is %s", id, state)
					}
				}
			})
		})
	}
}

func TestSenderCannotNameATopicThatIsSetAsideForSubscriptions(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "copies", "common", "invoices"))
		hub := l.Start("hub", partiesOf("acme", "globex")+`  erp: {may_send_to: [common]}
subscriptions: {topics: [copies, common, "*"]}
`+withKafka+`
routes: [{to: globex, mailbox: {}}, {to: "*", kafka: {}}]`)
		for _, topic := range []string{"copies", "common", "invoices"} {
			hub.As("globex").Call(http.MethodPut, "/v1/subscriptions/"+topic, `{"recipient":"globex","consumer":{"kafka":{"topic":"`+topic+`"}}}`)
		}
		acme := hub.As("acme")
		if answer := acme.Try(http.MethodPost, "/v1/to/copies", "forged"); answer.Code != http.StatusNotFound {
			t.Errorf("naming the topic got %d", answer.Code)
		}
		// The operator has made one a recipient too, and no party's subscription can close the other.
		for _, topic := range []string{"common", "invoices"} {
			acme.Send(topic, topic, "")
			acme.Await(topic, hop.Delivered)
		}
	})
}
