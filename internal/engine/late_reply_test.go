package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

func TestReplyToAForgottenRequestDoesNotGoToALaterParty(t *testing.T) {
	withGeneration := func(generation int) engine.Config {
		config := routed(engine.Mailbox)
		config.Defaults.Window.Time = 4 * time.Second
		config.Parties = map[string]engine.Party{
			"a": {MaySendTo: pattern.List{"b"}, Terms: config.Defaults, Generation: generation},
			"b": {MaySendTo: pattern.List{"a"}, Terms: config.Defaults},
		}
		return config
	}
	answering := func(id string) func(*link.Submission) {
		return func(s *link.Submission) { s.From, s.To, s.InReplyTo = "b", "a", id }
	}
	run(t, withGeneration(1), func(t *testing.T, n *node) {
		n.send("question")
		n.check(n.restartWith(withGeneration(2)))
		n.want(ids(n.drain("b")), "question")
		time.Sleep(10 * time.Second)
		_, err := n.Status(ref("question"))
		n.refused(err, hop.NotFound)

		_, err = n.try("secret", answering("question"))
		n.refused(err, hop.UnknownRecipient)
		n.send("own")
		n.send("answer", answering("own"))
		n.want(ids(n.drain("a")), "answer")
	})
}
