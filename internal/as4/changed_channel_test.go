package as4_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestChannelThatPassesToAnotherPartnerLendsTheEarlierOneNothingMore(t *testing.T) {
	for range 12 {
		run(t, func(t *testing.T, w world) {
			east := w.Start("east", fmt.Sprintf(`
as4: {id: east}
parties:
  erp: {may_send_to: ["*"]}
  west: {token: %s, as4: {id: west, sign: false, encrypt: false}}
  north: {token: %s, as4: {id: north, sign: false, encrypt: false}}
routes: [{name: out, to: west, as4: {channel: default}}]`, lab.Token("west"), lab.Token("north")))
			pull := pack(t, pullRequest(ebms.DefaultMPC), ebms.Security{})
			var reloaded atomic.Bool
			var others sync.WaitGroup
			for range 2 {
				others.Go(func() {
					for !reloaded.Load() {
						_, _ = east.Send(t.Context(), hop.Envelope{From: "erp", To: "north"}, strings.NewReader("x"))
					}
				})
				others.Go(func() {
					for !reloaded.Load() {
						if answer := pull.post(east.Handler(), "Authorization", "Bearer "+lab.Token("west")); strings.Contains(answer.body, "UserMessage") {
							t.Error("west has pulled a message for north")
						}
					}
				})
			}
			config := east.Config
			config.Routes = []relay.Route{{Name: "out", To: "north", AS4: &relay.AS4Link{Channel: "default"}}}
			_, err := east.Reconfigure(t.Context(), config)
			reloaded.Store(true)
			others.Wait()
			w.check(err)
		})
	}
}
