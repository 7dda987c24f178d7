package relay_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestStalledAS4RequestsLeaveConnectionsForAnotherPartner(t *testing.T) {
	for name, withheld := range map[string]func(body string) int{
		"in the envelope":   func(body string) int { return len(body) - 200 },
		"in the attachment": func(string) int { return 100 },
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				n := startRationed(t, l, 512, twoGateways)
				contentType, body := as4Push(t, "a", 1000)
				for range 100 {
					conn := n.connect(partnerAddress)
					go func() {
						_, _ = fmt.Fprintf(conn, "POST /as4 HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s",
							lab.Token("a"), contentType, len(body), body[:len(body)-withheld(body)])
						_, _ = io.Copy(io.Discard, conn)
					}()
					synctest.Wait()
				}
				time.Sleep(2 * time.Second)
				contentType, body = as4Push(t, "b", 1000)
				head := fmt.Sprintf("POST /as4 HTTP/1.1\r\nAuthorization: Bearer %s\r\nContent-Type: %s\r\nX-Version:", lab.Token("b"), contentType)
				if status := n.ask(partnerAddress, head, body); status != http.StatusOK {
					t.Errorf("the other partner got %d", status)
				}
			})
		})
	}
}
