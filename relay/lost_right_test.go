package relay_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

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

func TestAnswerDoesNotOutlastTheRightToItsMailbox(t *testing.T) {
	for name, size := range map[string]int{"download": 1<<20 + 1, "pull": 1 << 19} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := l.Start("hub", partiesOf("a", "erp")+"  audit: {token: "+lab.Token("audit")+", may_read: [erp]}\n")
				hub.As("a").Send("erp", "large", strings.Repeat("x", size))
				request := httptest.NewRequest(http.MethodPost, "/v1/mailboxes/erp/pull", nil)
				if name == "download" {
					request = httptest.NewRequest(http.MethodGet, "/v1/mailboxes/erp/leases/"+onMailbox(t, hub.As("audit"), "pull", "").Lease+"/1", nil)
				}
				request.Header.Set("Authorization", "Bearer "+lab.Token("audit"))
				reader := slowReader{httptest.NewRecorder(), make(chan struct{})}
				ended := make(chan struct{})
				go func() {
					defer close(ended)
					defer func() { _ = recover() }() // that is how a handler breaks its connection
					hub.Handler().ServeHTTP(reader, request)
				}()
				synctest.Wait()

				audit := hub.Config.Parties["audit"]
				audit.MayRead = nil
				hub.Config.Parties = maps.Clone(hub.Config.Parties)
				hub.Config.Parties["audit"] = audit
				waysToChange["reload"](t, hub)
				close(reader.goOn)
				<-ended
				if reader.Code != http.StatusOK || reader.Body.Len() > 64<<10 {
					t.Errorf("the reader was given %d and %d bytes", reader.Code, reader.Body.Len())
				}
			})
		})
	}
}
