package peer_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// startChain has acme at an edge reach erp, by the given link, at a node behind the hub. The hub dials both.
func startChain(l *lab.Lab, link string) flow {
	edge := l.Start("edge", parties+edgeRoutes+"defaults: {notify_failure: true}\npeers: {hub: {"+trusted+"}}")
	inner := strings.Replace(trusted, linkToken, lab.Token("inner"), 1)
	inside := l.Start("inside", parties+"routes: [{to: erp, "+link+"}, {to: acme, peer: hub}]\npeers: {hub: {"+inner+"}}")
	hub := l.Start("hub", "routes: [{to: erp, peer: inside}, {to: acme, peer: edge}]\n"+
		"peers: {edge: {url: 'http://edge', "+trusted+"}, inside: {url: 'http://inside', "+inner+"}}")
	return flow{dmz{edge: edge, hub: hub}, edge, inside, edge.As("acme"), inside.As("erp"), "erp"}
}

const (
	toInside = "edge stored, edge forwarded, hub stored, hub forwarded, inside stored, "
	webhook  = "webhook: {url: 'http://erp/in', proxy: none}"
)

func TestFirstHopShowsEveryHopWithItsTimes(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c, start := startChain(l, "mailbox: {}"), time.Now()
		c.last.Stop()
		c.send(1, 1)
		time.Sleep(time.Minute)
		c.last.Start()
		time.Sleep(time.Minute)
		expect(t, c.recipient, numbers(1, 1))

		status := c.sender.Await("1", hop.Delivered)
		equal(t, "trail", trailOf(status), toInside+"inside delivered")
		var minutes []int
		for _, event := range status.Trail {
			minutes = append(minutes, int(event.At.Sub(start).Minutes()))
		}
		equal(t, "minutes", fmt.Sprint(minutes), "[0 0 0 1 1 2]")
	})
}

func TestEnvelopeAndBytesReachTheLastHopUnchanged(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := startChain(l, "mailbox: {}")
		c.sender.Send("erp", "1", "Gr\xfc\xdfe", "Content-Type", "text/plain; charset=iso-8859-1", "Relay-Sequence", "1",
			"Relay-Type", "greeting", "Relay-Conversation", "c", "Relay-Property-Plant", "Köln", "Relay-Expires", "2000-02-01T00:00:00Z")
		got := c.recipient.Collect(1)[0]
		equal(t, "message", fmt.Sprintln(got.From, got.Group, got.Sequence, got.Type, got.Conversation, got.Properties, got.Expires.Unix(), got.Hops, got.ContentType, string(got.Body)),
			"acme g 1 greeting c map[plant:Köln] 949363200 2 text/plain; charset=iso-8859-1 Gr\xfc\xdfe\n")
	})
}

func TestOnlyTheLastHopConverts(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := startChain(l, "mailbox: {}, convert: {utf8: true}")
		c.sender.Send("erp", "1", "Gr\xfc\xdfe", "Content-Type", "text/plain; charset=iso-8859-1")
		equal(t, "delivered", string(c.recipient.Collect(1)[0].Body), "Grüße")
		equal(t, "kept at the hub", string(c.hub.As("admin").Call(http.MethodGet, "/v1/admin/messages/acme/1/payload", "")), "Gr\xfc\xdfe")
	})
}

func TestFailureFarAwayComesBackWithItsReasonAndANotice(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := startChain(l, "mailbox: {}")
		c.send(1, 1)
		c.recipient.Call(http.MethodPost, "/v1/mailboxes/erp/ack",
			`{"lease":"`+c.recipient.Pull(time.Minute).Lease+`","refuse":[{"from":"acme","id":"1","reason":"no such order"}]}`)
		status := c.sender.Await("1", hop.Failed)
		equal(t, "trail", trailOf(status), toInside+"inside failed Refused")
		equal(t, "reason", status.Trail[len(status.Trail)-1].Reason, "no such order")
		notices := c.sender.Collect(1)
		if len(notices) != 1 || notices[0].Type != "relay.failed" || !strings.Contains(string(notices[0].Body), "no such order") {
			t.Errorf("notices: %+v", notices)
		}
		equal(t, "dead letters on the way", len(c.edge.DeadLetters())+len(c.hub.DeadLetters()), 0)

		c.last.As("admin").Call(http.MethodPost, "/v1/admin/messages/acme/1/retry", "")
		expect(t, c.recipient, numbers(1, 1))
		c.sender.Await("1", hop.Delivered)
	})
}

func TestDeliveryFarAwayBringsANotice(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := startChain(l, "mailbox: {}")
		c.edge.Config.Defaults.NotifyDelivery = new(true)
		c.edge.Restart()
		c.send(1, 1)
		equal(t, "notices before delivery", len(c.sender.Collect(0)), 0)
		expect(t, c.recipient, numbers(1, 1))
		if notices := c.sender.Collect(1); len(notices) != 1 || notices[0].Type != "relay.delivered" || notices[0].Original != "1" {
			t.Errorf("notices: %+v", notices)
		}
	})
}

func TestSenderWaitsForDeliveryOrAReplyAcrossHops(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Serve("erp", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			question, _ := io.ReadAll(r.Body)
			time.Sleep(3 * time.Second)
			_, _ = io.WriteString(w, "answer to "+string(question))
		}))
		c := startChain(l, webhook)
		equal(t, "forwarded", c.sender.Send("erp", "1", "one", "Relay-Wait", "forwarded").State, hop.Forwarded)
		equal(t, "delivered", c.sender.Send("erp", "2", "two", "Relay-Wait", "delivered").State, hop.Delivered)
		equal(t, "reply", string(c.sender.Call(http.MethodPost, "/v1/to/erp", "three", "Relay-Wait", "reply")), "answer to three")
		equal(t, "messages left for the sender", len(c.sender.Collect(0)), 0)
	})
}

// startRing has each node route to the next, and the last to the first.
func startRing(l *lab.Lab, size int) (nodes []*lab.Node) {
	for i := range size {
		next, previous := fmt.Sprint("n", (i+1)%size), fmt.Sprint("n", (i+size-1)%size)
		entry := func(name string, link int) string {
			return fmt.Sprintf("%s: {url: 'http://%[1]s', token: %s%d, %s}", name, linkToken, link, anyone)
		}
		peers := entry(next, 0)
		if size > 2 {
			peers = entry(next, i) + ", " + entry(previous, (i+size-1)%size)
		}
		nodes = append(nodes, l.Start(fmt.Sprint("n", i), parties+"routes: [{to: erp, peer: "+next+"}]\npeers: {"+peers+"}"))
	}
	return nodes
}

func TestRoutingLoopEndsInOneDeadLetter(t *testing.T) {
	for size, keeper := range map[int]int{2: 0, 3: 0, 18: 17} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				nodes := startRing(l, size)
				nodes[0].As("acme").Send("erp", "1", "")
				trail := nodes[0].As("acme").Await("1", hop.Failed).Trail
				equal(t, "code", trail[len(trail)-1].Code, hop.RoutingLoop)
				for i, n := range nodes {
					if got := len(n.DeadLetters()); (got == 1) != (i == keeper) || got > 1 {
						t.Errorf("node %d has %d dead letters", i, got)
					}
				}
			})
		})
	}
}

func TestMessageThatCameRoundALoopHoldsItsGroupUntilItIsDiscarded(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		nodes := startRing(l, 2)
		acme, admin := nodes[0].As("acme"), nodes[0].As("admin")
		acme.Send("erp", "1", payloadOf("1"))
		acme.Await("1", hop.Failed)
		nodes[1].Config.Routes[0] = relay.Route{To: "erp", Mailbox: &relay.MailboxLink{}}
		nodes[1].Restart()
		acme.Send("erp", "2", payloadOf("2"))
		expect(t, nodes[1].As("erp"), nil)

		dead := nodes[0].DeadLetters()[0]
		path := "/v1/admin/messages/" + dead.From + "/" + dead.ID
		equal(t, "answer to a retry", admin.Try(http.MethodPost, path+"/retry", "").Code, http.StatusConflict)
		admin.Call(http.MethodPost, path+"/discard", "")
		expect(t, nodes[1].As("erp"), numbers(2, 2))
	})
}

func TestMessageWhoseIDIsTakenFurtherOnHoldsItsGroup(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startDMZ(l, "", "").pulled()
		f.send(1, 1)
		expect(t, f.recipient, numbers(1, 1))
		f.first.Wipe()
		f.sender.Send(f.to, "1", "another invoice")
		f.send(2, 2)
		f.sender.Await("1", hop.Failed)
		expect(t, f.recipient, nil)

		dead := f.last.DeadLetters()[0]
		f.last.As("admin").Call(http.MethodPost, "/v1/admin/messages/"+dead.From+"/"+dead.ID+"/discard", "")
		expect(t, f.recipient, numbers(2, 2))
	})
}

func TestWipedMiddleHopLetsTheLastSayWhetherAMessageHasExpired(t *testing.T) {
	for name, arrives := range map[string]bool{"delivered in time": true, "never passed on": false} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				c := startChain(l, "mailbox: {}")
				if !arrives {
					c.last.Stop()
				}
				c.sender.Send("erp", "1", payloadOf("1"), "Relay-Expires", time.Now().Add(30*time.Second).UTC().Format(time.RFC3339))
				c.send(2, 2)
				c.sender.Await("2", hop.Forwarded)
				time.Sleep(5 * time.Second)
				c.hub.Kill()
				if arrives {
					expect(t, c.recipient, numbers(1, 2))
				} else {
					time.Sleep(time.Minute)
					c.last.Start()
				}
				// The last hop's outcomes reach the new store before the messages do, and are passed over.
				c.first.Stop()
				c.hub.Wipe()
				time.Sleep(15 * time.Second)
				c.first.Start()

				l.Await("an outcome", func() bool { return c.sender.Status("1").State.Final() })
				if trail := trailOf(c.sender.Status("1")); !arrives {
					equal(t, "trail", trail, toInside+"inside failed Expired")
					return
				}
				equal(t, "state", c.sender.Status("1").State, hop.Delivered)
				c.sender.Await("2", hop.Delivered)
				c.send(3, 3)
				expect(t, c.recipient, numbers(3, 3))
			})
		})
	}
}
