package engine_test

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/journal"
)

func allocatedMiB(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return (after.TotalAlloc - before.TotalAlloc) >> 20
}

func TestStartWithTheSameRightsReadsNoDeadLetter(t *testing.T) {
	testkit.Bulky(t)
	config := routed(engine.Mailbox, withWaysIn)
	run(t, config, func(t *testing.T, n *node) {
		for _, text := range series("g/%d", 20) {
			n.arrive(link.FromPeer, "stranger", submission(text, carrying(strings.Repeat("x", link.MaxInline))))
		}
		n.Engine.Close()
		took := allocatedMiB(func() {
			e, err := engine.Open(t.Context(), n.Journal, config)
			n.check(err)
			e.Close()
		})
		if took > 10 {
			t.Errorf("a start went through %d MiB", took)
		}
	})
}

func TestRightThatIsGrantedAgainHoldsTheGroupsOfWhatCameMeanwhile(t *testing.T) {
	granted := routed(engine.Mailbox, withWaysIn, func(c *engine.Config) { c.Peers["stranger"] = c.Peers["in"] })
	run(t, granted, func(t *testing.T, n *node) {
		n.check(n.reloadWith(routed(engine.Mailbox, withWaysIn)))
		n.arrive(link.FromPeer, "stranger", submission("g/1"))
		n.check(n.restartWith(granted))
		n.arrive(link.FromPeer, "stranger", submission("g/2"), submission("h/other"))
		n.want(ids(n.drain("b")), "other")
	})
}

// No change of a gateway's routes regroups dead letters, so this one has to hold its group from the first.
func TestMessageWithAForbiddenFinalRecipientHoldsItsGroup(t *testing.T) {
	config := routed(engine.Mailbox, withWaysIn, func(c *engine.Config) {
		c.Routes[0].FinalRecipients = func(e *hop.Envelope) []string { return strings.Fields(e.Properties["final"]) }
	})
	run(t, config, func(t *testing.T, n *node) {
		toA := func(s *link.Submission) { s.Properties = map[string]string{"final": "a"} }
		n.arrive(link.FromPeer, "in", submission("g/1", toA), submission("g/2"), submission("h/other"))
		n.want(ids(n.drain("b")), "other")
	})
}

func TestMoreAccountsThanAStartWaitsForAllMoveToTheirQuota(t *testing.T) {
	testkit.Bulky(t)
	const recipients = 12_500
	config := func(overrides ...engine.Override) engine.Config {
		return engine.Config{
			Routes:  []engine.Route{{To: "*", Kind: engine.Kafka, Name: "all"}},
			Parties: map[string]engine.Party{"a": {MaySendTo: pattern.List{"*"}, Terms: engine.DefaultTerms(), Overrides: overrides}},
		}
	}
	accounts := func(n *enginetest.Node) map[string]bool {
		all := map[string]bool{}
		err := n.Journal.View(func(r *journal.Reader) error {
			for _, account := range store.Read(r).PairAccounts() {
				all[account] = true
			}
			return nil
		})
		if err != nil || len(all) != recipients {
			t.Errorf("there are %d accounts: %v", len(all), err)
		}
		return all
	}
	run(t, config(), func(t *testing.T, n *node) {
		var request link.Request
		for i := range recipients {
			name := strconv.Itoa(i)
			request.Messages = append(request.Messages, submission(name, func(s *link.Submission) { s.To = name }))
		}
		_, err := n.Accept(t.Context(), request)
		n.check(err)
		earlier := accounts(n.Node)
		n.check(n.restartWith(config(engine.Override{To: "*", Terms: engine.DefaultTerms(), OwnQuota: true})))
		synctest.Wait()
		for account := range accounts(n.Node) {
			if earlier[account] {
				t.Fatalf("account %q has not moved", account)
			}
		}
	})
}
