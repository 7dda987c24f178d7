package relay_test

import (
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestCopiesForAnEarlierRecipientWaitWhileTheRightToReadItIsLost(t *testing.T) {
	for way, change := range waysToChange {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			hub := l.Start("hub", partiesOf("a", "erp", "crm")+"  agent: {token: "+lab.Token("agent")+", may_read: [erp, crm]}\n")
			const path = "/v1/subscriptions/all"
			agent := hub.As("agent")
			wantCopies := func(want ...string) {
				t.Helper()
				time.Sleep(3 * time.Second) // copies change queues in the background
				var got []string
				for _, m := range agent.Pull(0).Messages {
					got = append(got, m.Original)
				}
				if !slices.Equal(got, want) {
					t.Errorf("after a %s the party got copies of %v, want %v", way, got, want)
				}
			}
			entitled := hub.Config.Parties["agent"]
			restricted := entitled
			restricted.MayRead = entitled.MayRead[1:]
			become := func(party relay.Party) {
				hub.Config.Parties = maps.Clone(hub.Config.Parties)
				hub.Config.Parties["agent"] = party
				change(t, hub)
			}
			agent.Call(http.MethodPut, path, `{"recipient":"erp","consumer":{"mailbox":"agent"}}`)
			hub.As("a").Send("erp", "secret", "")
			agent.Call(http.MethodPut, path, `{"recipient":"crm","consumer":{"mailbox":"agent"}}`)
			hub.As("a").Send("crm", "allowed", "")

			become(restricted)
			wantCopies("allowed")
			agent.Call(http.MethodPut, path, `{"recipient":"agent","consumer":{"mailbox":"agent"}}`)
			wantCopies()
			if answer := agent.Try(http.MethodDelete, path, ""); answer.Code != http.StatusConflict {
				t.Errorf("deleting it without discarding got %d", answer.Code)
			}

			become(entitled)
			wantCopies("secret")
		})
	}
}
