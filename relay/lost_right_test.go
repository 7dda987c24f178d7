package relay_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestLeaseEndsWithItsReadersRight(t *testing.T) {
	for way, change := range waysToChange {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("a", "erp")+"  audit: {token: "+lab.Token("audit")+", may_read: [erp]}\n")
			hub.As("a").Send("erp", "own", "", "Relay-Group", "other")
			own := onMailbox(t, hub.As("erp"), "pull?lease=12h", "")
			hub.As("a").Send("erp", "first", "")
			onMailbox(t, hub.As("audit"), "pull?lease=12h", "")
			hub.As("a").Send("erp", "second", "")
			change(t, hub)
			if got := hub.As("erp").Pull(0).Messages; len(got) > 0 {
				t.Errorf("a %s that changed nothing ended the lease of %v", way, idsOf(got))
			}

			audit := hub.Config.Parties["audit"]
			audit.MayRead = nil
			hub.Config.Parties = maps.Clone(hub.Config.Parties)
			hub.Config.Parties["audit"] = audit
			change(t, hub)
			if got := idsOf(hub.As("erp").Pull(0).Messages); !slices.Equal(got, []string{"first", "second"}) {
				t.Errorf("after a %s the recipient got %v", way, got)
			}
			acknowledge(t, hub.As("erp"), own, "")
		})
	}
}
