package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

// partiesOf returns the configuration of parties that may send to anyone.
func partiesOf(names ...string) string {
	var text strings.Builder
	text.WriteString("parties:\n")
	for _, name := range names {
		fmt.Fprintf(&text, "  %s: {token: %s, may_send_to: [\"*\"]}\n", name, lab.Token(name))
	}
	return text.String()
}

const sharedWebhook = `routes: [{to: "shop*", webhook: {url: "http://shop", proxy: none}}]` + "\n"

// A shop is a webhook's receiver. It has fail answer the messages whose id begins with "bad".
type shop struct {
	calls   atomic.Int64
	arrived sync.Map
}

func serveShop(l *lab.Lab, fail http.HandlerFunc) *shop {
	s := &shop{}
	l.Serve("shop", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.calls.Add(1)
		if id := r.Header.Get("Relay-Id"); strings.HasPrefix(id, "bad") {
			fail(w, r)
		} else {
			s.arrived.LoadOrStore(id, time.Now())
		}
	}))
	return s
}

func answering(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func hanging(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// sendMany posts a batch of empty messages. Each has the group that group gives it, unless that is nil.
func sendMany(p lab.Party, to, prefix string, count int, group func(int) string) {
	var batch strings.Builder
	for i := range count {
		fmt.Fprintf(&batch, `{"to":%q,"id":"%s%d","body_base64":""`, to, prefix, i)
		if group != nil {
			fmt.Fprintf(&batch, `,"group":%q`, group(i))
		}
		batch.WriteString("}\n")
	}
	p.Call(http.MethodPost, "/v1/batch", batch.String(), "Content-Type", "application/x-ndjson")
}

func TestOnePartysFailuresOnASharedWebhookDelayNoOther(t *testing.T) {
	testkit.Bulky(t)
	for name, c := range map[string]struct {
		fail            http.HandlerFunc
		goodFrom, badTo string
		backlog         int
	}{
		"400":                     {answering(http.StatusBadRequest), "b", "shop", 0},
		"503":                     {answering(http.StatusServiceUnavailable), "b", "shop", 0},
		"no answer":               {hanging, "b", "shop", 0},
		"behind a long backlog":   {hanging, "b", "shop", 10},
		"another recipient's 404": {answering(http.StatusNotFound), "a", "shop-closed", 0},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				receiver := serveShop(l, c.fail)
				hub := l.Start("hub", partiesOf("a", "b")+sharedWebhook)
				for batch := range c.backlog {
					sendMany(hub.As("a"), c.badTo, fmt.Sprint("bad-", batch, "-"), 1000, nil)
				}
				sent := map[string]time.Time{}
				for tick := 1; tick <= 5*70; tick++ {
					hub.As("a").Send(c.badTo, fmt.Sprint("bad", tick), "", "Relay-Group", fmt.Sprint(tick))
					if tick%25 == 0 {
						id := fmt.Sprint("good", tick)
						sent[id] = time.Now()
						hub.As(c.goodFrom).Send("shop", id, "")
					}
					time.Sleep(200 * time.Millisecond)
				}
				time.Sleep(2 * time.Second)
				for id, at := range sent {
					if arrived, ok := receiver.arrived.Load(id); !ok || arrived.(time.Time).Sub(at) > 2*time.Second {
						t.Errorf("%s was sent at %s, and arrived at %v", id, at.Format(time.TimeOnly), arrived)
					}
				}
			})
		})
	}
}

func TestReceiverThatFailsEverythingIsNotHammeredByManyParties(t *testing.T) {
	for _, status := range []int{http.StatusInternalServerError, http.StatusServiceUnavailable} {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			names := strings.Split("abcdefghij", "")
			receiver := serveShop(l, answering(status))
			hub := l.Start("hub", partiesOf(names...)+sharedWebhook)
			for _, name := range names {
				sendMany(hub.As(name), "shop", "bad", 100, nil)
			}
			time.Sleep(time.Minute)
			before := receiver.calls.Load()
			time.Sleep(5 * time.Minute)
			if after := receiver.calls.Load() - before; before > 150 || after > 45 || len(hub.DeadLetters()) > 0 {
				t.Errorf("%d: %d calls in the first minute, %d in the next five, and %d dead letters", status, before, after, len(hub.DeadLetters()))
			}
		})
	}
}

// A summary is what the admin API says of the messages that are failing.
type summary struct {
	Failing   int
	MostTried []struct {
		From, ID, Error string
		Attempts        int
	} `json:"most_tried"`
}

func summaryOf(n *lab.Node) summary { return lab.Get[summary](n.As("admin"), "/v1/admin/summary") }

func lastReason(p lab.Party, id string) string {
	trail := p.Status(id).Trail
	return trail[len(trail)-1].Reason
}

func TestOnlyMessageThatKeepsFailingShowsItsAttemptsAndItsError(t *testing.T) {
	for cause, fail := range map[string]http.HandlerFunc{"503": answering(http.StatusServiceUnavailable), "no answer": hanging} {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			var mended atomic.Bool
			receiver := serveShop(l, func(w http.ResponseWriter, r *http.Request) {
				if !mended.Load() {
					fail(w, r)
				}
			})
			hub := l.Start("hub", partiesOf("a")+sharedWebhook)
			hub.As("a").Send("shop", "bad", "")
			time.Sleep(3 * time.Minute)
			// The copy comes first, or the node might still write down that its call was cut off with the power.
			hub.RollBack(hub.Copy())
			s := summaryOf(hub)
			if s.Failing != 1 || len(s.MostTried) != 1 {
				t.Fatalf("%s: the summary is %+v, and the trail ends with %q", cause, s, lastReason(hub.As("a"), "bad"))
			}
			m := s.MostTried[0]
			if missed := int(receiver.calls.Load()) - m.Attempts; m.ID != "bad" || missed < 0 || missed > 2 || !strings.Contains(m.Error, cause) {
				t.Errorf("%s: after %d calls the summary names %+v", cause, receiver.calls.Load(), m)
			}
			if reason := lastReason(hub.As("a"), "bad"); !strings.HasPrefix(reason, "attempt ") || !strings.Contains(reason, cause) {
				t.Errorf("%s: the trail ends with %q", cause, reason)
			}
			if metrics := string(hub.As("admin").Call(http.MethodGet, "/metrics", "")); !strings.Contains(metrics, "relay_failing_messages 1") {
				t.Errorf("%s: no metric counts it", cause)
			}
			mended.Store(true)
			hub.As("a").Await("bad", "delivered")
			if s := summaryOf(hub); s.Failing != 0 {
				t.Errorf("%s: after its delivery the summary is %+v", cause, s)
			}
		})
	}
}

func TestSenderBehindAPeerSeesTheFailingAttempts(t *testing.T) {
	lab.Run(t, func(_ *testing.T, l *lab.Lab) {
		serveShop(l, answering(http.StatusServiceUnavailable))
		peer := fmt.Sprintf(`token: %s, may_send_as: [a], may_send_to: ["*"]`, lab.Token("peers"))
		l.Start("hub", sharedWebhook+"peers: {edge: {"+peer+"}}")
		edge := l.Start("edge", partiesOf("a")+"routes: [{to: shop, peer: hub}]\npeers: {hub: {url: \"http://hub\", "+peer+"}}")
		edge.As("a").Send("shop", "bad", "")
		l.Await("the edge to hear of an attempt", func() bool {
			return strings.Contains(lastReason(edge.As("a"), "bad"), "attempt 4: the receiver answered 503")
		})
	})
}
