package relay

import (
	"strings"
	"testing"
)

func TestSourceWhoseMessagesComeBackToItsTopicIsRefused(t *testing.T) {
	byName, byHeader := SourceRecipient{Name: "orders"}, SourceRecipient{Header: "relay-to"}
	into := func(to, topic string) Route { return Route{To: to, Kafka: &KafkaLink{Topic: topic}} }
	for name, c := range map[string]struct {
		routes    []Route
		to        SourceRecipient
		maySendTo []string
		loops     bool
	}{
		"by the route's topic":     {routes: []Route{into("ord*", "orders")}, to: byName, loops: true},
		"by the recipient's name":  {routes: []Route{into("*", "")}, to: byName, loops: true},
		"by a header":              {routes: []Route{into("shop", "orders")}, to: byHeader, loops: true},
		"to another topic":         {routes: []Route{into("orders", "out")}, to: byName},
		"to an earlier route":      {routes: []Route{{To: "orders", Mailbox: &MailboxLink{}}, into("*", "orders")}, to: byName},
		"to no recipient of those": {routes: []Route{into("shop", "orders"), into("erp", "out")}, to: byHeader, maySendTo: []string{"erp"}},
	} {
		err := Config{
			Kafka: &Kafka{Brokers: []string{"k:1"}}, Routes: c.routes,
			Sources: []Source{{Kafka: KafkaSource{Topic: "orders"}, From: "a", To: c.to, MaySendTo: c.maySendTo}},
		}.Validate()
		if (err != nil) != c.loops || c.loops && !strings.Contains(err.Error(), "sources[0].to") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
