package relay

import (
	"strings"
	"testing"
)

func TestPeerSpeaksForALocalSenderOnlyByName(t *testing.T) {
	const (
		party  = "parties: {erp: {token: token-of-the-party-erp}}"
		source = "parties: {shop: {}}\nkafka: {brokers: ['127.0.0.1:9092']}\nsources: [{kafka: {topic: orders}, from: erp, to: shop}]"
	)
	for _, c := range []struct {
		local, maySendAs string
		refused          bool
	}{
		{party, "'*'", true},
		{party, "'e*'", true},
		{source, "'*'", true},
		{party, "'*', '!erp'", false},
		{party, "'*', erp", false},
		{party, "'a*'", false},
		// A party without a credential only holds the terms for what the peer brings.
		{"parties: {erp: {duplicate_window: 9d}}", "'*'", false},
	} {
		_, problems := loadText(t, c.local+"\npeers: {edge: {token: token-of-the-link-to-edge, may_send_as: ["+c.maySendAs+"], may_send_to: ['*']}}")
		if refused := strings.Contains(problems, `peers.edge.may_send_as: covers "erp"`); refused != c.refused || !refused && problems != "" {
			t.Errorf("[%s] beside %s: got the problems %q", c.maySendAs, c.local, problems)
		}
	}
}
