package engine_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// write changes the journal behind the engine's back, to reach a state that would take too long to earn.
func (n *node) write(change func(store.Tx)) {
	n.t.Helper()
	n.check(n.Journal.Update(n.t.Context(), func(tx *journal.Tx) error {
		change(store.Write(tx))
		return nil
	}))
}

func (n *node) actions(paging engine.Paging) (lines []string) {
	n.t.Helper()
	page, err := n.Actions(paging)
	n.check(err)
	for _, action := range page.Items {
		lines = append(lines, strconv.FormatUint(action.Number, 10)+" "+action.Action)
	}
	return lines
}

func TestPartyCannotPushOperatorsActionsOutOfTheLog(t *testing.T) {
	run(t, routed(engine.Mailbox, func(c *engine.Config) { c.Defaults.SkipGaps = true }), func(t *testing.T, n *node) {
		n.write(func(tx store.Tx) {
			for range 100_000 {
				tx.LogAction(&store.Action{Action: "discard"})
			}
		})
		asked := named("s")
		asked.ByParty = true
		_, _, err := n.Subscribe(t.Context(), asked, into("audit"))
		n.check(err)
		n.check(n.Log(t.Context(), "admin", "backup", engine.Action{}))
		_, err = n.PauseSubscription(t.Context(), asked, true)
		n.check(err)
		n.send("g/2", numbered(2))
		time.Sleep(10*time.Minute + time.Second)

		n.want(n.actions(engine.Paging{After: "4"}), "3 discard", "2 discard")
		n.want(n.actions(engine.Paging{Limit: 5}), "100004 skip", "100003 pause", "100002 backup", "100001 subscribe", "100000 discard")
		n.want(n.actions(engine.Paging{After: "100003", Limit: 2}), "100002 backup", "100001 subscribe")
	})
}

func TestPartyCannotPushAnotherPartysActionsOutOfTheLog(t *testing.T) {
	parties := func(c *engine.Config) {
		c.Parties = map[string]engine.Party{}
		for _, name := range []string{"a", "b"} {
			c.Parties[name] = engine.Party{Terms: engine.DefaultTerms(), Subscriptions: engine.SubscriberTerms{Max: 1}}
		}
	}
	run(t, routed(engine.Mailbox, parties), func(t *testing.T, n *node) {
		subscribe := func(party string) {
			d := into(party)
			d.Recipient = party
			_, _, err := n.Subscribe(t.Context(), engine.SubscriptionChange{SubscriptionRef: engine.SubscriptionRef{Party: party, Name: "s"}, ByParty: true}, d)
			n.check(err)
		}
		subscribe("a")
		subscribe("b")
		n.write(func(tx store.Tx) {
			for range 10_001 {
				tx.LogAction(&store.Action{Action: "pause", Owner: "b"})
			}
		})
		n.want(n.actions(engine.Paging{After: "5"}), "4 pause", "1 subscribe")
	})
}
