//go:build real

package e2e

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/chain"
	"github.com/relay/relay/internal/testkit/faulty"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

func TestThreeHopsDeliverOnceAndInOrderThroughKillsAndABadNetwork(t *testing.T) {
	t.Parallel()
	kafkatest.NeedJava(t)
	testkit.Need(t, "nginx", "nginx-light")
	c, err := chain.Launch(t.Context(), t.TempDir(), 1, kafkatest.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Close()
		if t.Failed() {
			t.Log(c.Logs())
		}
	})
	if t.Run("many messages", func(t *testing.T) { chainRun{newRun(t), c}.manyMessages() }) {
		t.Run("a large payload", func(t *testing.T) { chainRun{newRun(t), c}.largePayload() })
	}
}

type chainRun struct {
	*run
	*chain.Chain
}

func (r chainRun) manyMessages() {
	const clients, readers = 50, 2
	r.mistreat(10)
	mailbox := partner.Mailbox{Client: r.ERP, Name: "erp", Max: pullSize(), Lease: 2 * time.Second}
	for range readers {
		r.background(func() error { return mailbox.Read(r.ctx, r.history) })
	}
	send := func(span workload.Span) (wait func()) {
		return r.background(func() error { return r.plan.Send(r.ctx, r.history, span, clients, r.Acme.To("erp")) })
	}

	faults := []func(){r.loseKafkaAnswers, r.loseKafkaAnswers}
	for _, node := range r.Nodes() {
		kill := func() { r.kill(node) }
		faults = append(faults, kill, kill)
	}
	rand.New(rand.NewPCG(1, 0)).Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	perRound := (messages - groups) / len(faults)
	for round, fault := range faults {
		// The chain keeps up with its senders, so half a round is dammed at the edge. The other half
		// sets out as the first of it arrives, and the fault strikes then, when every hop is at work.
		span := workload.Span{From: round * perRound, To: (round + 1) * perRound}
		r.awaitReceived(span.From)
		r.Outer.HoldAfter(0)
		send(workload.Span{From: span.From, To: span.Middle()})()
		r.Outer.Mend()
		r.awaitReceived(span.From + 1)
		wait := send(workload.Span{From: span.Middle(), To: span.To})
		r.must(testkit.Await(r.ctx, func() bool { return r.acknowledged() > span.Middle() }))
		if acknowledged, received := r.history.Progress(); acknowledged <= received {
			r.t.Errorf("fault %d meets no backlog", round)
		}
		fault()
		wait()
	}

	// Whatever the last fault made a node repeat would come ahead of these, one for each group.
	send(workload.Span{From: messages - groups, To: messages})()
	for number := messages - groups; number < messages; number++ {
		r.must(r.Acme.AwaitDelivered(r.ctx, r.plan.Message(number).ID))
	}
	r.awaitReceived(messages)
	r.judge(messages)

	if delivered, err := r.Acme.Count(r.ctx, "delivered"); err != nil || delivered != messages {
		r.t.Errorf("the first hop lists %d messages as delivered (%v)", delivered, err)
	}
	for number := 0; number < messages && !r.t.Failed(); number += 97 {
		r.checkTrail(r.plan.Message(number).ID)
	}
	r.checkNetwork()
}

func (r chainRun) largePayload() {
	size := largePayloadSize
	r.mistreat(5)
	large := workload.Message{ID: "large", Group: "scans", Payload: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(large.Payload)
	series := []workload.Message{{ID: "before", Group: large.Group}, large, {ID: "after", Group: large.Group}}

	// Each hop is held up after a third of its bytes for the death of its sender, and after
	// two thirds for that of its receiver. The payload passes Kafka's line twice.
	hops := []struct {
		*faulty.Line
		bytes            int64
		sender, receiver chain.Node
	}{
		{r.Outer.Line, size, r.Edge, r.Hub},
		{r.KafkaLines[0], 2 * size, r.Hub, r.Inside},
		{r.Inner.Line, size, r.Inside, r.Plant},
	}
	for _, hop := range hops {
		hop.HoldAfter(hop.bytes / 3)
	}
	r.Acme.HTTP.Timeout, r.ERP.HTTP.Timeout = patience, patience
	for _, m := range series {
		r.history.Sent(m)
		r.must(r.Acme.To("archive")(r.ctx, m))
		r.history.Acknowledged(m.ID)
	}
	for _, hop := range hops {
		r.must(testkit.Await(r.ctx, hop.Held))
		r.kill(hop.sender)
		hop.HoldAfter(hop.bytes / 3)
		r.must(testkit.Await(r.ctx, hop.Held))
		r.kill(hop.receiver)
		hop.Mend()
	}

	mailbox := partner.Mailbox{Client: r.ERP, Name: "archive", Max: len(series), Lease: patience}
	r.background(func() error { return mailbox.Read(r.ctx, r.history) })
	for _, m := range series {
		r.must(r.Acme.AwaitDelivered(r.ctx, m.ID))
		r.checkTrail(m.ID)
	}
	r.awaitReceived(len(series))
	r.judge(len(series))
	r.checkNetwork()
}

func (r chainRun) mistreat(oneIn int) {
	r.Outer.Mistreat(oneIn)
	r.Inner.Mistreat(oneIn)
}

func (r chainRun) kill(node chain.Node) {
	r.t.Helper()
	acknowledged, received := r.history.Progress()
	r.must(node.Crash(r.ctx))
	r.t.Logf("killed %s with %d acknowledged and %d received", node.Name, acknowledged, received)
}

// loseKafkaAnswers breaks the connections to the broker, once it has acted on a request and its answer is lost.
func (r chainRun) loseKafkaAnswers() {
	r.t.Helper()
	line := r.KafkaLines[0]
	line.Deafen()
	r.must(testkit.Await(r.ctx, func() bool { return line.Swallowed() > 0 }))
	r.t.Logf("lost Kafka's answers, and cut %d connections", line.Cut())
	line.Mend()
}

// checkTrail wants the first hop to show that each node stored the message in turn, and that the last delivered it.
func (r chainRun) checkTrail(id string) {
	r.t.Helper()
	status, err := r.Acme.Status(r.ctx, id)
	r.must(err)
	var got, want []string
	for _, step := range status.Trail {
		// Killing the last node can lose a pull's answer, and so let a lease run out.
		lostLease := step.Node == r.Plant.Name && (step.Event == "retrying" || step.Event == "parked")
		if step.Event != "forwarded" && !lostLease && !step.At.IsZero() {
			got = append(got, step.Node+" "+step.Event)
		}
	}
	for _, node := range r.Nodes() {
		want = append(want, node.Name+" stored")
	}
	if want = append(want, r.Plant.Name+" delivered"); !slices.Equal(got, want) {
		r.t.Errorf("the trail of %s is %+v, want %q", id, status.Trail, want)
	}
}

// checkNetwork wants every fault to have struck both HTTP hops, and no request to have been too large for nginx.
func (r chainRun) checkNetwork() {
	r.t.Helper()
	for name, hop := range map[string]chain.HTTPHop{"outer": r.Outer, "inner": r.Inner} {
		struck := hop.Struck()
		answers, err := hop.Nginx.Answers()
		r.must(err)
		r.t.Logf("%s hop: %v; nginx has answered %v", name, struck, answers)
		for _, fault := range faulty.Faults {
			if struck[fault] == 0 {
				r.t.Errorf("%s hop: no %s", name, fault)
			}
		}
		if answers[http.StatusOK] == 0 || answers[http.StatusRequestEntityTooLarge] > 0 {
			r.t.Errorf("%s hop: nginx passed nothing, or refused a request for its size", name)
		}
	}
}
