package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/hop/client"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

// A site has a program, which speaks for erp, reach the party acme at a node.
type site struct {
	t       *testing.T
	node    *lab.Node
	gateway *lab.Gateway
	acme    lab.Party
	books   *ledger
	config  client.Config
}

func runSite(t *testing.T, ofPeer string, test func(*testing.T, *site)) {
	t.Helper()
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		s := &site{t: t, gateway: l.Gateway("gateway", "hub"), books: &ledger{}}
		s.node = l.Start("hub", "parties: {acme: {token: "+lab.Token("acme")+", may_send_to: [erp]}}\n"+
			"routes: [{to: erp, peer: program}, {to: acme, mailbox: {}}]\n"+
			"peers: {program: {token: "+token+", may_send_as: [erp], may_send_to: [acme], "+ofPeer+"}}")
		s.acme = s.node.As("acme")
		s.config = client.Config{URL: "http://gateway", Node: "hub", Name: "program", Token: token, Transport: l.Transport(), Store: s.books, Dir: t.TempDir()}
		time.Sleep(time.Second)
		test(t, s)
	})
}

func (s *site) open() *client.Client {
	s.t.Helper()
	c, err := client.Open(s.t.Context(), s.config)
	s.must(err)
	return c
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// within returns a context that ends after some simulated time.
func (s *site) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), d)
	s.t.Cleanup(cancel)
	return ctx
}

func invoices(count int) (texts []string) {
	for i := range count {
		texts = append(texts, fmt.Sprint("invoice ", i+1))
	}
	return texts
}

func idOf(text string) string { return text[:min(len(text), 12)] }

func toAcme(texts ...string) (messages []client.Message) {
	for _, text := range texts {
		messages = append(messages, client.Message{Envelope: hop.Envelope{ID: idOf(text), From: "erp", To: "acme", Group: "g"}, Payload: strings.NewReader(text)})
	}
	return messages
}

func (s *site) sendToProgram(texts ...string) {
	for _, text := range texts {
		s.acme.Send("erp", idOf(text), text)
	}
}

func (s *site) expect(where string, got, want []string) {
	s.t.Helper()
	if !slices.Equal(got, want) {
		s.t.Fatalf("%s has %.12q, want %.12q", where, got, want)
	}
}

func (s *site) expectAtAcme(want []string) {
	s.t.Helper()
	var got []string
	for _, letter := range s.acme.Collect(len(want)) {
		got = append(got, string(letter.Body))
	}
	s.expect("acme", got, want)
}

// pullAll pulls until nothing has come for a minute.
func (s *site) pullAll(c *client.Client) {
	s.t.Helper()
	for start := (time.Time{}); start.IsZero() || time.Since(start) < time.Minute; {
		start = time.Now()
		s.must(c.Pull(s.within(time.Hour), time.Minute))
	}
}

var errCrash = errors.New("the program has crashed")

// A mortal store ends its program's run at one Save, just before or just after that is durable.
type mortal struct {
	*ledger
	savesLeft int
	durable   bool
	die       context.CancelFunc
}

func (m *mortal) Save(ctx context.Context, state []byte, pulled client.Batch) error {
	if m.savesLeft--; m.savesLeft >= 0 {
		return m.ledger.Save(ctx, state, pulled)
	}
	m.die()
	if m.savesLeft == -1 && m.durable {
		return errors.Join(errCrash, m.ledger.Save(ctx, state, pulled))
	}
	return errCrash
}

func TestProgramThatKeepsCrashingPushesAndPullsExactlyOnce(t *testing.T) {
	texts := invoices(40)
	texts[20] = "a large one: " + strings.Repeat("0123456789", 40_000)
	for seed := range testkit.Seeds(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runSite(t, "limits: {batch: 3, request: 128KiB}", func(t *testing.T, s *site) {
				s.sendToProgram(texts...)
				s.gateway.Meddle(lab.Sometimes(seed))
				random, pushed, runs := rand.New(rand.NewPCG(seed, 1)), 0, 0
				for ; pushed < len(texts) || len(s.books.invoices) < len(texts); runs++ {
					if runs == 1000 {
						t.Fatalf("stuck with %d pushed and %d pulled", pushed, len(s.books.invoices))
					}
					// The run also ends at a time, which strikes in the middle of requests.
					ctx, die := context.WithCancel(s.within(time.Duration(1+random.IntN(90)) * time.Second))
					s.config.Store = &mortal{s.books, random.IntN(8), random.IntN(2) == 0, die}
					c, err := client.Open(ctx, s.config)
					for err == nil {
						next := toAcme(texts[pushed:min(pushed+4, len(texts))]...)
						if seed%2 == 0 {
							err = c.Exchange(ctx, next...)
						} else {
							err = c.Push(ctx, next...)
						}
						if err == nil {
							pushed += len(next)
							err = c.Pull(ctx, time.Second)
						}
					}
					if die(); random.IntN(8) == 0 {
						s.node.Restart()
					}
				}
				s.gateway.Meddle((*lab.Call).Forward)
				s.config.Store = s.books
				s.expectAtAcme(texts)
				s.pullAll(s.open())
				s.expect("the program", s.books.invoices, texts)
				for _, text := range texts {
					s.acme.Await(idOf(text), hop.Delivered)
					if !slices.ContainsFunc(s.books.outcomes, func(o hop.Outcome) bool { return o.ID == idOf(text) && o.State == hop.Delivered }) {
						t.Errorf("no outcome came for %q", idOf(text))
					}
				}
				if left, _ := os.ReadDir(s.config.Dir); len(left) > 0 || runs < 3 {
					t.Errorf("after %d runs, these files are left: %v", runs, left)
				}
			})
		})
	}
}

func TestPushAndPullRunAtTheSameTime(t *testing.T) {
	runSite(t, "limits: {batch: 3}", func(t *testing.T, s *site) {
		c, texts := s.open(), invoices(50)
		s.sendToProgram(texts...)
		var pushing sync.WaitGroup
		pushing.Go(func() {
			for part := range slices.Chunk(texts, 5) {
				if err := c.Push(t.Context(), toAcme(part...)...); err != nil {
					t.Error(err)
				}
			}
		})
		s.pullAll(c)
		pushing.Wait()
		s.expect("the program", s.books.invoices, texts)
		s.expectAtAcme(texts)
	})
}

func TestExchangePushesAndPullsInOneRequest(t *testing.T) {
	runSite(t, "", func(t *testing.T, s *site) {
		c := s.open()
		s.must(c.Exchange(t.Context()))
		s.sendToProgram("inward")
		s.must(c.Exchange(t.Context(), toAcme("outward")...))
		if !slices.ContainsFunc(s.gateway.Calls(channel.Exchange), func(c *lab.Call) bool { return len(c.Messages) == 1 && len(c.Answer().Messages) == 1 }) {
			t.Error("no request carried a message each way")
		}
		s.expect("the program", s.books.invoices, []string{"inward"})
		if trail := s.acme.Status("inward").Trail; trail[len(trail)-1].Node != "program" || trail[len(trail)-1].Event != "delivered" {
			t.Errorf("the trail is %v", trail)
		}
		s.expectAtAcme([]string{"outward"})
	})
}

func TestPullWaitsAsLongAsItIsAsked(t *testing.T) {
	runSite(t, "", func(t *testing.T, s *site) {
		c, start := s.open(), time.Now()
		s.must(c.Pull(t.Context(), 25*time.Second))
		if took := time.Since(start); took != 25*time.Second || len(s.books.invoices) > 0 {
			t.Errorf("an empty pull took %v, and gave %v", took, s.books.invoices)
		}
		time.AfterFunc(time.Second, func() { s.sendToProgram("late") })
		s.must(c.Pull(t.Context(), time.Hour))
		if took := time.Since(start); took != 26*time.Second {
			t.Errorf("both pulls took %v", took)
		}
		s.expect("the program", s.books.invoices, []string{"late"})
	})
}

func TestMessageThatTheNodeWillNotDeliverHasAFailedOutcome(t *testing.T) {
	runSite(t, "", func(t *testing.T, s *site) {
		c, messages := s.open(), toAcme("forged", "good")
		messages[0].From = "other"
		s.must(c.Push(t.Context(), messages...))
		s.pullAll(c)
		if got := s.books.outcomes; len(got) != 1 || got[0].ID != "forged" || got[0].State != hop.Failed || got[0].Trail[1].Code != hop.Forbidden {
			t.Errorf("the outcomes are %+v", got)
		}
		s.expectAtAcme([]string{"good"})
	})
}

func TestRefusalsComeAtOnceWithTheirCode(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*client.Config, *client.Message)
		want hop.Code
	}{
		"wrong token": {func(c *client.Config, _ *client.Message) { c.Token = "wrong" }, hop.Unauthenticated},
		"wrong name":  {func(c *client.Config, _ *client.Message) { c.Name = "other" }, hop.Forbidden},
		"wrong node":  {func(c *client.Config, _ *client.Message) { c.Node = "other" }, hop.Forbidden},
		"wrong path":  {func(c *client.Config, _ *client.Message) { c.URL = "http://hub/other" }, hop.NotFound},
		"no id":       {func(_ *client.Config, m *client.Message) { m.ID = "" }, hop.InvalidEnvelope},
		"too large":   {func(_ *client.Config, m *client.Message) { m.Payload = strings.NewReader(strings.Repeat("x", 101)) }, hop.TooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			runSite(t, "limits: {message: 100}", func(t *testing.T, s *site) {
				message, start := toAcme("one")[0], time.Now()
				c.edit(&s.config, &message)
				if err := s.open().Push(s.within(time.Minute), message); hop.CodeOf(err) != c.want || time.Since(start) > 0 {
					t.Errorf("got %v after %v, want %s", err, time.Since(start), c.want)
				}
				s.expectAtAcme(nil)
			})
		})
	}
}

func TestPushThatRunsOutOfTimeSaysWhyAndCanBeRepeated(t *testing.T) {
	runSite(t, "quota: 1KiB, limits: {batch: 1}", func(t *testing.T, s *site) {
		c, texts := s.open(), invoices(30)
		if err := c.Push(s.within(time.Minute), toAcme(texts...)...); !errors.Is(err, context.DeadlineExceeded) || hop.CodeOf(err) != hop.QuotaExceeded {
			t.Errorf("at the quota: %v", err)
		}
		s.node.Stop()
		if err := c.Push(s.within(time.Minute), toAcme(texts...)...); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "after: report: ") {
			t.Errorf("with the node away: %v", err)
		}
		s.node.Start()
		pushed := make(chan error, 1)
		go func() { pushed <- c.Push(t.Context(), toAcme(texts...)...) }()
		s.expectAtAcme(texts)
		s.must(<-pushed)
	})
}

func TestClientWithoutAStoreIsGivenNoMessages(t *testing.T) {
	runSite(t, "", func(t *testing.T, s *site) {
		s.sendToProgram("waits")
		s.config.Store = nil
		for _, text := range invoices(3) {
			s.must(s.open().Exchange(t.Context(), toAcme(text)...))
		}
		if state, link := s.acme.Status("waits").State, s.node.Link("program"); state != hop.Stored || !strings.Contains(link.LastError, "let no messages go") {
			t.Errorf("the message is %s, and the link %+v", state, link)
		}
		s.expectAtAcme(invoices(3))
	})
}

func TestProgramThatLostItsStateGetsWhatHadNoOutcome(t *testing.T) {
	runSite(t, "", func(t *testing.T, s *site) {
		c := s.open()
		s.sendToProgram("settled")
		s.pullAll(c)
		s.sendToProgram("unsettled")
		s.gateway.Meddle(func(call *lab.Call) *lab.Answer {
			if len(call.Outcomes) > 0 {
				return nil
			}
			return call.Forward()
		})
		if err := c.Pull(s.within(time.Minute), time.Second); err == nil {
			t.Error("the pull succeeded without telling the node")
		}
		s.expect("the program", s.books.invoices, []string{"settled", "unsettled"})
		s.gateway.Meddle((*lab.Call).Forward)
		*s.books = ledger{}
		s.pullAll(s.open())
		s.expect("the program", s.books.invoices, []string{"unsettled"})
	})
}

func TestOpenRefusesWhatItCannotUse(t *testing.T) {
	for want, config := range map[string]client.Config{
		"must begin with":  {URL: "hub:8080", Node: "hub", Name: "program"},
		"needs the node's": {URL: "http://hub"},
		"is damaged":       {URL: "http://hub", Node: "hub", Name: "program", Store: &ledger{state: []byte("text")}},
		"has format 2":     {URL: "http://hub", Node: "hub", Name: "program", Store: &ledger{state: []byte{0xa1, 1, 2}}},
	} {
		if _, err := client.Open(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
