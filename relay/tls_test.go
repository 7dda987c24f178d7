package relay_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

// Over HTTP/2, the bodies that wait for room would fill the connection's buffer, and stop those that have room.
func TestBatchesThatWaitForRoomDoNotStopTheirClientsOthers(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		authority := testkit.NewAuthority(t)
		server := authority.Issue(t, "hub", "hub")
		l.Start("hub", partiesOf("a")+fmt.Sprintf("tls: {cert: %q, key: %q}", server.CertFile, server.KeyFile))
		transport := l.Transport()
		transport.TLSClientConfig, transport.ForceAttemptHTTP2 = authority.ClientConfig(), true
		defer transport.CloseIdleConnections()
		post := func(padding int) {
			// A body of unknown length counts as the largest, so two have room at once.
			body := io.MultiReader(strings.NewReader(`{"to":"a"}` + strings.Repeat(" ", padding)))
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://hub:80/v1/batch", body)
			request.Header.Set("Authorization", "Bearer "+lab.Token("a"))
			response, err := transport.RoundTrip(request)
			if err != nil {
				t.Error(err)
				return
			}
			defer response.Body.Close()
			if response.StatusCode != http.StatusAccepted {
				t.Errorf("a batch got %d over %s", response.StatusCode, response.Proto)
			}
		}
		post(0)
		var posts sync.WaitGroup
		for range 6 {
			posts.Go(func() { post(2 << 20) })
		}
		posts.Wait()
	})
}
