package as4_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestChangedKeepReceiptsReachesWhatIsKept(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		west := w.west(setup{agreement: "deliver_to: shop"})
		east := w.east(setup{agreement: "keep_receipts: 1m"})
		for i := range 3 {
			east.As("erp").Send("west", strconv.Itoa(i), "hello")
			east.As("erp").Await(strconv.Itoa(i), hop.Delivered)
		}
		wantKept := func(n *lab.Node, want int, when string) {
			t.Helper()
			if kept := admin[engine.Evidence](t, n, "receipts"); len(kept) != want {
				t.Errorf("%s, %d receipts are kept, want %d", when, len(kept), want)
			}
		}
		reload(t, west, setup{agreement: "deliver_to: shop, keep_receipts: 0"}.config(t, "west", "east"))
		// The old time passes while the node is down, so its timers are due before any other work.
		east.Stop()
		time.Sleep(2 * time.Minute)
		wantKept(west, 0, "after a shorter time")
		east.Config.Parties["west"].AS4.KeepReceipts = new(5 * time.Minute)
		east.Start()
		time.Sleep(10 * time.Second)
		wantKept(east, 3, "after a longer time")

		reload(t, east, setup{agreement: "keep_receipts: 10m"}.config(t, "east", "west"))
		time.Sleep(10 * time.Second)
		reload(t, east, setup{agreement: "sign: false, encrypt: false, keep_receipts: 0"}.config(t, "east", "west"))
		time.Sleep(5 * time.Minute)
		wantKept(east, 3, "after the agreement gave up signatures")
		time.Sleep(5 * time.Minute)
		wantKept(east, 0, "at the end of the last time that was set")
	})
}
