package workload_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/relay/relay/internal/testkit/workload"
)

func TestVerdictCatchesEachBreachAndNothingElse(t *testing.T) {
	a1 := workload.Message{ID: "a1", Group: "a", Payload: []byte("one")}
	a2 := workload.Message{ID: "a2", Group: "a", Payload: []byte("two")}
	b1 := workload.Message{ID: "b1", Group: "b", Payload: []byte("three")}
	inDoubt := workload.Message{ID: "b2", Group: "b"}
	free1, free2 := workload.Message{ID: "free1"}, workload.Message{ID: "free2"}
	flipped := workload.Message{ID: "a2", Group: "a", Payload: []byte("twn")}
	regrouped := workload.Message{ID: "a2", Group: "b", Payload: a2.Payload}

	received := func(messages ...workload.Message) func(*workload.History) {
		return func(h *workload.History) {
			for _, m := range messages {
				h.Received(m)
			}
		}
	}
	ids := func(ids ...string) []string { return ids }

	for name, test := range map[string]struct {
		arrive func(*workload.History)
		want   workload.Verdict
	}{
		"in order":                   {arrive: received(a1, a2, b1)},
		"groups overtake each other": {arrive: received(b1, a1, a2)},
		"no group, no order":         {arrive: received(a1, a2, b1, free2, free1)},
		"unacknowledged may arrive":  {arrive: received(a1, a2, b1, inDoubt)},
		"lost":                       {received(a2, b1), workload.Verdict{Lost: ids("a1")}},
		"all lost":                   {received(), workload.Verdict{Lost: ids("a1", "a2", "b1")}},
		"doubled":                    {received(a1, a2, a1, b1), workload.Verdict{Doubled: ids("a1")}},
		"unacknowledged and doubled": {received(a1, a2, b1, inDoubt, inDoubt), workload.Verdict{Doubled: ids("b2")}},
		"reordered":                  {received(a2, b1, a1), workload.Verdict{Reordered: ids("a1")}},
		"one bit flipped":            {received(a1, flipped, b1), workload.Verdict{Altered: ids("a2")}},
		"in another group":           {received(a1, regrouped, b1), workload.Verdict{Altered: ids("a2")}},
		"never sent":                 {received(a1, a2, b1, workload.Message{ID: "x"}), workload.Verdict{NeverSent: ids("x")}},
		"a call is repeated": {arrive: func(h *workload.History) {
			for _, m := range []workload.Message{a1, a1, a2, free1, b1, free2, a2, free1} {
				h.Called(m)
			}
		}},
		"a call is repeated after its group went on": {func(h *workload.History) {
			for _, m := range []workload.Message{a1, a2, a1, b1} {
				h.Called(m)
			}
		}, workload.Verdict{Doubled: ids("a1")}},
		"only a failure that the sender sees is no breach": {func(h *workload.History) {
			h.Refused("a1")
			h.Told("a1", workload.Failed)
			h.Refused("a2")
			h.Told("a2", "forwarded")
			h.Told("b1", workload.Delivered)
		}, workload.Verdict{Failed: 1, Misreported: ids("a2"), Lost: ids("b1")}},
		"received, and shown as something else": {func(h *workload.History) {
			received(a1, a2, b1)(h)
			h.Told("a1", workload.Failed)
			h.Told("a2", "stored")
			h.Told("b1", workload.Delivered)
		}, workload.Verdict{Misreported: ids("a1", "a2")}},
		"a backlog stays": {func(h *workload.History) {
			received(a1, a2, b1)(h)
			h.Backlog(ids("queue"))
		}, workload.Verdict{Stuck: ids("queue")}},
		"within the limits": {func(h *workload.History) {
			received(a2, a2)(h)
			h.Offered(b1)
			h.Told("a2", workload.Failed)
			h.Told("b1", "unknown")
			h.Excuse("a1", workload.MayVanish)
			h.Excuse("a2", workload.MayRepeat|workload.MayStayFailed)
			h.Excuse("b1", workload.Unconfirmed|workload.Untraced)
		}, workload.Verdict{Vanished: 1, Repeated: 1}},
		"a limit excuses nothing else": {func(h *workload.History) {
			received(a2, a2, b1)(h)
			h.Told("b1", "forwarded")
			h.Excuse("a1", workload.MayRepeat|workload.Untraced)
			h.Excuse("a2", workload.MayVanish)
			h.Excuse("b1", workload.MayStayFailed)
		}, workload.Verdict{Lost: ids("a1"), Doubled: ids("a2"), Misreported: ids("b1")}},
		"a lost disk had settled an offer unheard": {func(h *workload.History) {
			h.Offered(a1)
			received(a2, a1, b1)(h)
			h.Excuse("a1", workload.MayRepeat)
		}, workload.Verdict{Repeated: 1}},
		"a lost disk excuses no offer that came too late": {func(h *workload.History) {
			received(a2)(h)
			h.Offered(a1)
			received(a1, b1)(h)
			h.Excuse("a1", workload.MayRepeat)
		}, workload.Verdict{Reordered: ids("a1")}},
		"an unsettled offer keeps no place without a lost disk": {func(h *workload.History) {
			h.Offered(a1)
			received(a2, a1, b1)(h)
		}, workload.Verdict{Reordered: ids("a1")}},
		"a lease runs out": {arrive: func(h *workload.History) {
			h.Offered(a1, a2)
			h.Offered(a1, a2, b1)()
		}},
		"confirmations cross": {arrive: func(h *workload.History) {
			settleFirst := h.Offered(a1)
			h.Offered(a2, b1)()
			settleFirst()
		}},
		"the answer of a lease that ran out is overtaken": {arrive: func(h *workload.History) {
			slow := h.Pulling()
			h.Offered(a1, a2, b1)()
			slow(a1, a2)
		}},
		"overlapping pulls both settle": {func(h *workload.History) {
			slow := h.Pulling()
			h.Offered(a1, a2, b1)()
			slow(b1)()
		}, workload.Verdict{Doubled: ids("b1")}},
		"offered only": {func(h *workload.History) {
			h.Offered(a1, a2)()
			h.Offered(b1)
		}, workload.Verdict{Lost: ids("b1")}},
		"offered after it was settled": {func(h *workload.History) {
			h.Offered(a1, a2, b1)()
			h.Offered(b1)
		}, workload.Verdict{Doubled: ids("b1")}},
	} {
		t.Run(name, func(t *testing.T) {
			var h workload.History
			for _, m := range []workload.Message{a1, a2, b1, inDoubt, free1, free2} {
				h.Sent(m)
			}
			for _, id := range ids("a1", "a2", "b1") {
				h.Acknowledged(id)
			}
			test.arrive(&h)

			got := h.Verdict()
			got.Acknowledged, got.Received = 0, 0
			if !reflect.DeepEqual(got, test.want) {
				t.Errorf("got %#v\nwant %#v", got, test.want)
			}
			test.want.Failed, test.want.Vanished, test.want.Repeated = 0, 0, 0
			if kept := reflect.ValueOf(test.want).IsZero(); kept != (got.Err() == nil) {
				t.Errorf("Err() = %v", got.Err())
			}
		})
	}
}

func TestPlanSendsEachMessageOnceInItsGroupsOrder(t *testing.T) {
	plan := workload.Plan{Seed: 1, Groups: 7, MaxFill: 64}
	var h workload.History
	sent := make(chan workload.Message, 100)
	err := plan.Send(t.Context(), &h, workload.Span{From: 10, To: 110}, 3, func(_ context.Context, m workload.Message) error {
		sent <- m
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	close(sent)
	got, want := map[string][]workload.Message{}, map[string][]workload.Message{}
	for m := range sent {
		got[m.Group] = append(got[m.Group], m)
		h.Received(m)
	}
	for number := 10; number < 110; number++ {
		m := plan.Message(number)
		want[m.Group] = append(want[m.Group], m)
		if id := workload.IDOf(m.Payload); id != m.ID {
			t.Errorf("the payload of %s names %s", m.ID, id)
		}
	}
	if len(got) != plan.Groups || !reflect.DeepEqual(got, want) {
		t.Errorf("sent %v\nwant %v", got, want)
	}
	if v := h.Verdict(); v.Err() != nil || v.Acknowledged != 100 || v.Received != 100 {
		t.Error(v)
	}
}

func TestRefusedMessageIsNotAcknowledged(t *testing.T) {
	plan := workload.Plan{Seed: 1, Groups: 1}
	refused := errors.New("refused")
	var h workload.History
	err := plan.Send(t.Context(), &h, workload.Span{To: 10}, 1, func(_ context.Context, m workload.Message) error {
		if m.ID == plan.Message(1).ID {
			return refused
		}
		return nil
	})
	if lost := h.Verdict().Lost; !errors.Is(err, refused) || !slices.Equal(lost, []string{plan.Message(0).ID}) {
		t.Errorf("got %v, with %q lost", err, lost)
	}
}
