package engine_test

import (
	"errors"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
)

// flap has a link connect, and fail half a minute later, again and again. It ends with the link connected.
func flap(control link.Control, times int, whileConnected func(round int)) {
	for round := range times {
		control.Down(errors.New("it broke"))
		time.Sleep(time.Second)
		control.Up()
		time.Sleep(30 * time.Second)
		whileConnected(round)
	}
}

func TestLinkThatKeepsFailingShowsAsDownUntilItDelivers(t *testing.T) {
	run(t, routed(engine.Kafka), func(t *testing.T, n *node) {
		stream, began := n.resume(engine.Kafka, 0), time.Now()
		n.send("1")
		flap(stream, 4, func(round int) {
			if status := n.link("kafka/b"); round > 0 && (status.Health != engine.Down || !status.Since.Equal(began)) {
				t.Errorf("in round %d the link is %s since %s", round, status.Health, status.Since)
			}
		})
		wantUp := func(int) {
			if health := n.link("kafka/b").Health; health != engine.Up {
				t.Errorf("the link is %s", health)
			}
		}
		n.want(n.flush(stream), "1")
		n.send("2")
		wantUp(0)
		n.flush(stream)
		// With nothing to deliver, being connected is all that it can show.
		flap(stream, 3, wantUp)
	})
}

func TestSourceThatKeepsFailingShowsAsDownUntilItReadsOrStaysUp(t *testing.T) {
	config := routed(engine.Mailbox)
	config.Sources = map[string]pattern.List{"s": {"*"}}
	run(t, config, func(t *testing.T, n *node) {
		want := func(want engine.Health) {
			t.Helper()
			if health := n.link("source/s").Health; health != want {
				t.Errorf("the source is %s, want %s", health, want)
			}
		}
		flap(n.Control(engine.Source, "s"), 2, func(int) {})
		want(engine.Down)
		_, err := n.Accept(t.Context(), link.Request{Way: link.FromSource, Name: "s", Messages: []link.Submission{submission("1")}})
		n.check(err)
		want(engine.Up)
		flap(n.Control(engine.Source, "s"), 2, func(int) {})
		want(engine.Down)
		time.Sleep(2 * time.Minute)
		want(engine.Up)
	})
}
