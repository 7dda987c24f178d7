package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

// sharedWebhook leads to "b" by a link that outlasts its parties. Only "b" may read the mailbox "side".
func sharedWebhook(generation int) engine.Config {
	return routed(engine.Webhook, func(c *engine.Config) {
		c.Routes[0].To = "b*"
		c.Parties = map[string]engine.Party{
			"a":     {MaySendTo: pattern.List{"b"}, Terms: c.Defaults},
			"b":     {MaySendTo: pattern.List{"a"}, MayRead: pattern.List{"side"}, Terms: c.Defaults, Generation: generation},
			"audit": {Terms: c.Defaults},
		}
		b := c.Parties["b"]
		b.Subscriptions.Max = 1
		c.Parties["b"] = b
		c.Peers = map[string]engine.Peer{"p": {MaySendAs: pattern.List{"far"}, MaySendTo: pattern.List{"b"}}}
	})
}

func (n *node) subscribeAs(party, name string, d engine.Definition) {
	n.t.Helper()
	change := named(name)
	change.Party = party
	_, _, err := n.Subscribe(n.t.Context(), change, d)
	n.check(err)
}

func (n *node) passNameOn(config engine.Config) {
	n.t.Helper()
	time.Sleep(time.Second)
	n.check(n.restartWith(config))
	time.Sleep(time.Second)
}

func TestLaterPartyGetsNoCopyOfWhatWasMeantForTheEarlierOne(t *testing.T) {
	run(t, sharedWebhook(0), func(t *testing.T, n *node) {
		asking := func(s *link.Submission) { s.From, s.To = "b", "a" }
		answering := func(id string) func(*link.Submission) { return func(s *link.Submission) { s.InReplyTo = id } }
		n.send("old-ask", asking)
		n.send("g/waited", numbered(2))
		written := time.Now()
		n.passNameOn(sharedWebhook(1))
		n.subscribeAs("b", "own", into("b"))
		n.subscribeAs(engine.Operator, "side", into("side"))
		n.subscribeAs(engine.Operator, "audit", into("audit"))

		n.send("g/first", numbered(1))
		n.send("old-answer", answering("old-ask"))
		held := submission("held", func(s *link.Submission) { s.From, s.Stamp = "far", uint64(store.At(written)) })
		_, err := n.Accept(t.Context(), link.Request{Way: link.FromPeer, Name: "p", Messages: []link.Submission{held}})
		n.check(err)
		n.send("new-ask", asking)
		n.send("new-answer", answering("new-ask"))
		n.powerCut()

		n.wantCopies("b", "first@1", "new-answer@1")
		side, err := n.Pull(t.Context(), "b", "side", engine.Pull{Max: 10})
		n.check(err)
		n.want(versions(side.Messages), "first@1", "new-answer@1")
		n.wantCopies("audit", "first@1", "waited@1", "old-answer@1", "held@1", "new-answer@1")
		n.wantTrail("old-answer", hop.Stored, "stored", "not-copied:UnknownRecipient")
		trial, err := n.DryRun(t.Context(), "b", "b", "", engine.Paging{})
		if err != nil || trial.Examined != 2 {
			t.Errorf("the dry run shows %+v, %v", trial.Items, err)
		}
		r := &receiver{}
		n.deliverTo(r, time.Second)
		if got := r.got(""); len(got) != 5 {
			t.Errorf("the shared link delivered only %v", got)
		}
		n.verify()
	})
}

func TestTopicsMessageForAnEarlierPartyFailsAndIsCopiedOnlyByARetry(t *testing.T) {
	run(t, sharedWebhook(0), func(t *testing.T, n *node) {
		n.send("g/waited", numbered(2))
		later := sharedWebhook(1)
		n.passNameOn(later)
		n.subscribeAs("b", "own", into("b"))
		later.Routes = later.Routes[1:]
		n.check(n.restartWith(later))
		n.send("g/first", numbered(1))
		n.want(n.deadLetters(), "waited")
		n.wantCopies("b", "first@1")
		n.check(n.Retry(t.Context(), "op", ref("waited")))
		n.wantCopies("b", "waited@1")
		n.verify()
	})
}
