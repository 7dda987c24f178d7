package as4_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/testkit/lab"
)

const unsignedCallbacks = "sign: false, encrypt: false, receipt: callback, "

func TestCallbacksKeepToTheAgreedConcurrencyAndAllGoOut(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		const messages, concurrency = 10, 3
		west := w.standIn("west", func(number int, request wire) wire {
			time.Sleep(time.Second)
			return accepting(number, request)
		})
		east := w.east(setup{party: "token: " + lab.Token("west"), agreement: fmt.Sprint(unsignedCallbacks, "concurrency: ", concurrency)})
		for i := range messages {
			pack(t, invoice(fmt.Sprint(i, "@west")), ebms.Security{}).post(east.Handler(), "Authorization", "Bearer "+lab.Token("west"))
		}
		synctest.Wait()
		if calls := len(west.seen()); calls != concurrency {
			t.Errorf("%d calls are under way", calls)
		}
		w.Await("every callback", func() bool { return len(west.seen()) == messages })
		time.Sleep(time.Second)
	})
}

func TestReceiptsThatWaitForOnePartnerAreBoundedAndLeaveRoomForAnother(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		agreement := func(name string) string {
			return fmt.Sprintf("{token: %s, may_send_to: erp, wait: delivered, as4: {%sid: %s, url: 'http://%[3]s', proxy: none}}", lab.Token(name), unsignedCallbacks, name)
		}
		east := w.Start("east", "as4: {id: east}\nparties: {erp: {}, west: "+agreement("west")+", north: "+agreement("north")+"}")
		// The receipt of a message that is not signed is a copy of its header.
		const size = 512 << 10
		large := pack(t, invoice("1@west", func(u *ebms.UserMessage) { u.From.Role = strings.Repeat("r", size) }), ebms.Security{})
		waiting := 0
		for large.post(east.Handler(), "Authorization", "Bearer "+lab.Token("west")).status == http.StatusAccepted {
			waiting++
			if waiting*size > 32<<20 {
				t.Fatalf("%d receipts of %d bytes wait in memory", waiting, size)
			}
		}
		other := pack(t, invoice("1@north", func(u *ebms.UserMessage) { u.From = party("north", ebms.InitiatorRole) }), ebms.Security{})
		if got := other.post(east.Handler(), "Authorization", "Bearer "+lab.Token("north")); waiting == 0 || got.status != http.StatusAccepted {
			t.Errorf("with %d receipts waiting, the other partner got %d", waiting, got.status)
		}
	})
}

func TestRecipientThatDoesNotReadLeavesRoomForOtherReceipts(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		west := w.standIn("west", accepting)
		east := w.east(setup{party: "wait: delivered, token: " + lab.Token("west"), agreement: unsignedCallbacks})
		// The receipt of a message that is not signed is a copy of its header, and a large one takes many places.
		post := func(id, to string, size int) bool {
			sent := pack(t, invoice(id, func(u *ebms.UserMessage) {
				u.From.Role, u.Properties[0].Value = strings.Repeat("r", size), to
			}), ebms.Security{})
			return sent.post(east.Handler(), "Authorization", "Bearer "+lab.Token("west")).status == http.StatusAccepted
		}
		for size := 512 << 10; size > 0; size /= 8 {
			for post("unread@west", "erp", size) {
			}
		}
		if !post("1@west", "shop", 1) {
			t.Fatal("another recipient's receipt has no room to wait")
		}
		east.As("shop").Collect(1)
		w.Await("the receipt", func() bool { return len(west.seen()) == 1 })

		for size := 512 << 10; size > 0; size /= 8 {
			for post("2@west", "shop", size) {
			}
		}
		if !post("1@west", "shop", 1) {
			t.Fatal("a receipt that is due has no room")
		}
		w.Await("the repeat's receipt", func() bool { return len(west.seen()) == 2 })
	})
}
