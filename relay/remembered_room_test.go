package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestRememberedIDsCountTowardsAShareOfTheDisk(t *testing.T) {
	const room, idSize = 32 << 10, 1000
	id := func(i int) string { return fmt.Sprintf("%0*d", idSize, i) }
	// The quota that is set holds only a few of the ids.
	for name, quota := range map[string]string{"no quota": "", "a small quota": ", quota: 4KiB"} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				disk := vfs.NewCrashableMem()
				disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 256<<20 + room, TotalBytes: smallDisk})
				n := l.StartOn(disk, "hub", "defaults: {duplicate_window: 100s"+quota+"}"+twoSenders)
				try := func(i int) (int, string) {
					answer := n.As("flood").Try(http.MethodPost, "/v1/to/live", "x", "Idempotency-Key", id(i))
					return answer.Code, answer.Body.String()
				}
				stored := 0
				for code, _ := try(0); code == http.StatusAccepted; code, _ = try(stored) {
					lease := n.As("live").Pull(time.Second)
					n.As("live").Call(http.MethodPost, "/v1/mailboxes/live/ack", `{"lease":"`+lease.Lease+`"}`)
					stored++
					if stored*idSize > room {
						t.Fatalf("%d ids of %d bytes are remembered, with %d bytes free", stored, idSize, room)
					}
					// The node measures the disk again, and finds the same room.
					time.Sleep(2 * time.Second)
				}
				if stored*idSize < room/2 {
					t.Errorf("only %d ids were taken", stored)
				}

				_, refusal := try(stored)
				wantCode(t, refusal, hop.QuotaExceeded)
				if code, body := try(0); !strings.Contains(body, `"duplicate":true`) {
					t.Errorf("a repeat got %d %s", code, body)
				}
				n.As("quiet").Send("live", id(0), "x")

				time.Sleep(130 * time.Second)
				n.As("flood").Send("live", id(stored), "x")
			})
		})
	}
}
