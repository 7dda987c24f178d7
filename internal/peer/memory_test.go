package peer_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/peer"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

// endFrame is the size of a body's last frame.
const endFrame = 6

// stall begins a request to the edge, and sends nothing of its body.
func stall(t *testing.T, l *lab.Lab, caller, path string, length int, headers ...string) net.Conn {
	t.Helper()
	conn, err := l.Dial(t.Context(), "tcp", "edge:80")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_, _ = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: edge\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n%s\r\n",
		path, lab.Token(caller), length, strings.Join(headers, ""))
	return conn
}

func TestBatchThatComesEarlyTakesNoMemoryFromTheOneBeforeIt(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := newCaller(t, l)
		head := ofHub
		head.Terms = &channel.Terms{Limits: channel.Limits{InFlight: 4}, Carry: []channel.Operation{channel.Push}}
		c.session = c.must(channel.Negotiate, channel.Encode(head, nil)).Session
		for _, party := range []string{"acme", "acme", "erp"} {
			stall(t, l, party, "/v1/batch", 16<<20)
		}
		time.Sleep(time.Second)

		first := after(c.tip)
		began := time.Now()
		var pushes sync.WaitGroup
		for _, batch := range []channel.Batch{after(first), first} {
			payload := noise(byte(batch.Number), 900_000)
			envelope := &hop.Envelope{ID: fmt.Sprint(batch.Number), From: "erp", To: "acme"}
			pushes.Go(func() {
				if _, problem := c.post(channel.Push, withBatch(batch, channel.Frames{}.Message(envelope, payload))); problem != nil {
					t.Errorf("batch %d: %v", batch.Number, problem)
				}
			})
			time.Sleep(time.Second)
		}
		pushes.Wait()
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("two batches took %s", took)
		}
	})
}

// serveAsPeer answers as a peer that has stored every opening batch, and leaves all other pushes and pulls to stall.
func serveAsPeer(l *lab.Lab, name string, stall func(http.ResponseWriter, *http.Request, *channel.Body)) {
	l.Serve(name, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, err := channel.Decode(r.Body, channel.Limits{})
		if err != nil {
			return
		}
		head := channel.Head{Node: name, Store: "a store", Terms: request.Terms, Mark: &channel.Mark{}}
		switch {
		case strings.HasSuffix(r.URL.Path, string(channel.Push)), strings.HasSuffix(r.URL.Path, string(channel.Pull)):
			stall(w, r, request)
			<-r.Context().Done()
			return
		case request.Batch != nil:
			head.Mark = &channel.Mark{Batch: request.Batch.ID, Channel: request.Batch.Channel}
		}
		_, _ = w.Write(channel.Encode(head, nil))
	}))
}

// startWithPeers starts a node that dials so many peers, each with a recipient of its name.
func startWithPeers(l *lab.Lab, count int, limits string, stall func(http.ResponseWriter, *http.Request, *channel.Body)) (*lab.Node, []string) {
	var names, routes, peers []string
	for _, number := range numbers(1, count) {
		name := "p" + number
		serveAsPeer(l, name, stall)
		names = append(names, name)
		routes = append(routes, fmt.Sprintf("{to: %s, peer: %s}", name, name))
		peers = append(peers, fmt.Sprintf("%s: {url: 'http://%s', token: %s, limits: {%s}}", name, name, lab.Token(name), limits))
	}
	return l.Start("hub", parties+"routes: ["+strings.Join(routes, ", ")+"]\npeers: {"+strings.Join(peers, ", ")+"}"), names
}

func TestPeersThatStallTheirAnswersHoldBoundedMemory(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		var read atomic.Int64
		fragment := channel.Frames{}.Message(envelopeOf("1"), make([]byte, 1<<20))
		startWithPeers(l, 6, "request: 16MiB", func(w http.ResponseWriter, _ *http.Request, _ *channel.Body) {
			start := channel.Encode(channel.Head{Batch: &channel.Batch{Number: 1}}, nil)
			w.Header().Set("Content-Length", fmt.Sprint(16<<20))
			_, _ = w.Write(start[:len(start)-endFrame])
			for range 15 {
				written, _ := w.Write(fragment)
				read.Add(int64(written))
			}
		})
		time.Sleep(10 * time.Second)
		if held := read.Load() >> 20; held < 15 || held > 60 {
			t.Errorf("the node holds %d MiB of answers", held)
		}
	})
}

func TestStalledPushesOfAllPeersCountTogether(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const count, size = 30, 1_000_000
		var peers []string
		for _, name := range numbers(1, count) {
			peers = append(peers, fmt.Sprintf("p%s: {token: %s}", name, lab.Token("p"+name)))
		}
		l.Start("edge", parties+"routes: [{to: acme, mailbox: {}}]\npeers: {"+strings.Join(peers, ", ")+"}")
		start := withBatch(after(channel.Batch{}), nil)
		var refused atomic.Int64
		for i := range channel.UsualInFlight * count {
			conn := stall(t, l, fmt.Sprint("p", 1+i%count), channel.Path+"push", size)
			_, _ = conn.Write(start[:len(start)-endFrame])
			go func() {
				if line, _ := bufio.NewReader(conn).ReadString('\n'); strings.Contains(line, "429") {
					refused.Add(1)
				}
			}()
		}
		time.Sleep(20 * time.Second)
		if held := channel.UsualInFlight*count - refused.Load(); held < count || held*size > 60<<20 {
			t.Errorf("the node reads %d pushes at once", held)
		}
	})
}

func TestFragmentsWaitForMemoryAndThenGoOn(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		last := l.Start("last", parties+"routes: [{to: erp, mailbox: {}}]\npeers: {first: {"+trusted+"}}")
		l.Gateway("gateway", "last").Meddle(func(call *lab.Call) *lab.Answer {
			time.Sleep(time.Duration(len(call.Body.Data)) * time.Second / 200_000)
			return call.Forward()
		})
		first := enginetest.Start(t, "first", engine.Config{
			Defaults: engine.DefaultTerms(),
			Routes:   []engine.Route{{To: "erp", Kind: engine.PeerLink, Name: "last"}},
			Parties:  map[string]engine.Party{"acme": {MaySendTo: pattern.List{"erp"}}},
			Peers:    map[string]engine.Peer{"last": {}},
		})
		ctx, stop := context.WithCancel(host.With(t.Context(), host.Host{Dial: l.Dial}))
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		options := peer.Options{Name: "last", URL: &url.URL{Scheme: "http", Host: "gateway"}, Token: linkToken}
		running.Go(func() { peer.New(first.Engine, first.Engine, options).Run(ctx) })

		payload := noise(1, 1_000_000)
		large := link.Submission{Envelope: hop.Envelope{From: "acme", To: "erp", ID: "large"}, Payload: link.Bytes(payload)}
		if _, err := first.Accept(ctx, link.Request{Way: link.FromParty, Messages: []link.Submission{large}}); err != nil {
			t.Fatal(err)
		}
		l.Await("the first fragment", func() bool { return len(last.FilesWith(payload[:32])) > 0 })
		// Other links take all that is free, and wait for more.
		var others sync.WaitGroup
		busy, free := context.WithCancel(ctx)
		for _, name := range numbers(1, 400) {
			others.Go(func() {
				claim, _ := first.Memory().Links.Claim(busy, name, 64<<10)
				<-busy.Done()
				claim.Release()
			})
		}
		time.Sleep(20 * time.Second)
		if files := last.FilesWith(payload[len(payload)-32:]); len(files) > 0 {
			t.Error("the payload was sent without memory for it")
		}
		free()
		others.Wait()
		expectIDs(t, last.As("erp"), "large")
	})
}

func TestAnswerThatIsNotReadEndsWithTheNextPull(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c := &caller{t: t, transport: l.Transport(), edge: startEdge(l, "", "token: "+linkToken+", limits: {request: 4MiB}")}
		// The batch must be more than the network's buffers hold.
		limits := channel.Limits{Request: 4 << 20}
		for _, id := range numbers(1, 80) {
			c.edge.As("acme").Send("erp", id, string(noise(1, 30_000)))
		}
		time.Sleep(time.Second)
		head := ofHub
		head.Terms = &channel.Terms{Limits: limits, Carry: []channel.Operation{channel.Pull}}
		c.session = c.must(channel.Negotiate, channel.Encode(head, nil)).Session
		head.Mark = &channel.Mark{}
		head.Turn = c.must(channel.Pull, channel.Encode(head, nil)).Turn
		opening := c.must(channel.Pull, channel.Encode(head, nil))
		head.Turn, head.Mark = opening.Turn, &channel.Mark{Batch: opening.Batch.ID, Channel: opening.Batch.ID}
		pull := channel.Encode(head, nil)
		unread := stall(t, l, "link", channel.Path+"pull", len(pull), channel.SessionHeader+": "+c.session+"\r\n")
		_, _ = unread.Write(pull)
		time.Sleep(time.Second)

		head.Turn = c.must(channel.Pull, channel.Encode(head, nil)).Turn
		c.must(channel.Pull, channel.Encode(head, nil))
		time.Sleep(time.Second)
		response, err := http.ReadResponse(bufio.NewReader(unread), nil)
		if err == nil {
			defer response.Body.Close()
			_, err = channel.Decode(response.Body, limits)
		}
		if err == nil {
			t.Error("the node has kept a batch that it had given up, and no longer counted")
		}
	})
}
