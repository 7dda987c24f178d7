package as4_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/testkit/lab"
)

// reload gives a node the parties of another configuration.
func reload(t *testing.T, n *lab.Node, config string) {
	t.Helper()
	n.Config.Parties = load(t, config).Parties
	if _, err := n.Reconfigure(t.Context(), n.Config); err != nil {
		t.Fatal(err)
	}
}

func TestPauseOfAPullStaysWithItsChannel(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", func(int, wire) wire { return errorFor(t, "", ebms.EmptyChannel, ebms.Security{}) })
		pulling := func(channels string) setup { return setup{agreement: "pull: [" + channels + "]"} }
		wantRead := func(when, channel string) {
			t.Helper()
			time.Sleep(time.Second)
			before := len(west.seen())
			time.Sleep(15 * time.Second)
			read := map[string]bool{}
			for _, request := range west.seen()[before:] {
				read[request.open(t, "east").Signals[0].Pull.MPC] = true
			}
			if len(read) != 1 || !read[channel] {
				t.Errorf("%s, the node reads %v, want %s alone", when, read, channel)
			}
		}
		east := w.east(pulling("urn:one"))
		east.As("admin").Call(http.MethodPost, "/v1/admin/links/source/as4:west/pause", "")
		reload(t, east, pulling("urn:two, urn:one").config(t, "east", "west"))
		wantRead("after a reload", "urn:two")

		east.Config.Parties = load(t, pulling("urn:one, urn:two").config(t, "east", "west")).Parties
		east.Restart()
		wantRead("after a restart", "urn:two")

		reload(t, east, pulling("urn:two").config(t, "east", "west"))
		reload(t, east, pulling("urn:two, urn:one").config(t, "east", "west"))
		wantRead("once the paused channel is back", "urn:two")

		east.As("admin").Call(http.MethodPost, "/v1/admin/links/source/as4:west:2/resume", "")
		reload(t, east, pulling("urn:one").config(t, "east", "west"))
		wantRead("once it is resumed", "urn:one")
	})
}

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
