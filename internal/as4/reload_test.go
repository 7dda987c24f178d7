package as4_test

import (
	"testing"

	"github.com/relay/relay/internal/as4/ebms"
)

func TestPullRequestIsStillKnownAfterAReload(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{route: pulledRoute})
		request := pack(t, pullRequest("urn:orders"), signedBy("west"))
		request.post(east.Handler()).wantError(t, ebms.EmptyChannel, "")
		config, gateway := east.Config, *east.Config.AS4
		gateway.LargeParts = 3
		config.AS4 = &gateway
		_, err := east.Reconfigure(t.Context(), config)
		w.check(err)
		request.post(east.Handler()).wantError(t, ebms.FailedAuthentication, "seen before")
	})
}
