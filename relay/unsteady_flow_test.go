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

var passingFaults = []int{http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable}

func linkIsDown(hub *lab.Node) bool {
	return strings.Contains(string(hub.As("admin").Call(http.MethodGet, "/v1/admin/links", "")), `"health":"down"`)
}

func TestFlowThatFailsNowAndThenLeavesTheLinkUpForOthers(t *testing.T) {
	for _, status := range passingFaults {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				var calls atomic.Int64
				l.Serve("shop", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.Header.Get("Relay-From") == "b" {
						time.Sleep(100 * time.Millisecond)
					} else if calls.Add(1)%15 > 2 {
						time.Sleep(time.Millisecond)
						w.WriteHeader(status)
					}
				}))
				hub := l.Start("hub", partiesOf("a", "b")+sharedWebhook)
				sendMany(hub.As("b"), "shop", "steady", 40, func(int) string { return "g" })
				hub.As("b").Await("steady0", "delivered")
				sendMany(hub.As("a"), "shop", "unsteady", 40, nil)
				down := 0
				for range 100 {
					time.Sleep(41 * time.Millisecond)
					if linkIsDown(hub) {
						down++
					}
				}
				if state := hub.As("b").Status("steady39").State; down > 0 || state != "delivered" {
					t.Errorf("the link was down at %d of 100 looks, and the steady sender's last message is %s", down, state)
				}
			})
		})
	}
}

func TestReceiverThatBeginsToFailEverythingIsNotHammered(t *testing.T) {
	for _, status := range passingFaults {
		for _, senders := range []int{1, 20} {
			t.Run(fmt.Sprint(status, " to ", senders), func(t *testing.T) {
				lab.Run(t, func(t *testing.T, l *lab.Lab) {
					var mended atomic.Bool
					receiver := serveShop(l, func(w http.ResponseWriter, _ *http.Request) {
						if !mended.Load() {
							time.Sleep(10 * time.Millisecond)
							w.WriteHeader(status)
						}
					})
					names := strings.Split("abcdefghijklmnopqrstu", "")
					hub := l.Start("hub", partiesOf(names...)+sharedWebhook)
					// This sender makes no further call, so nothing shows that it would fail too.
					hub.As("u").Send("shop", "good", "", "Relay-Wait", "delivered")
					for _, name := range names[:senders] {
						sendMany(hub.As(name), "shop", "bad", 200/senders, nil)
					}
					time.Sleep(75 * time.Second)
					if calls := receiver.calls.Load(); calls > int64(70+3*senders) || !linkIsDown(hub) {
						t.Errorf("%d calls, and the link is down: %t", calls, linkIsDown(hub))
					}
					mended.Store(true)
					time.Sleep(time.Minute)
					for _, name := range names[:senders] {
						if state := hub.As(name).Status("bad0").State; state != "delivered" {
							t.Errorf("after the outage, the first message of %s is %s", name, state)
						}
					}
				})
			})
		}
	}
}
