package relay_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

// expectArrival has a party send a message, which must reach the shop within two seconds.
func (s *shop) expectArrival(t *testing.T, p lab.Party, id, payload string) {
	t.Helper()
	p.Send("shop", id, payload)
	time.Sleep(2 * time.Second)
	if _, ok := s.arrived.Load(id); !ok {
		t.Errorf("%s did not arrive within two seconds", id)
	}
}

// sendToEach posts one message to each of so many recipients.
func sendToEach(p lab.Party, recipients int) {
	for first := 0; first < recipients; first += 1000 {
		var batch strings.Builder
		for i := first; i < min(first+1000, recipients); i++ {
			fmt.Fprintf(&batch, `{"to":"shop%d","id":"bad%[1]d","body_base64":""}`+"\n", i)
		}
		p.Call(http.MethodPost, "/v1/batch", batch.String(), "Content-Type", "application/x-ndjson")
	}
}

func TestSenderWithManyRecipientsOnASharedWebhookDelaysNoOther(t *testing.T) {
	testkit.Bulky(t)
	for name, c := range map[string]struct {
		fail       http.HandlerFunc
		recipients int
	}{
		"40 that hang":       {hanging, 40},
		"500 that get 404":   {answering(http.StatusNotFound), 500},
		"500 that get 503":   {answering(http.StatusServiceUnavailable), 500},
		"5,000 that get 404": {answering(http.StatusNotFound), 5000},
		"5,000 that hang":    {hanging, 5000},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				receiver := serveShop(l, c.fail)
				hub := l.Start("hub", partiesOf("a", "b")+sharedWebhook)
				sendToEach(hub.As("a"), c.recipients)
				for i := range 7 {
					time.Sleep(5 * time.Second)
					receiver.expectArrival(t, hub.As("b"), fmt.Sprint("good", i), "")
				}
			})
		})
	}
}

func TestSendersLargeCallsLeaveALinksMemoryForAnother(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		receiver := serveShop(l, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			hanging(w, r)
		})
		hub := l.Start("hub", partiesOf("a", "b")+`routes: [{to: shop, webhook: {url: "http://shop", proxy: none, concurrency: 64}}]`)
		for i := range 50 {
			hub.As("a").Send("shop", fmt.Sprint("bad", i), strings.Repeat("x", 1<<20), "Relay-Group", fmt.Sprint(i))
		}
		time.Sleep(time.Second)
		receiver.expectArrival(t, hub.As("b"), "good", strings.Repeat("x", 1<<20))
	})
}

func TestSendersManyFailingMessagesHideNoOthersInTheSummary(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "b", "slow", "other"))
		for batch := range 5 {
			sendMany(hub.As("a"), "slow", fmt.Sprint(batch, "-"), 1000, nil)
			hub.As("slow").Pull(0)
		}
		hub.As("b").Send("other", "stuck", "")
		hub.As("other").Pull(0)
		time.Sleep(5 * time.Minute)
		s := summaryOf(hub)
		for _, m := range s.MostTried {
			if m.ID == "stuck" {
				return
			}
		}
		t.Errorf("the summary is %+v", s)
	})
}

func TestGroupsOfASenderWithMoreRecipientsThanFlowsKeepTheirOrder(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const recipients, rounds = 2500, 3
		var mu sync.Mutex
		arrived, total := map[string]string{}, 0
		l.Serve("shop", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			round, _ := io.ReadAll(r.Body)
			time.Sleep(100 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			arrived[r.Header.Get("Relay-To")] += string(round)
			total++
		}))
		hub := l.Start("hub", partiesOf("a")+sharedWebhook)
		for round := range rounds {
			for first := 0; first < recipients; first += 500 {
				var batch strings.Builder
				for i := first; i < first+500; i++ {
					fmt.Fprintf(&batch, `{"to":"shop%d","group":"g","body_base64":%q}`+"\n", i, base64.StdEncoding.EncodeToString(fmt.Append(nil, round)))
				}
				hub.As("a").Call(http.MethodPost, "/v1/batch", batch.String(), "Content-Type", "application/x-ndjson")
			}
			time.Sleep(7 * time.Second)
		}
		l.Await("all calls", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return total >= recipients*rounds
		})
		for to, got := range arrived {
			if got != "012" {
				t.Errorf("%s got %s", to, got)
			}
		}
	})
}

func TestReplyWithCostlyFiltersIsHandedOverAndCopiedOnce(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Serve("shop", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "reply") }))
		hub := l.Start("hub", partiesOf("a")+sharedWebhook)
		const subscriptions = 10
		costly := fmt.Sprintf("%s.all(x, %[1]s.all(y, x == y))", "["+strings.Repeat("1,", 49)+"1]")
		for i := range subscriptions {
			hub.As("a").Call(http.MethodPut, fmt.Sprint("/v1/subscriptions/s", i), `{"recipient":"a","consumer":{"mailbox":"a"},"filter":"`+costly+`"}`)
		}
		reply := hub.As("a").Call(http.MethodPost, "/v1/to/shop", "", "Relay-Wait", "reply")
		if copies := hub.As("a").Collect(0); string(reply) != "reply" || len(copies) != subscriptions {
			t.Errorf("the caller got %q, and its mailbox %d messages", reply, len(copies))
		}
	})
}
