package engine_test

import (
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func TestFlowThatGotThroughDoesNotWaitForTheTrialsOfManyThatFail(t *testing.T) {
	for _, verdict := range []link.Verdict{link.Denied, link.Unanswered, link.Retry} {
		run(t, routed(engine.Webhook), func(t *testing.T, n *node) {
			r := &receiver{answer: func(m *link.Message) link.Result {
				if m.From == "a" {
					return link.Result{Verdict: link.Done}
				}
				return link.Result{Verdict: verdict}
			}}
			n.send("good0")
			time.AfterFunc(time.Second, func() {
				for _, sender := range series("failing%d", 200) {
					n.send("bad", sentBy(sender))
				}
			})
			time.AfterFunc(2*time.Second, func() { n.send("good1") })
			time.AfterFunc(4*time.Second, func() { n.send("good2") })
			n.deliverTo(r, 6*time.Second)
			n.want(r.got("good"), series("good%d", 3)...)
		})
	}
}
