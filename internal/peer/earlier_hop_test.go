package peer_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestLaterPartyGetsNothingThatAnEarlierHopHeldForItsPredecessor(t *testing.T) {
	eachPath(t, "", func(t *testing.T, _ *lab.Lab, p path) {
		p.deliver(t, "1")
		p.last.Stop()
		p.acme().Send("erp", "2", payloadOf("2"))
		time.Sleep(time.Second)
		p.first.Stop()
		erp := p.last.Config.Parties["erp"]
		erp.Generation++
		p.last.Config.Parties["erp"] = erp
		p.last.Start()
		time.Sleep(time.Second)
		p.first.Start()
		p.acme().Send("erp", "3", payloadOf("3"), "Relay-Group", "another")
		expect(t, p.erp(), []string{"3"})
		p.acme().Await("2", hop.Failed)

		p.last.As("admin").Call(http.MethodPost, "/v1/admin/messages/acme/2/retry", "")
		expect(t, p.erp(), []string{"2"})
	})
}

func TestFlaggedRepeatAtAnEarlierHopDoesNotOvertakeItsGroup(t *testing.T) {
	eachPath(t, "duplicates: flag, idempotent: true", func(t *testing.T, _ *lab.Lab, p path) {
		for _, number := range []string{"2", "2", "1"} {
			p.acme().Send("erp", number, payloadOf(number), "Relay-Sequence", number)
			time.Sleep(time.Second)
		}
		expect(t, p.erp(), numbers(1, 2))

		p.acme().Send("erp", "2", payloadOf("2"), "Relay-Sequence", "2")
		if got := p.erp().Collect(1); len(got) != 1 || got[0].Derived != hop.Repeat {
			t.Errorf("the repeat of a delivered message gave %+v", got)
		}
	})
}
