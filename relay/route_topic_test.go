package relay

import (
	"testing"

	"github.com/rs/zerolog"
)

func TestPatternOfTopicsDoesNotReachThoseOfARouteWithAPattern(t *testing.T) {
	p := newPlan(mustLoad(t, `
kafka: {brokers: 'k:1'}
parties: {a: {may_send_to: ["pay-a*"], subscriptions: {topics: ["*", payslips]}}}
routes: [{to: payload, mailbox: {}}, {to: "pay*", kafka: {}}, {to: "hr*", kafka: {topic: people}}]`), zerolog.Nop())
	for topic, allowed := range map[string]bool{"payroll": false, "people": false, "payslips": true, "pay-a1": true, "payload": true, "hr": true} {
		if err := p.checkTopicConsumer("a", topic); (err == nil) != allowed {
			t.Errorf("%s: got %v", topic, err)
		}
	}
}
