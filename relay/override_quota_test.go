package relay_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/salvage"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestQuotaCountsWhatWaitsForItsRecipientsWhenOverridesChange(t *testing.T) {
	for way, change := range waysToChange {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := l.Start("hub", partiesOf("slow", "erp")+"  acme: {token: "+lab.Token("acme")+
					", may_send_to: ['*'], quota: 100KiB, overrides: [{to: slow, quota: 20KiB}]}\n")
				declared := hub.Config.Parties["acme"].Overrides[0]
				// overrideFor gives acme that override for these recipients, and no other.
				overrideFor := func(patterns ...string) {
					acme := hub.Config.Parties["acme"]
					acme.Overrides = nil
					for _, to := range patterns {
						declared.To = to
						acme.Overrides = append(acme.Overrides, declared)
					}
					hub.Config.Parties = maps.Clone(hub.Config.Parties)
					hub.Config.Parties["acme"] = acme
					change(t, hub)
				}
				expectUsage := func(when string, want ...uint64) {
					var got []uint64
					for _, terms := range lab.Get[engine.Page[engine.PartyStatus]](hub.As("admin"), "/v1/admin/parties").Items[0].Terms {
						got = append(got, terms.Usage)
					}
					if !slices.Equal(got, want) {
						t.Errorf("%s the usage is %v, not %v", when, got, want)
					}
				}
				const charge = 10_000 + 256
				body := strings.Repeat("x", 10_000)

				overrideFor()
				for _, id := range []string{"1", "2", "3"} {
					hub.As("acme").Send("slow", id, body)
				}
				hub.As("acme").Send("erp", "4", body)
				for _, to := range []string{"slow", "slow*"} {
					overrideFor(to)
					expectUsage("with an override for "+to, 3*charge, charge)
					if answer := hub.As("acme").Try(http.MethodPost, "/v1/to/slow", body); answer.Code != http.StatusTooManyRequests {
						t.Errorf("beyond the quota for %s the answer is %d", to, answer.Code)
					}
				}
				hub.Kill()
				onItsDisk := host.With(t.Context(), host.Host{Disk: hub.Disk})
				_, err := salvage.Verify(onItsDisk, hub.Config.Data, "/", func(f salvage.Finding) { t.Errorf("verify found %+v", f) })
				if err != nil {
					t.Fatal(err)
				}
				hub.Start()
				hub.As("slow").Collect(3)
				expectUsage("after delivery", 0, charge)

				hub.As("acme").Send("slow", "5", body)
				overrideFor()
				expectUsage("without the override", 2*charge)
				hub.As("slow").Collect(1)
				expectUsage("at the end", charge)
			})
		})
	}
}
