package peer_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/testkit/lab"
)

// A caller plays the hub request by request, as another implementation would, without negotiating.
type caller struct {
	t         *testing.T
	transport http.RoundTripper
	edge      *lab.Node
	session   string
	// tip is the last batch that the edge has stored.
	tip channel.Batch
}

var ofHub = channel.Head{Node: "hub", Store: "a store"}

func newCaller(t *testing.T, l *lab.Lab) *caller {
	c := &caller{t: t, transport: l.Transport(), edge: startEdge(l, "", "token: "+linkToken)}
	time.Sleep(time.Second)
	c.open()
	return c
}

// post returns the answer, or else the problem.
func (c *caller) post(op channel.Operation, body []byte) (*channel.Body, *hop.Error) {
	c.t.Helper()
	request, _ := http.NewRequestWithContext(c.t.Context(), http.MethodPost, "http://edge/hop/v1/"+string(op), bytes.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+linkToken)
	request.Header.Set(channel.SessionHeader, c.session)
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	var answer *channel.Body
	var problem *hop.Error
	if response.StatusCode == http.StatusOK {
		answer, err = channel.Decode(response.Body, channel.Limits{})
	} else {
		err = json.NewDecoder(response.Body).Decode(&problem)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return answer, problem
}

func (c *caller) must(op channel.Operation, body []byte) *channel.Body {
	c.t.Helper()
	answer, problem := c.post(op, body)
	if problem != nil {
		c.t.Fatalf("%s: %v", op, problem)
	}
	return answer
}

func (c *caller) report() channel.Mark {
	return *c.must(channel.Report, channel.Encode(ofHub, nil)).Mark
}

func (c *caller) open() {
	id := channel.NewID()
	c.tip = channel.Batch{ID: id, Follows: c.report().Batch, Channel: id}
	c.must(channel.Report, withBatch(c.tip, nil))
}

func after(b channel.Batch) channel.Batch {
	return channel.Batch{ID: channel.NewID(), Follows: b.ID, Channel: b.Channel, Number: b.Number + 1}
}

// push has the edge store messages, and returns the body that carried them.
func (c *caller) push(ids ...string) []byte {
	c.t.Helper()
	c.tip = after(c.tip)
	body := withBatch(c.tip, framesOf(ids...))
	equal(c.t, "mark", c.must(channel.Push, body).Mark.Batch, c.tip.ID)
	return body
}

func withBatch(b channel.Batch, frames channel.Frames) []byte {
	head := ofHub
	head.Batch = &b
	return channel.Encode(head, frames)
}

func envelopeOf(id string) *hop.Envelope {
	return &hop.Envelope{ID: id, From: "erp", To: "acme", Size: int64(len(payloadOf(id))), Digest: sha256.Sum256([]byte(payloadOf(id)))}
}

func framesOf(ids ...string) (frames channel.Frames) {
	for _, id := range ids {
		frames = frames.Message(envelopeOf(id), []byte(payloadOf(id)))
	}
	return frames
}

func TestDefaultsHoldWithoutNegotiation(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := newCaller(t, l)
		c.push(numbers(1, 1000)...)
		expect(t, c.edge.As("acme"), numbers(1, 1000))

		head := ofHub
		head.Terms = &channel.Terms{}
		equal(t, "defaults", c.must(channel.Negotiate, channel.Encode(head, nil)).Terms.Limits, channel.Limits{
			Timeout: 30 * time.Second, Heartbeat: 10 * time.Second, Message: 2 << 30, Request: 1e6, Batch: 1000, InFlight: 1, Window: 7 * 24 * time.Hour, Uploads: 1,
		})
	})
}

func TestBadBatchGetsAClearErrorAndChangesNothing(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := newCaller(t, l)
		older, last := c.push("1"), c.push("2")
		next := after(c.tip)
		good := withBatch(next, framesOf("8", "9"))
		changed := func(at int, to byte) []byte {
			body := bytes.Clone(good)
			body[at] = to
			return body
		}
		batch := func(edit func(*channel.Batch), frames channel.Frames) []byte {
			b := next
			edit(&b)
			return withBatch(b, frames)
		}
		large := framesOf("9").Message(envelopeOf("a"), make([]byte, 600_000)).Message(envelopeOf("b"), make([]byte, 600_000))
		before := c.report()
		for name, bad := range map[string]struct {
			body   []byte
			code   hop.Code
			detail string
		}{
			"empty":                  {nil, hop.InvalidRequest, "cut off"},
			"cut within a message":   {good[:len(good)-9], hop.InvalidRequest, "cut off"},
			"cut after its messages": {good[:len(good)-6], hop.InvalidRequest, "cut off"},
			"damaged":                {changed(len(good)-8, '!'), hop.InvalidRequest, "checksum"},
			"of another protocol":    {[]byte(`{"to":"acme"}`), hop.InvalidRequest, "not of the hop protocol"},
			"of an unknown version":  {changed(4, 2), hop.UnknownVersion, "version 2"},
			"too many bytes":         {withBatch(next, large), hop.TooLarge, "1000000 bytes"},
			"too many messages":      {withBatch(next, framesOf(numbers(3, 1003)...)), hop.TooLarge, "1000 messages"},
			"the last one again":     {last, hop.OutOfOrder, "replay"},
			"an older one again":     {older, hop.OutOfOrder, "replay"},
			"after a missing one":    {withBatch(after(next), framesOf("9")), hop.OutOfOrder, "follows"},
			"after an unknown one":   {batch(func(b *channel.Batch) { b.Follows = channel.NewID() }, framesOf("9")), hop.OutOfOrder, "follows"},
			"of another channel":     {batch(func(b *channel.Batch) { b.Channel = channel.NewID() }, framesOf("9")), hop.OutOfOrder, "not the open one"},
			"without its fragments":  {withBatch(next, framesOf("8").Assembled(envelopeOf("9"))), hop.OutOfOrder, "before the last fragment"},
			"a fragment out of turn": {batch(func(b *channel.Batch) { b.Fragment = &channel.Fragment{Offset: 5} }, channel.Frames{}.Fragment([]byte("x"))), hop.OutOfOrder, "does not begin"},
			"a fragment too far on":  {batch(func(b *channel.Batch) { b.Fragment = &channel.Fragment{Offset: 2 << 30} }, channel.Frames{}.Fragment([]byte("x"))), hop.TooLarge, "ends beyond"},
			"no batch":               {channel.Encode(ofHub, nil), hop.InvalidRequest, "needs a batch"},
		} {
			if _, problem := c.post(channel.Push, bad.body); problem == nil || problem.Code != bad.code || !strings.Contains(problem.Detail, bad.detail) {
				t.Errorf("%s: got %v, want %s with %q", name, problem, bad.code, bad.detail)
			}
			equal(t, name+": mark", fmt.Sprint(c.report()), fmt.Sprint(before))
		}
		c.push("3")
		expect(t, c.edge.As("acme"), numbers(1, 3))
		equal(t, "dead letters", len(c.edge.DeadLetters()), 0)
	})
}

func TestReportSaysWhatIsHeldAndFencesWhatIsNot(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := newCaller(t, l)
		c.push("1")
		delayed := withBatch(after(c.tip), framesOf("delayed"))
		c.edge.Restart()
		time.Sleep(time.Second)
		equal(t, "mark after a power cut", c.report().Batch, c.tip.ID)
		c.open()
		if _, problem := c.post(channel.Push, delayed); problem == nil || problem.Code != hop.OutOfOrder {
			t.Errorf("the delayed batch got %v", problem)
		}
		c.push("2")
		expect(t, c.edge.As("acme"), numbers(1, 2))
	})
}

func TestBadMessageFailsAloneAndItsBatchIsStored(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := newCaller(t, l)
		unknown, garbled, conflicting := envelopeOf("unknown"), envelopeOf("\xff"), envelopeOf("1")
		unknown.To, conflicting.Group = "nobody", "other"
		frames := framesOf("1").Message(envelopeOf("altered"), []byte("other bytes"))
		for _, e := range []*hop.Envelope{unknown, garbled, conflicting} {
			frames = frames.Message(e, []byte(payloadOf(e.ID)))
		}
		c.must(channel.Push, withBatch(after(c.tip), append(frames, framesOf("1", "2")...)))
		expect(t, c.edge.As("acme"), numbers(1, 2))
		var codes []hop.Code
		for _, dead := range c.edge.DeadLetters() {
			codes = append(codes, dead.Trail[len(dead.Trail)-1].Code)
		}
		slices.Sort(codes)
		equal(t, "dead letters", fmt.Sprint(codes), "[DigestMismatch IDConflict InvalidEnvelope UnknownRecipient]")
	})
}

func TestPullAndExchangeGiveBatchesUntilTheMarkConfirmsThem(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c, head := newCaller(t, l), ofHub
		acme := c.edge.As("acme")
		head.Mark = &channel.Mark{Batch: channel.NewID()}
		ask := func(op channel.Operation, frames channel.Frames) *channel.Body {
			answer := c.must(op, channel.Encode(head, frames))
			head.Turn, head.Batch = answer.Turn, nil
			return answer
		}
		store := func(b *channel.Batch) {
			head.Mark = &channel.Mark{Batch: b.ID, Channel: b.Channel, Number: b.Number, Position: b.Position}
		}
		equal(t, "a first pull lacks the turn", ask(channel.Pull, nil).Again, true)
		store(ask(channel.Pull, nil).Batch)
		equal(t, "with nothing waiting, no batch", ask(channel.Pull, nil).Batch == nil, true)

		acme.Send("erp", "1", "")
		lost := ask(channel.Pull, nil)
		opening := ask(channel.Report, nil).Batch
		equal(t, "the lost batch is fenced", opening.Follows, lost.Batch.Follows)
		equal(t, "state in doubt", acme.Status("1").State, hop.Stored)
		store(opening)

		head.Batch = new(after(c.tip))
		pushed := head.Batch.ID
		again := ask(channel.Exchange, framesOf("1"))
		equal(t, "mark of the pushed batch", again.Mark.Batch, pushed)
		equal(t, "message pulled again", again.Messages[0].ID, "1")
		equal(t, "under a new transaction id", again.Batch.ID != lost.Batch.ID, true)
		store(again.Batch)
		ask(channel.Report, nil)
		equal(t, "state once reported", acme.Status("1").State, hop.Forwarded)
		expect(t, acme, numbers(1, 1))
	})
}

func TestUnknownSessionAndImpossibleTermsAreRefused(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c, head := newCaller(t, l), ofHub
		refused := func(op channel.Operation, body []byte, want hop.Code) {
			t.Helper()
			if _, problem := c.post(op, body); problem == nil || problem.Code != want {
				t.Errorf("%s: got %v, want %s", op, problem, want)
			}
		}
		head.Terms = &channel.Terms{Limits: channel.Limits{Request: 100}}
		refused(channel.Negotiate, channel.Encode(head, nil), hop.InvalidRequest)

		head.Terms = &channel.Terms{Carry: []channel.Operation{channel.Pull}}
		c.session = c.must(channel.Negotiate, channel.Encode(head, nil)).Session
		refused(channel.Push, withBatch(after(c.tip), framesOf("1")), hop.Forbidden)

		c.edge.Wipe()
		time.Sleep(time.Second)
		refused(channel.Report, channel.Encode(ofHub, nil), hop.SessionUnknown)
	})
}
