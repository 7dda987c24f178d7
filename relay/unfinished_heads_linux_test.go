package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/relay/relay/internal/testkit/lab"
)

func TestUnfinishedHeadersAreBoundedTogetherAndStopNoRequest(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startRationed(t, l, 4096, partiesOf("a"))
		// stall begins requests, and returns how many of them are still being waited for.
		stall := func(count int, headers string) *atomic.Int64 {
			var open atomic.Int64
			for range count {
				conn := n.connect(partnerAddress)
				open.Add(1)
				go func() {
					defer open.Add(-1)
					_, _ = fmt.Fprint(conn, "POST /v1/to/a HTTP/1.1\r\n", headers)
					_, _ = conn.Read(make([]byte, 1))
				}()
				synctest.Wait()
			}
			return &open
		}
		large := "X-Large: " + strings.Repeat("x", 60_000) + "\r\n"
		usual, bloated := stall(20, "Host: localhost\r\n"), stall(100, large)
		if held := int(bloated.Load()) * len(large); held > 3<<20 {
			t.Errorf("the node holds %d bytes of unfinished headers", held)
		}
		if usual.Load() != 20 {
			t.Errorf("only %d slow requests of the usual size are left", usual.Load())
		}
		request := strings.Replace(requestOf("a", "POST /v1/to/a"), "X-Rest:", large+"X-Rest:", 1)
		if status := n.ask(partnerAddress, request, "x"); status != http.StatusAccepted {
			t.Errorf("a whole request with large headers got %d", status)
		}
	})
}
