package as4_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/as4/ebms"
)

func TestKeptReceiptsCountTowardsTheSendersShareOfTheDisk(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		const room = 32 << 10
		disk := vfs.NewCrashableMem()
		disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 256<<20 + room, TotalBytes: 1 << 30})
		east := w.StartOn(disk, "east", setup{agreement: "keep_receipts: 100s"}.config(t, "east", "west"))
		post := func(number int) wire {
			// The node measures the disk again, and finds the same room.
			time.Sleep(2 * time.Second)
			return pack(t, invoice(fmt.Sprint(number, "@west")), westToEast()).post(east.Handler())
		}
		taken, kept := 0, 0
		for answer := post(0); answer.status == http.StatusOK; answer = post(taken) {
			if kept > room {
				t.Fatalf("%d bytes of receipts are kept, with %d bytes free", kept, room)
			}
			taken++
			kept += len(answer.body)
		}
		post(taken).wantError(t, ebms.Other, "share of the node's disk")
		east.As("shop").Send("erp", "1", "hello")
		time.Sleep(100 * time.Second)
		if answer := post(taken); taken == 0 || answer.status != http.StatusOK {
			t.Errorf("after %d receipts have gone, the status is %d", taken, answer.status)
		}
	})
}
