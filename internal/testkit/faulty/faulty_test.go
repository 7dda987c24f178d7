package faulty_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/faulty"
)

// echo returns a server that answers with the request's body, and its count of requests.
func echo(t *testing.T) (*httptest.Server, *atomic.Int64) {
	served := new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served.Add(1)
		_, _ = io.Copy(w, r.Body)
	}))
	t.Cleanup(server.Close)
	return server, served
}

func post(url, body string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Post(url, "text/plain", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return string(answer), err
}

func await(t *testing.T, what string, reached func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if testkit.Await(ctx, reached) != nil {
		t.Fatalf("waited in vain until %s", what)
	}
}

func TestProxyCountsWhatCallerAndServerSee(t *testing.T) {
	const requests = 30
	server, served := echo(t)
	proxy, err := faulty.NewProxy(server.URL, 1)
	if err != nil {
		t.Fatal(err)
	}
	defer proxy.Close()
	proxy.Mistreat(1)
	var broken, stale int
	for number := range requests {
		if answer, err := post(proxy.URL, strconv.Itoa(number)); err != nil {
			broken++
		} else if answer != strconv.Itoa(number) {
			stale++
		}
	}
	await(t, "the counts agree", func() bool {
		struck := proxy.Struck()
		return len(struck) == len(faulty.Faults) &&
			broken == struck[faulty.RequestDropped]+struck[faulty.RequestStranded]+struck[faulty.ResponseDropped] &&
			stale == struck[faulty.ResponseRepeated] &&
			int(served.Load()) == requests-struck[faulty.RequestDropped]+struck[faulty.RequestRepeated]
	})
}

func TestDeafLineLosesTheAnswerToARequestThatWasServed(t *testing.T) {
	server, served := echo(t)
	line, err := faulty.Forward(server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer line.Close()
	url := "http://" + line.Addr().String()

	line.Deafen()
	if answer, err := post(url, "lost"); err == nil || served.Load() != 1 || line.Swallowed() == 0 {
		t.Errorf("a deaf line answered %q, %v, with %d served", answer, err, served.Load())
	}
	line.Cut()
	if _, err := post(url, "refused"); err == nil || served.Load() != 1 {
		t.Error("a request crossed a line that was cut")
	}
	line.Mend()
	if answer, err := post(url, "whole"); answer != "whole" {
		t.Errorf("a mended line answered %q, %v", answer, err)
	}
}
