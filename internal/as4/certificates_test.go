package as4_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

// notRenewed is an agreement with west that lists a certificate which west has replaced, and that lasts until a time.
func notRenewed(t *testing.T, until time.Time) string {
	old := as4test.Files(t, as4test.Certify(as4test.Key("stranger").Key, "old west", until))
	return fmt.Sprintf("certificate: %q, encrypt_for: %q, ", old.Cert, as4test.Files(t, as4test.Key("west")).Cert)
}

func wantDown(t *testing.T, n *lab.Node, name string) {
	t.Helper()
	links := admin[engine.LinkStatus](t, n, "links")
	if !slices.ContainsFunc(links, func(l engine.LinkStatus) bool { return l.Name == name && l.Health == engine.Down }) {
		t.Errorf("%s is not down", name)
	}
}

func TestNothingIsPushedEitherWayWhileNoSignatureCanVerify(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", func(_ int, request wire) wire { return receiptFor(t, request.open(t, "east"), signedBy("west")) })
		east := w.east(setup{agreement: notRenewed(t, time.Now().Add(-time.Hour))})
		east.As("erp").Send("west", "1", "hello")
		time.Sleep(time.Minute)
		if state := east.As("erp").Status("1").State; state != hop.Stored || len(west.seen()) > 0 {
			t.Errorf("the message is %s after %d attempts", state, len(west.seen()))
		}
		wantDown(t, east, "as4/west")

		sent := pack(t, invoice("1@west"), westToEast())
		for range 30 {
			sent.post(east.Handler())
		}
		answer := sent.post(east.Handler())
		if answer.wantError(t, ebms.Other, ""); answer.status != http.StatusServiceUnavailable {
			t.Errorf("the status is %d", answer.status)
		}
		if lines := east.Logged("EBMS:"); len(lines) > 10 {
			t.Errorf("requests that proved nothing wrote %d lines to the log", len(lines))
		}
	})
}

func TestPulledMessageWhoseSignerIsUnknownStaysInItsChannel(t *testing.T) {
	for _, lasts := range []time.Duration{-time.Hour, time.Hour} {
		run(t, func(t *testing.T, w world) {
			erp := w.west(setup{route: pulledRoute}).As("erp")
			erp.Send("east", "1", "hello")
			east := w.east(setup{agreement: notRenewed(t, time.Now().Add(lasts)) + `deliver_to: shop, pull: ["urn:orders"]`})
			time.Sleep(time.Minute)
			if state := erp.Status("1").State; state != hop.Stored {
				t.Fatalf("the message is %s", state)
			}
			if lasts < 0 {
				wantDown(t, east, "source/as4:west")
			} else if lines := east.Logged("EBMS:0101"); len(lines) == 0 || !strings.Contains(lines[0], "source/as4:west") {
				t.Errorf("the log has %q", lines)
			}
			east.Config.Parties["west"].AS4.Certificates = []string{as4test.Files(t, as4test.Key("west")).Cert}
			east.Restart()
			time.Sleep(5 * time.Minute)
			wantBodies(t, east.As("shop").Collect(1), "hello")
		})
	}
}
