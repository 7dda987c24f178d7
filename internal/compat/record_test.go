package compat

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

// A story is what the archive says besides disks and topics.
type story struct {
	Ended time.Time
	// Leases are open, by node.
	Leases map[string]string
	// Answers are the admin API's, by node and path.
	Answers map[string]map[string]json.RawMessage
	// Calls are the first that edge made to hub, whose disk until then is in the folder beforeEdge.
	Calls []call
}

const beforeEdge = "hub-before-edge"

// news is large enough for its copies to share it.
var news = strings.Repeat("news", 64)

type call struct {
	Operation       string
	Request, Answer []byte
}

// leaveUnfinished has nodes store one of everything, and cuts their power.
func leaveUnfinished(t *testing.T) archive {
	a := archive{}
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		w, s := newWorld(t, l, a), &story{Leases: map[string]string{}, Answers: map[string]map[string]json.RawMessage{}}
		l.Kafka(clusterID, withoutTopicIDs(), kfake.SeedTopics(1, "invoices"))
		hub := w.start("hub")
		w.useEveryLink(hub)
		hub.Restart() // so that some of it lies in tables
		w.leaveAtPeers(hub, s)
		w.leaveStuck(hub, s)
		w.leaveMoving(s)
		leaveUnjudged(hub)

		w.ask(s, "hub", "", "/messages", "/dead-letters", "/held-groups", "/gaps", "/subscriptions", "/actions", "/receipts")
		w.ask(s, "a", "", "/messages")
		w.ask(s, "b", "/front", "/messages")
		w.killDuringUpload(hub)
		for name, n := range w.nodes {
			if n.Kill(); name != "far" {
				a.putDisk(t, name, n.Disk, "/data")
			}
		}
		put(t, a, "topics.json", readTopics(t, l))
		s.Ended = time.Now()
		put(t, a, "story.json", s)
	})
	return a
}

// leaveUnjudged leaves a subscription behind. Its filter is costly, and gets no further while the clock stands still.
func leaveUnjudged(hub *lab.Node) {
	list := "[" + strings.Repeat("1,", 49) + "1]"
	filter := "!" + list + ".all(x, " + list + ".all(y, x == y))"
	hub.As("admin").Call(http.MethodPut, "/v1/admin/subscriptions/relay:operator/costly",
		`{"recipient":"tally","filter":"`+filter+`","consumer":{"mailbox":"audit"}}`)
	for i := range 12 {
		hub.As("acme").Send("tally", "tally-"+strconv.Itoa(i), "")
	}
}

// killDuringUpload leaves a file that nothing refers to.
func (w *world) killDuringUpload(n *lab.Node) {
	payload, upload := io.Pipe()
	go func() { _, _ = n.Send(w.t.Context(), hop.Envelope{From: "acme", To: "erp"}, payload) }()
	_, err := io.WriteString(upload, large)
	must(w.t, err)
	disk := n.Copy()
	upload.CloseWithError(io.ErrUnexpectedEOF)
	n.Kill()
	n.Disk = disk
}

func (w *world) ask(s *story, node, half string, paths ...string) {
	s.Answers[node] = map[string]json.RawMessage{}
	for _, path := range paths {
		path = half + "/v1/admin" + path
		s.Answers[node][path] = w.nodes[node].As("admin").Call(http.MethodGet, path, "")
	}
}

func (w *world) useEveryLink(hub *lab.Node) {
	acme := hub.As("acme")
	hub.As("audit").Call(http.MethodPut, "/v1/subscriptions/totals", `{"recipient":"erp","filter":"body.total > 0","consumer":{"mailbox":"audit"}}`)
	for _, name := range []string{"left", "right"} {
		hub.As("audit").Call(http.MethodPut, "/v1/subscriptions/"+name, `{"recipient":"news","consumer":{"mailbox":"audit"}}`)
	}
	acme.Send("news", "shared", news, "Relay-Group", "news")
	acme.Send("erp", "settled", "settled")
	acme.Send("erp", "first", "first", "Relay-Group", "numbered", "Relay-Sequence", "1")
	must(w.t, connect(w.t, w.Lab).ProduceSync(w.t.Context(), &kgo.Record{Topic: "invoices", Value: []byte("read")}).FirstErr())
	equal(w.t, len(hub.As("erp").Collect(3)), 3)

	w.start("far")
	acme.Send("far", "receipted", "receipted")
	acme.Await("receipted", hop.Delivered)
	for _, id := range []string{"reused", "between", "reused"} {
		hub.As("meter").Send("far", id, id)
		hub.As("meter").Await(id, hop.Delivered)
	}
	acme.Send("orders", "committed", "committed")
	acme.Await("committed", hop.Delivered)
	operate(hub, "/links/kafka/orders/pause", "")
	acme.Send("orders", "paused", "paused")
}

// leaveAtPeers leaves records that inside has not read, half an upload from edge, and outcomes that are owed to it.
func (w *world) leaveAtPeers(hub *lab.Node, s *story) {
	acme, inside := hub.As("acme"), w.start("inside")
	acme.Send("plant", "arrived", "arrived")
	equal(w.t, len(inside.As("plant").Collect(1)), 1)
	acme.Await("arrived", hop.Delivered)
	inside.Kill()
	acme.Send("plant", "unread", `{"total":5}`, everyHeader...)
	acme.Send("plant", "in-fragments", large)
	acme.Await("in-fragments", hop.Forwarded)

	w.archive.putDisk(w.t, beforeEdge, hub.Copy(), "/data")
	gateway, globex := w.Gateway("gateway", "hub"), w.start("edge").As("globex")
	globex.Send("erp", "crossed", `{"total":5}`, everyHeader...)
	globex.Send("erp", "whole", large)
	globex.Await("whole", hop.Forwarded)
	for _, c := range gateway.Calls() {
		s.Calls = append(s.Calls, call{string(c.Operation), c.Raw, c.Answer().Raw})
	}
	var begun atomic.Bool
	gateway.Meddle(func(c *lab.Call) *lab.Answer {
		if len(c.Data) > 0 && c.Batch.Fragment.Offset > 0 {
			return nil
		}
		defer begun.CompareAndSwap(false, len(c.Data) > 0)
		return c.Forward()
	})
	globex.Send("erp", "half", large)
	w.Await("the first fragment", begun.Load)
	w.nodes["edge"].Kill()
	equal(w.t, len(hub.As("erp").Collect(2)), 2)
}

func (w *world) leaveStuck(hub *lab.Node, s *story) {
	acme, erp := hub.As("acme"), hub.As("erp")
	acme.Send("erp", "dead", "dead", "Relay-Group", "held")
	acknowledge(hub, "erp", erp.Pull(time.Minute).Lease, `,"refuse":[{"from":"acme","id":"dead","reason":"no such order"}]`)
	acme.Send("erp", "parked", "parked", "Relay-Group", "held")
	acme.Send("erp", "third", "third", "Relay-Group", "numbered", "Relay-Sequence", "3")

	var calls atomic.Int64
	w.Serve("shop", http.HandlerFunc(func(answer http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		answer.WriteHeader(http.StatusInternalServerError)
	}))
	acme.Send("shop", "retrying", "retrying")
	w.Await("a call", func() bool { return calls.Load() > 0 })

	acme.Send("erp", "leased", "leased", "Relay-Group", "")
	s.Leases["hub"] = w.lease(hub)
	acme.Send("erp", "queued", `{"total":5}`, everyHeader...)
	acme.Send("erp", "in-a-file", large)
}

func (w *world) lease(n *lab.Node) string {
	var lease lab.Lease
	must(w.t, json.Unmarshal(n.As("erp").Call(http.MethodPost, "/v1/mailboxes/erp/pull?wait=10s&lease=10m", ""), &lease))
	equal(w.t, len(lease.Messages), 1)
	return lease.Lease
}

// leaveMoving leaves one move done, and one that waits for a lease. It is over before the first trim.
func (w *world) leaveMoving(s *story) {
	a, b := w.start("a"), w.start("b")
	move := func(recipient string, status int) {
		w.Await("the move of "+recipient, func() bool {
			return a.As("admin").Try(http.MethodPost, "/v1/admin/cluster/move", `{"recipient":"`+recipient+`","member":"b"}`).Code == status
		})
	}
	acme := b.As("acme")
	acme.Send("crm", "moved", "moved")
	acme.Send("erp", "leased", "leased")
	s.Leases["a"] = w.lease(a)
	move("crm", http.StatusOK)
	acme.Send("erp", "moving", "moving")
	move("erp", http.StatusAccepted)
	acme.Send("erp", "in-kafka", "in-kafka")
}
