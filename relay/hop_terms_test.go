package relay

import (
	"strings"
	"testing"
)

func TestTermsThatBelongAtAnotherHopAreNamed(t *testing.T) {
	const peers = `
peers:
  hub: {url: "https://hub", token: token-of-the-link-to-hub}
  caller: {token: token-of-the-link-to-caller, may_send_as: [far], may_send_to: [local]}
routes: [{to: erp-local, mailbox: {}}, {to: "erp*", peer: hub}, {to: app, peer: caller}, {to: local, mailbox: {}}]`
	for _, c := range []struct{ party, refused, warned string }{
		{party: "a: {may_send_to: [erp], max_waiting: 2}", refused: "a.max_waiting"},
		{party: "a: {may_send_to: [erp], gap_timeout: 30s}", refused: "a.gap_timeout"},
		{party: "a: {may_send_to: [erp], skip_gaps: true}", refused: "a.skip_gaps"},
		{party: "a: {may_send_to: [erp], group_idle: 1h}", refused: "a.group_idle"},
		{party: "a: {may_send_to: ['erp*', '!erp-local'], group_remember: 9d}", refused: "a.group_remember"},
		{party: "a: {may_send_to: ['*'], overrides: [{to: erp, skip_gaps: true}]}", refused: "a.overrides[0].skip_gaps"},
		{party: "a: {may_send_to: [erp, app], skip_gaps: true}", refused: "a.skip_gaps"},
		// A name without a route may be a topic.
		{party: "a: {may_send_to: [erp, news], skip_gaps: true}", warned: "a.skip_gaps"},
		{party: "a: {may_send_to: [erp, local], skip_gaps: true}"},
		{party: "a: {may_send_to: ['erp*'], skip_gaps: true}"},
		{party: "a: {skip_gaps: true}"},
		{party: "far: {skip_gaps: true}"},
		{party: "far: {quota: 1KiB}", warned: "far.quota"},
		{party: "far: {idempotent: false}", warned: "far.idempotent"},
		{party: "far: {token: token-of-the-party-far, quota: 1KiB}"},
	} {
		config, problems := loadText(t, "parties: {"+c.party+"}"+peers)
		var warnings string
		if problems == "" {
			warnings = strings.Join(config.Warnings(), "\n")
		}
		names := func(text, key string) bool {
			return key == "" && text == "" || strings.Contains(text, "parties."+key+": has no effect")
		}
		if !names(problems, c.refused) || !names(warnings, c.warned) {
			t.Errorf("%s: got the problems %q and the warnings %q", c.party, problems, warnings)
		}
	}
}
