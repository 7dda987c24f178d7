package as4_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/internal/as4/ebms"
)

func TestForgedMessagesAreCountedAndLoggedAtABoundedRate(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{})
		forged := pack(t, invoice("1@west"), signedBy("stranger"))
		unknown := pack(t, invoice("2@west", func(u *ebms.UserMessage) { u.From.IDs[0].Value = "nobody" }), ebms.Security{})
		for range 15 {
			forged.post(east.Handler())
			unknown.post(east.Handler())
		}
		pack(t, invoice("3@west"), westToEast()).post(east.Handler())
		if page := east.As("admin").Call(http.MethodGet, "/metrics", ""); !strings.Contains(string(page), `relay_auth_failures_total{caller="as4",credentials="wrong"} 30`+"\n") {
			t.Error("the metrics do not count 30")
		}
		if lines := east.Logged("EBMS:"); len(lines) != 10 || !strings.Contains(lines[0], "west") {
			t.Errorf("the log has %d lines:\n%s", len(lines), lines)
		}
	})
}
