package relay_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

// call makes a party's request without a connection, and returns the body of the answer, which must be a success.
func (n *rationed) call(party, method, path, body string) string {
	n.t.Helper()
	request, answer := httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+lab.Token(party))
	n.Handler().ServeHTTP(answer, request)
	if answer.Code/100 != 2 {
		n.t.Fatalf("%s %s: %d %s", method, path, answer.Code, answer.Body)
	}
	return answer.Body.String()
}

// subscribeMany gives a party so many subscriptions to its own messages.
func (n *rationed) subscribeMany(party string, count int, consumer string) {
	n.t.Helper()
	for i := range count {
		n.call(party, http.MethodPut, fmt.Sprint("/v1/subscriptions/s", i), fmt.Sprintf(`{"recipient":%q,"consumer":%s}`, party, consumer))
	}
}

func (n *rationed) expectDelivery(party, to string) {
	n.t.Helper()
	n.call(party, http.MethodPost, "/v1/to/"+to+"?id=awaited", "x")
	time.Sleep(2 * time.Second)
	if status := n.call(party, http.MethodGet, "/v1/messages/awaited", ""); !strings.Contains(status, `"state":"delivered"`) {
		n.t.Errorf("after two seconds the status is %s", status)
	}
}

const (
	mayUseHooks = "subscriptions: {webhook_hosts: [10.0.0.1], networks: [10.0.0.0/8]}\n"
	hangingHook = `{"webhook":{"url":"http://10.0.0.1/hang"}}`
)

// serveSubscribers is serveHooks at an address that subscriptions may name.
func serveSubscribers(t *testing.T, l *lab.Lab) (arrived chan struct{}) {
	arrived = make(chan struct{}, 1)
	l.Serve("10.0.0.1", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthy" {
			arrived <- struct{}{}
		} else {
			<-t.Context().Done()
		}
	}))
	return arrived
}

// requestOf begins a party's request. It ends within a header, which takes the rest of the line that ask adds.
func requestOf(party, line string) string {
	return line + " HTTP/1.1\r\nAuthorization: Bearer " + lab.Token(party) + "\r\nX-Rest:"
}

func TestPartysLongPollsLeaveConnectionsForAnother(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startRationed(t, l, 1024, partiesOf("a", "b"))
		for range 300 {
			conn := n.connect(partnerAddress)
			if conn == nil {
				break
			}
			go func() {
				_, _ = fmt.Fprint(conn, requestOf("a", "POST /v1/mailboxes/a/pull?wait=5m"), "\r\nHost: localhost\r\n\r\n")
				_, _ = conn.Read(make([]byte, 4096))
			}()
			synctest.Wait()
		}
		if status := n.ask(partnerAddress, requestOf("b", "POST /v1/to/b"), "x"); status != http.StatusAccepted {
			t.Errorf("the other party got %d", status)
		}
	})
}

func TestPartysKafkaSubscriptionsLeaveConnectionsForARoute(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "audit", "orders"))
		n := startRationed(t, l, 2048, partiesOf("a", "b")+
			"kafka: {brokers: ['127.0.0.1:9092']}\nsubscriptions: {topics: [audit]}\nroutes: [{to: orders, kafka: {topic: orders}}]\n")
		n.subscribeMany("a", 50, `{"kafka":{"topic":"audit"}}`)
		n.call("a", http.MethodPost, "/v1/to/a", "x")
		time.Sleep(5 * time.Second)
		n.expectDelivery("b", "orders")
	})
}

func TestPartysHangingSubscriptionsLeaveConnectionsForARoute(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		serveHooks(t, l)
		serveSubscribers(t, l)
		n := startRationed(t, l, 512, partiesOf("a", "b")+mayUseHooks+healthyRoute)
		n.subscribeMany("a", 100, hangingHook)
		n.call("a", http.MethodPost, "/v1/to/a", "x")
		time.Sleep(time.Second)
		n.expectDelivery("b", "healthy")
	})
}

func TestEndOfAHangingSubscriptionDelaysNoOthersStart(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		arrived := serveSubscribers(t, l)
		hub := l.Start("hub", partiesOf("a", "b")+mayUseHooks)
		hub.As("a").Call(http.MethodPut, "/v1/subscriptions/s", `{"recipient":"a","consumer":`+hangingHook+`}`)
		hub.As("a").Send("a", "1", "")
		time.Sleep(time.Second)
		hub.Config.Subscriptions.Networks = []string{"10.0.0.0/16"}
		if _, err := hub.Reconfigure(t.Context(), hub.Config); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		hub.As("b").Call(http.MethodPut, "/v1/subscriptions/s", `{"recipient":"b","consumer":{"webhook":{"url":"http://10.0.0.1/healthy"}}}`)
		hub.As("b").Send("b", "1", "")
		select {
		case <-arrived:
		case <-time.After(2 * time.Second):
			t.Error("the new subscription's webhook was not called within two seconds")
		}
	})
}

func TestCallsOfHangingSubscriptionsAreBoundedForTheNode(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		serveSubscribers(t, l)
		parties := []string{"a", "b", "c"}
		n := startRationed(t, l, 1024, partiesOf(parties...)+mayUseHooks)
		for _, party := range parties {
			n.subscribeMany(party, 100, hangingHook)
		}
		synctest.Wait()
		before := runtime.NumGoroutine()
		for _, party := range parties {
			for range 28 {
				n.call(party, http.MethodPost, "/v1/to/"+party, "x")
			}
		}
		synctest.Wait()
		// A call has one goroutine, and another while it dials.
		if calls := (runtime.NumGoroutine() - before) / 2; calls > 2500 {
			t.Errorf("about %d calls are under way", calls)
		}
	})
}

func TestFirstCallsOfHangingSubscriptionsAreBoundedAndLeaveRoomForAnotherParty(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		var hanging, answered atomic.Int64
		l.Serve("10.0.0.1", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/healthy" {
				answered.Add(1)
				return
			}
			hanging.Add(1)
			<-t.Context().Done()
		}))
		parties := []string{"a", "b", "c", "d", "e", "f", "g"}
		n := startRationed(t, l, 8192, partiesOf(append(parties, "other")...)+mayUseHooks)
		for _, party := range parties {
			n.subscribeMany(party, 100, `{"webhook":{"url":"http://10.0.0.1"}}`)
			n.call(party, http.MethodPost, "/v1/to/"+party, "x")
		}
		n.subscribeMany("other", 1, `{"webhook":{"url":"http://10.0.0.1/healthy"}}`)
		n.call("other", http.MethodPost, "/v1/to/other", "x")
		time.Sleep(time.Second)
		if hanging.Load() > 600 || answered.Load() != 1 {
			t.Errorf("%d calls hang, and the other party has had %d", hanging.Load(), answered.Load())
		}
	})
}

func TestPartysSubscriptionsTakeTurnsWithinItsShareOfConnections(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		var calls atomic.Int64
		l.Serve("10.0.0.1", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
		n := startRationed(t, l, 512, partiesOf("a")+mayUseHooks)
		const subscriptions, messages = 80, 10
		n.subscribeMany("a", subscriptions, `{"webhook":{"url":"http://10.0.0.1"}}`)
		for range messages {
			n.call("a", http.MethodPost, "/v1/to/a?group=g", "x")
			time.Sleep(time.Second)
		}
		if calls.Load() != subscriptions*messages {
			t.Errorf("%d calls were made", calls.Load())
		}
	})
}

func TestStalledAS4UploadsLeaveConnectionsForOtherParties(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startRationed(t, l, 512, "as4: {id: me}\n"+partiesOf("b")+
			"  a: {token: "+lab.Token("a")+", as4: {id: a, sign: false, encrypt: false}}\n")
		for range 100 {
			conn := n.connect(partnerAddress)
			if conn == nil {
				break
			}
			go func() {
				_, _ = fmt.Fprint(conn, "POST /as4 HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/soap+xml\r\nContent-Length: 1000\r\n\r\n<")
				_, _ = conn.Read(make([]byte, 4096))
			}()
			synctest.Wait()
		}
		if status := n.ask(partnerAddress, requestOf("b", "POST /v1/to/b"), "x"); status != http.StatusAccepted {
			t.Errorf("the other party got %d", status)
		}
	})
}

func TestIdleConnectionsToWebhooksMakeWayForACall(t *testing.T) {
	const webhooks, subscriptions = 90, 70
	t.Run("of other routes", func(t *testing.T) {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			delivered := serveHooks(t, l)
			routes := "routes:\n"
			for i := range webhooks {
				routes += fmt.Sprintf("- {to: r%d, webhook: {url: 'http://hooks/healthy', proxy: none}}\n", i)
			}
			n := startRationed(t, l, 512, partiesOf("a")+routes)
			for i := range webhooks {
				n.call("a", http.MethodPost, fmt.Sprint("/v1/to/r", i), "x")
				synctest.Wait()
			}
			time.Sleep(2 * time.Second)
			if delivered.Load() != webhooks {
				t.Errorf("%d of %d were delivered", delivered.Load(), webhooks)
			}
		})
	})
	t.Run("of the same party", func(t *testing.T) {
		lab.Run(t, func(t *testing.T, l *lab.Lab) {
			var calls atomic.Int64
			l.Serve("10.0.0.1", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
			n := startRationed(t, l, 512, partiesOf("a")+mayUseHooks)
			for i := range subscriptions {
				n.call("a", http.MethodPut, fmt.Sprint("/v1/subscriptions/s", i),
					fmt.Sprintf(`{"recipient":"a","filter":"envelope.group == 'g%d'","consumer":{"webhook":{"url":"http://10.0.0.1"}}}`, i))
				n.call("a", http.MethodPost, fmt.Sprint("/v1/to/a?group=g", i), "x")
				synctest.Wait()
			}
			time.Sleep(2 * time.Second)
			if calls.Load() != subscriptions {
				t.Errorf("%d of %d calls were made", calls.Load(), subscriptions)
			}
		})
	})
}
