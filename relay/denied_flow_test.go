package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
)

// denials are the answers that turn the caller away, whatever its message holds.
var denials = map[string]http.HandlerFunc{
	"401": answering(http.StatusUnauthorized),
	"410": answering(http.StatusGone),
	"429": answering(http.StatusTooManyRequests),
	"429 for an hour": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	},
}

func TestReceiverThatTurnsOnePartyAwayStillGetsTheMessagesOfOthers(t *testing.T) {
	for name, deny := range denials {
		for goodFrom, badTo := range map[string]string{"b": "shop", "a": "shop-closed"} {
			t.Run(name+" at "+badTo, func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					var denied atomic.Int64
					var mended atomic.Bool
					receiver := serveShop(l, func(w http.ResponseWriter, r *http.Request) {
						if !mended.Load() {
							denied.Add(1)
							deny(w, r)
						}
					})
					hub := l.Start("hub", partiesOf("a", "b")+strings.Replace(sharedWebhook, "}}]", "}, name: shop, retry: {attempts: 1}}]", 1))
					sendMany(hub.As("a"), badTo, "bad", 50, func(i int) string { return fmt.Sprint(i % 5) })
					for i, seconds := range []int{3, 0, 5, 20, 70} {
						time.Sleep(time.Duration(seconds) * time.Second)
						id := fmt.Sprint("good", i)
						hub.As(goodFrom).Send("shop", id, "")
						time.Sleep(2 * time.Second)
						if _, ok := receiver.arrived.Load(id); !ok {
							t.Errorf("%s has not arrived after 2 s", id)
						}
					}
					most := map[string]int64{"401": 30, "429": 30, "410": 5, "429 for an hour": 5}[name]
					if denied.Load() > most || len(hub.DeadLetters()) > 0 {
						t.Errorf("%d calls were turned away, and there are %d dead letters", denied.Load(), len(hub.DeadLetters()))
					}
					mended.Store(true)
					hub.As("admin").Call(http.MethodPost, "/v1/admin/links/webhook/shop/resume", "")
					time.Sleep(2 * time.Second)
					if state := hub.As("a").Status("bad49").State; state != "delivered" {
						t.Errorf("after the link was resumed, the last message is %s", state)
					}
				})
			})
		}
	}
}

func TestReceiverThatTurnsEveryoneAwayIsNotHammered(t *testing.T) {
	for name, deny := range denials {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				names := strings.Split("abcdefghij", "")
				receiver := serveShop(l, deny)
				hub := l.Start("hub", partiesOf(names...)+sharedWebhook)
				for _, name := range names {
					sendMany(hub.As(name), "shop", "bad", 20, nil)
				}
				time.Sleep(time.Minute)
				before := receiver.calls.Load()
				if name == "410" {
					hub.Restart()
				}
				time.Sleep(2 * time.Minute)
				most := map[string]int64{"401": 16, "429": 16}[name]
				if after := receiver.calls.Load() - before; before > 80 || after > most {
					t.Errorf("%d calls in the first minute, and %d in the next two", before, after)
				}
				want := map[bool]string{false: `"health":"down"`, true: `"health":"stopped"`}[name == "410"]
				if links := string(hub.As("admin").Call(http.MethodGet, "/v1/admin/links", "")); !strings.Contains(links, want) {
					t.Errorf("the links are %s", links)
				}
			})
		})
	}
}

func TestPartyThatIsTurnedAwayAloneSeesWhyAndGoesOnByItself(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		var mended atomic.Bool
		serveShop(l, func(w http.ResponseWriter, _ *http.Request) {
			if !mended.Load() {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
		hub := l.Start("hub", partiesOf("a", "b")+sharedWebhook)
		hub.As("a").Send("shop", "bad", "")
		time.Sleep(time.Second)
		hub.As("b").Send("shop", "good", "")
		time.Sleep(20 * time.Second)
		if reason := lastReason(hub.As("a"), "bad"); !strings.Contains(reason, "401") || summaryOf(hub).Failing != 1 {
			t.Errorf("the trail ends with %q, and the summary is %+v", reason, summaryOf(hub))
		}
		mended.Store(true)
		hub.As("a").Await("bad", "delivered")
	})
}

func TestRetryAfterWithA503KeepsOnlyItsOwnFlowWaiting(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		var putOff, stumbles atomic.Int64
		l.Serve("shop", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Header.Get("Relay-From") == "a":
				putOff.Add(1)
				w.Header().Set("Retry-After", "3600")
				w.WriteHeader(http.StatusServiceUnavailable)
			case stumbles.Add(1) == 1:
				w.WriteHeader(http.StatusBadGateway)
			}
		}))
		hub := l.Start("hub", partiesOf("a", "b")+`routes: [{to: shop, webhook: {url: "http://shop", proxy: none}}]`)
		hub.As("a").Send("shop", "m", "")
		time.Sleep(time.Minute)
		if putOff.Load() != 1 {
			t.Errorf("the flow that was told to wait has had %d calls", putOff.Load())
		}
		if state := hub.As("b").Send("shop", "m", "", "Relay-Wait", "delivered").State; state != "delivered" {
			t.Errorf("after 30 s, another sender's message is %s", state)
		}
	})
}

func TestRetryAfterHoldsWhileOthersGetThrough(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				var calls atomic.Int64
				l.Serve("shop", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.Header.Get("Relay-From") != "a" {
						return
					}
					// The calls that are under way with the first end after it, and must not undo what it was told.
					switch calls.Add(1) {
					case 1:
						time.Sleep(time.Second)
						w.Header().Set("Retry-After", "3600")
						w.WriteHeader(status)
					case 2:
						time.Sleep(2 * time.Second)
						w.WriteHeader(status)
					default:
						time.Sleep(3 * time.Second)
					}
				}))
				hub := l.Start("hub", partiesOf("a", "b")+sharedWebhook)
				sendMany(hub.As("a"), "shop", "early", 3, nil)
				time.Sleep(5 * time.Second)
				hub.As("a").Send("shop", "late", "")
				for i := range 5 {
					if state := hub.As("b").Send("shop", fmt.Sprint(i), "", "Relay-Wait", "delivered").State; state != "delivered" {
						t.Errorf("another sender's message is %s", state)
					}
					time.Sleep(11 * time.Minute)
				}
				if calls.Load() != 3 {
					t.Errorf("the flow that was told to wait has had %d calls, want 3", calls.Load())
				}
				time.Sleep(6 * time.Minute)
				if state := hub.As("a").Status("late").State; state != "delivered" {
					t.Errorf("after the hour, its last message is %s", state)
				}
			})
		})
	}
}

func TestRetryAfterWithAnOrdinaryErrorHoldsAFlowOnlyOnceItKeepsFailing(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		receiver := serveShop(l, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusInternalServerError)
		})
		hub := l.Start("hub", partiesOf("a", "b")+sharedWebhook)
		hub.As("a").Send("shop", "bad", "")
		time.Sleep(time.Second)
		if state := hub.As("a").Send("shop", "good", "", "Relay-Group", "other", "Relay-Wait", "delivered").State; state != "delivered" {
			t.Errorf("the message after a bad one is %s", state)
		}
		sendMany(hub.As("a"), "shop", "bad", 100, nil)
		time.Sleep(time.Second)
		before := receiver.calls.Load()
		hub.As("b").Send("shop", "good", "")
		time.Sleep(time.Minute)
		if calls := receiver.calls.Load() - before; calls != 1 {
			t.Errorf("%d further calls, want only the other sender's", calls)
		}
	})
}
