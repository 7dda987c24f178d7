package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

func TestForbiddenMessagesHoldTheirGroupOnceTheRightIsGranted(t *testing.T) {
	granted := routed(engine.Mailbox, withWaysIn, func(c *engine.Config) {
		c.Peers["stranger"], c.Sources["stranger"] = c.Peers["in"], c.Sources["in"]
	})
	changes := map[string]func(*node, engine.Config) error{"reload": (*node).reloadWith, "start": (*node).restartWith}
	for wayName, way := range unheardWays {
		for name, change := range changes {
			t.Run(wayName+"/"+name, func(t *testing.T) {
				run(t, routed(engine.Mailbox, withWaysIn), func(t *testing.T, n *node) {
					n.arrive(way, "stranger", submission("g/1"), submission("g/2"), submission("g/3"))
					n.check(change(n, routed(engine.Mailbox, withWaysIn)))
					n.send("g/unheld")
					n.want(ids(n.drain("b")), "unheld")

					n.check(change(n, granted))
					n.arrive(way, "stranger", submission("g/4"), submission("h/other"))
					n.want(ids(n.drain("b")), "other")
					n.verify()
					dead, err := n.DeadLetters("", engine.Paging{Limit: 10})
					n.check(err)
					for _, letter := range dead.Items {
						n.check(n.Retry(t.Context(), "op", engine.Ref{From: letter.From, ID: letter.ID}))
					}
					n.want(ids(n.drain("b")), "1", "2", "3", "4")
					n.verify()
				})
			})
		}
	}
}

func TestNoPeerSpeaksAsThisNode(t *testing.T) {
	config := routed(engine.Mailbox, withWaysIn, func(c *engine.Config) {
		c.Peers["in"] = engine.Peer{MaySendAs: pattern.List{"*"}, MaySendTo: pattern.List{"b"}}
	})
	run(t, config, func(t *testing.T, n *node) {
		from := func(name string) func(*link.Submission) { return func(s *link.Submission) { s.From = name } }
		n.arrive(link.FromPeer, "in", submission("forged", from("relay:here")), submission("notice", from("relay:in")))
		n.want(ids(n.drain("b")), "notice")
		n.onlyDeadLetter()
	})
}

func TestPeersMessageWithAnImpossibleExpiryIsADeadLetterAndOthersPass(t *testing.T) {
	run(t, routed(engine.Mailbox, withWaysIn), func(t *testing.T, n *node) {
		impossible := func(s *link.Submission) { s.Expires = time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC) }
		n.arrive(link.FromPeer, "in", submission("bad", impossible), submission("good"))
		n.want(ids(n.drain("b")), "good")
		n.onlyDeadLetter()
	})
}
