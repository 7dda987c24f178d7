package relay

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/relay/relay/hop"
)

// flood has each of four groups send its numbers, one after the other, until stop returns how many there were.
// Each message waits for admit.
func flood(t *testing.T, n *Node, to string, admit func(context.Context) bool) (sent *atomic.Int64, stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	sent = new(atomic.Int64)
	for group := range 4 {
		senders.Go(func() {
			for i := 0; admit(ctx); i++ {
				envelope := hop.Envelope{From: "a", To: to, Group: strconv.Itoa(group)}
				if _, err := n.Send(t.Context(), envelope, strings.NewReader(strconv.Itoa(i))); err != nil {
					t.Errorf("sending: %v", err)
					return
				}
				sent.Add(1)
			}
		})
	}
	stop = func() int {
		cancel()
		senders.Wait()
		return int(sent.Load())
	}
	t.Cleanup(func() { stop() })
	return sent, stop
}

// A tally fails its test unless it gets each number of a flood once and in order, at whichever path.
type tally struct {
	url    string
	mu     sync.Mutex
	next   map[string]int
	byPath map[string]int
	// underWay has an element for each message that was admitted and has not arrived.
	underWay chan struct{}
}

// admit waits until another message may be sent, and reports false once ctx has ended.
func (got *tally) admit(ctx context.Context) bool {
	select {
	case got.underWay <- struct{}{}:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// newTally takes how far senders may run ahead of delivery. Without a limit each wait for
// the backlog would let a larger one grow, without end on a busy machine.
func newTally(t *testing.T, maxUnderWay int) *tally {
	got := &tally{next: map[string]int{}, byPath: map[string]int{}, underWay: make(chan struct{}, maxUnderWay)}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		group := r.Header.Get("Relay-Group")
		got.mu.Lock()
		defer got.mu.Unlock()
		if string(body) != strconv.Itoa(got.next[group]) {
			t.Errorf("group %s: got %s at %s, want %d", group, body, r.URL.Path, got.next[group])
		}
		got.next[group]++
		got.byPath[r.URL.Path]++
		got.byPath[""]++
		select {
		case <-got.underWay:
		default: // a test sent this one by hand
		}
	}))
	t.Cleanup(server.Close)
	got.url = server.URL
	return got
}

func (got *tally) await(t *testing.T, path string, count int) {
	t.Helper()
	await(t, fmt.Sprint(count, " messages at ", path), func() bool {
		got.mu.Lock()
		defer got.mu.Unlock()
		return got.byPath[path] >= count
	})
}
