package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/workload"
)

func TestMain(m *testing.M) {
	defer nodeproc.RemoveBinary()
	m.Run()
}

// A measurement fails unless every acknowledged message is read back, so this checks more than that they run.
func TestEveryScenarioKeepsItsMessages(t *testing.T) {
	for _, sc := range scenarios {
		t.Run(sc.name, func(t *testing.T) {
			if _, err := sc.run(t.Context(), settings{dir: t.TempDir(), rounds: 1, duration: 200 * time.Millisecond}, io.Discard); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestServerThatLosesAMessageGetsNoFigure(t *testing.T) {
	var requests atomic.Int64
	kept := make(chan workload.Message, 1<<20)
	lossy := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		payload, _ := io.ReadAll(r.Body)
		if requests.Add(1) > 1 {
			kept <- workload.Message{ID: r.Header.Get("Idempotency-Key"), Group: r.Header.Get("Relay-Group"), Payload: payload}
		}
	}))
	start := func(context.Context, string) (server, error) {
		collect := func(_ context.Context, history *workload.History) error {
			for range len(kept) {
				history.Received(<-kept)
			}
			return nil
		}
		return server{address: lossy.Listener.Addr().String(), collect: collect, stop: lossy.Close}, nil
	}
	_, err := intake(start, 4)(t.Context(), round{duration: 50 * time.Millisecond})
	if err == nil || !strings.HasPrefix(err.Error(), "1 lost") || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %v, want one message lost and nothing else", err)
	}
}

func TestRatioIsTheMedianOfTheRoundsRatios(t *testing.T) {
	sc := scenario{contenders: []contender{{name: "a"}, {name: "b"}}}
	lines := strings.Split(strings.TrimSpace(sc.report([][]float64{{100, 900, 400}, {200, 1000, 100}})), "\n")
	if got, want := strings.Fields(lines[len(lines)-1]), []string{"b", "200", "100", "1000", "0.90"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
