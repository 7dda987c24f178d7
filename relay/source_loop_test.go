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

func TestLoopThroughAPatternOrSeveralSourcesIsRefused(t *testing.T) {
	const (
		byHeader = "sources: [{kafka: {topic: inbox}, from: a, to: {header: relay-to}, may_send_to: "
		chain    = "routes: [{to: '*', kafka: {}}]\nsources: [{kafka: {topic: x}, from: a, to: y}, {kafka: {topic: y}, from: a, to: z}"
	)
	for text, loops := range map[string]bool{
		"routes: [{to: '*', kafka: {}}]\n" + byHeader + "['*']}]":                                        true,
		"routes: [{to: '*', kafka: {}}]\n" + byHeader + "['*', '!inbox']}]":                              false,
		"routes: [{to: '*', kafka: {topic: inbox}}]\n" + byHeader + "['in*']}]":                          true,
		"routes: [{to: 'i*', mailbox: {}}, {to: '*', kafka: {topic: inbox}}]\n" + byHeader + "['in*']}]": false,
		// A source that keeps ids drops what comes round, unless its terms let repeats in.
		"routes: [{to: '*', kafka: {}}]\n" + byHeader + "['*'], id: {header: relay-id}}]":                               false,
		"defaults: {duplicates: flag}\nroutes: [{to: '*', kafka: {}}]\n" + byHeader + "['*'], id: {header: relay-id}}]": true,
		// With parties, the route refuses a source's topic unless a may_send_to spells it out.
		"parties: {b: {may_send_to: [inbox]}}\nroutes: [{to: '*', kafka: {}}]\n" + byHeader + "['*']}]": true,
		"parties: {b: {may_send_to: ['*']}}\nroutes: [{to: '*', kafka: {}}]\n" + byHeader + "['*']}]":   false,

		chain + "]": false,
		chain + ", {kafka: {topic: z}, from: a, to: x}]": true,
		chain + ", {kafka: {topic: z}, from: a, to: y}]": true,
	} {
		_, problems := loadText(t, "kafka: {brokers: 'k:1'}\n"+text)
		if (problems != "") != loops || loops && !strings.Contains(problems, "round for ever") {
			t.Errorf("%s\ngave %q", text, problems)
		}
	}
}

func TestSourceThatWouldReadItsOwnNoticesIsRefused(t *testing.T) {
	const (
		routes   = "routes: [{to: erp, kafka: {}}, {to: crm, kafka: {}}, {to: '*', mailbox: {}}]\n"
		ownTopic = "sources: [{kafka: {topic: erp}, from: erp, to: acme, id: {header: relay-id}}]"
		chain    = "sources: [{kafka: {topic: crm}, from: erp, to: acme}, {kafka: {topic: erp}, "
	)
	for text, loops := range map[string]bool{
		ownTopic: false,
		"defaults: {notify_delivery: true}\n" + ownTopic:                                          true,
		"defaults: {notify_failure: true}\n" + ownTopic:                                           true,
		"parties: {acme: {}, erp: {overrides: [{to: acme, notify_delivery: true}]}}\n" + ownTopic: true,
		"parties: {acme: {notify_delivery: true}, erp: {}}\n" + ownTopic:                          false,

		"defaults: {notify_delivery: true}\n" + chain + "from: bot, to: acme}]": false,
		"defaults: {notify_delivery: true}\n" + chain + "from: bot, to: crm}]":  true,
		"defaults: {notify_delivery: true}\n" + chain + "from: crm, to: acme}]": true,
	} {
		_, problems := loadText(t, "kafka: {brokers: 'k:1'}\n"+routes+text)
		if (problems != "") != loops || loops && !strings.Contains(problems, "sources[0].from: gets notices") {
			t.Errorf("%s\ngave %q", text, problems)
		}
	}
}
