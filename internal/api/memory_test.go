package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/testkit"
)

// A crowd is callers of one node in simulated time, some of whom read no answers.
type crowd struct {
	t       *testing.T
	handler http.Handler
	calls   sync.WaitGroup
	ctx     context.Context
	leave   func()
}

const crowdSize = 60

func member(i int) string { return fmt.Sprint("p", i) }

// inCrowd has parties p0 and so on. Each may read the mailboxes of all, and subscribe.
func inCrowd(t *testing.T, test func(*testing.T, *crowd)) {
	synctest.Test(t, func(t *testing.T) {
		config := engine.Config{Parties: map[string]engine.Party{}}
		for i := range crowdSize {
			config.Parties[member(i)] = engine.Party{MaySendTo: pattern.List{"*"}, MayRead: pattern.List{"box*", "other*", "idle", "p*"}}
		}
		c := &crowd{t: t, handler: Partner(partnerOptions(t, config))}
		c.ctx, c.leave = context.WithCancel(t.Context())
		defer c.disperse()
		test(t, c)
	})
}

// disperse breaks every connection.
func (c *crowd) disperse() {
	c.leave()
	c.calls.Wait()
	c.ctx, c.leave = context.WithCancel(c.t.Context())
}

// request takes a method and a path as one text, and headers as "Name: value".
func (c *crowd) request(party, target string, body io.Reader, headers ...string) *http.Request {
	method, path, _ := strings.Cut(target, " ")
	r := httptest.NewRequestWithContext(c.ctx, method, path, body)
	for _, header := range append(headers, "Authorization: Bearer "+party+"-token") {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	return r
}

func (c *crowd) call(party, target, body string, headers ...string) answer {
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, c.request(party, target, strings.NewReader(body), headers...))
	return answer{c.t, w.Code, w.Header(), w.Body.String()}
}

// A stalledLine takes what a connection's buffers would, and then nothing more.
type stalledLine struct {
	*httptest.ResponseRecorder
	ctx context.Context
}

func (l stalledLine) Write(p []byte) (int, error) {
	if l.Body.Len()+len(p) <= 4<<10 {
		return l.ResponseRecorder.Write(p)
	}
	<-l.ctx.Done()
	runtime.KeepAlive(p)
	return 0, io.ErrClosedPipe
}

// Read is for a request whose body stops short.
func (l stalledLine) Read([]byte) (int, error) {
	<-l.ctx.Done()
	return 0, io.ErrUnexpectedEOF
}

// stall makes a request, and reads next to nothing of its answer.
func (c *crowd) stall(r *http.Request) *httptest.ResponseRecorder {
	line := stalledLine{httptest.NewRecorder(), c.ctx}
	c.calls.Go(func() {
		defer func() {
			if cause := recover(); cause != nil && cause != any(http.ErrAbortHandler) {
				panic(cause)
			}
		}()
		c.handler.ServeHTTP(line, r)
	})
	synctest.Wait()
	return line.ResponseRecorder
}

// unfinished is a request whose last byte never comes.
func (c *crowd) unfinished(party, target, body string) *http.Request {
	r := c.request(party, target, io.MultiReader(strings.NewReader(body), stalledLine{ctx: c.ctx}))
	r.ContentLength = int64(len(body) + 1)
	return r
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only empties pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

var megabyte = strings.Repeat("x", 1_000_000)

func (c *crowd) fill(mailbox string, megabytes int) {
	for range megabytes {
		c.call("p0", "POST /v1/to/"+mailbox, megabyte).receipt()
	}
}

// stalls are the ways in which a caller can have the node hold something for it. Each prepares a
// node, and returns what makes one such request.
var stalls = map[string]func(c *crowd) func(party string) *http.Request{
	"pulls": func(c *crowd) func(string) *http.Request {
		c.fill("box", 20)
		return func(party string) *http.Request {
			time.Sleep(60 * time.Millisecond)
			return c.request(party, "POST /v1/mailboxes/box/pull?lease=50ms", nil)
		}
	},
	"downloads": func(c *crowd) func(string) *http.Request {
		c.fill("box", 1)
		lease := decode[leaseAnswer](c.call("p0", "POST /v1/mailboxes/box/pull?lease=1h", ""), http.StatusOK).Lease
		return func(party string) *http.Request {
			return c.request(party, "GET /v1/mailboxes/box/leases/"+lease+"/1", nil)
		}
	},
	"batches": func(c *crowd) func(string) *http.Request {
		return func(party string) *http.Request { return c.unfinished(party, "POST /v1/batch", megabyte) }
	},
	"acknowledgements": func(c *crowd) func(string) *http.Request {
		return func(party string) *http.Request { return c.unfinished(party, "POST /v1/mailboxes/box/ack", megabyte) }
	},
	"dry runs": func(c *crowd) func(string) *http.Request {
		c.call("p0", "POST /v1/batch", strings.Repeat(`{"to":"box"}`, 900), "Idempotency-Key: "+megabyte[:1000]).receipts()
		return func(party string) *http.Request {
			return c.request(party, "POST /v1/subscriptions/s/dry-run?limit=1000", strings.NewReader(`{"recipient":"box"}`))
		}
	},
}

// refusals waits until all who wait for room have given up, and counts those who were told to come back.
func refusals(answers []*httptest.ResponseRecorder) (count int) {
	time.Sleep(20 * time.Second)
	synctest.Wait()
	for _, a := range answers {
		if a.Code == http.StatusTooManyRequests && a.Header().Get("Retry-After") != "" {
			count++
		}
	}
	return count
}

func TestStalledCallersHoldBoundedMemoryHoweverManyPartiesTheyAre(t *testing.T) {
	testkit.Bulky(t)
	for name, prepare := range stalls {
		t.Run(name, func(t *testing.T) {
			inCrowd(t, func(t *testing.T, c *crowd) {
				next := prepare(c)
				var answers []*httptest.ResponseRecorder
				for i := range 3 * crowdSize {
					answers = append(answers, c.stall(next(member(i%crowdSize))))
				}
				if refusals(answers) == 0 {
					t.Error("nobody got 429")
				}
				// The journal is in memory too, so what counts is what the callers' leaving frees.
				with := liveBytes()
				c.disperse()
				if held := with - liveBytes(); held > 76<<20 {
					t.Errorf("the callers held %d MiB", held>>20)
				}
				c.call("p1", "POST /v1/batch", `{"to":"other","body":"`+strings.Repeat(megabyte, 3)+`"}`).receipts()
			})
		})
	}
}

func TestPartyThatStallsKeepsNoOtherWaiting(t *testing.T) {
	testkit.Bulky(t)
	for name, prepare := range stalls {
		t.Run(name, func(t *testing.T) {
			inCrowd(t, func(t *testing.T, c *crowd) {
				next := prepare(c)
				for range 110 {
					c.stall(next("p1"))
				}
				began := time.Now()
				c.call("p2", "POST /v1/batch", strings.Repeat(`{"to":"p3","body":"`+megabyte+`"}`, 8)).receipts()
				equal(t, len(decode[leaseAnswer](c.call("p3", "POST /v1/mailboxes/p3/pull", ""), http.StatusOK).Messages), 8)
				equal(t, time.Since(began), 0)
			})
		})
	}
}

func TestRepeatedRequestsForOneReplyHoldBoundedMemory(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		ask := func() *http.Request {
			return c.request("p0", "POST /v1/to/p1", nil, "Idempotency-Key: question", "Relay-Wait: reply")
		}
		c.stall(ask())
		c.call("p1", "POST /v1/to/p0", megabyte, "Relay-In-Reply-To: question").receipt()
		before := liveBytes()
		for range 100 {
			c.stall(ask())
		}
		if grown := liveBytes() - before; grown > 40<<20 {
			t.Errorf("the callers hold %d MiB", grown>>20)
		}
	})
}

func TestIdleLongPollsTakeNoRoom(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		var polls []*httptest.ResponseRecorder
		for i := range 1000 {
			polls = append(polls, c.stall(c.request(member(i%2), "POST /v1/mailboxes/idle/pull?wait=1m", nil)))
		}
		c.fill("box", 8)
		equal(t, len(decode[leaseAnswer](c.call("p0", "POST /v1/mailboxes/box/pull", ""), http.StatusOK).Messages), 8)
		time.Sleep(time.Minute)
		equal(t, refusals(polls), 0)
	})
}

func TestWaitingRequestsAreBoundedWithTheirHeaders(t *testing.T) {
	var manyHeaders []string
	for i := range 6000 {
		manyHeaders = append(manyHeaders, fmt.Sprintf("H%d: v", i))
	}
	for requests, headers := range map[int][]string{2400: nil, 100: manyHeaders} {
		inCrowd(t, func(t *testing.T, c *crowd) {
			var polls []*httptest.ResponseRecorder
			for range requests {
				polls = append(polls, c.stall(c.request("p0", "POST /v1/mailboxes/idle/pull?wait=1m", nil, headers...)))
			}
			if refused := refusals(polls); refused == 0 || refused > requests/2 {
				t.Errorf("%d of %d got 429", refused, requests)
			}
			c.call("p1", "POST /v1/to/box", "other").receipt()
		})
	}
}
