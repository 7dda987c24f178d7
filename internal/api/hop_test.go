package api

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/memory"
)

// A readingServer reads a peer's request to its end.
type readingServer struct{}

func (readingServer) Serve(_ http.ResponseWriter, r *http.Request, _ channel.Operation) error {
	_, err := io.Copy(io.Discard, r.Body)
	return err
}

func TestStalledPushesOfAllPeersCountTogether(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		credentials, servers := map[string]auth.Credentials{}, map[string]HopServer{}
		for i := range crowdSize {
			credentials[member(i)] = auth.Credentials{Tokens: []string{member(i) + "-token"}}
			servers[member(i)] = readingServer{}
		}
		peers, err := auth.NewDirectory(credentials)
		must(t, err)
		c.handler = Hop(HopOptions{Peers: peers, Servers: servers, Memory: new(memory.NewBudget())})
		var answers []*httptest.ResponseRecorder
		for i := range channel.UsualInFlight * crowdSize {
			answers = append(answers, c.stall(c.unfinished(member(i%crowdSize), "POST "+channel.Path+"push", megabyte)))
		}
		if held := len(answers) - refusals(answers); held < crowdSize || held*len(megabyte) > 96<<20 {
			t.Errorf("the node reads %d pushes at once", held)
		}
	})
}
