package as4_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/testkit/lab"
)

const shortWindow = "defaults: {duplicate_window: 1m}"

func deliver(n *lab.Node, payload string, headers ...string) {
	n.As("erp").Send("west", "m", payload, headers...)
	n.As("erp").Await("m", hop.Delivered)
}

func TestIDThatIsUsedAgainAfterItsWindowIsDeliveredAgain(t *testing.T) {
	for name, c := range map[string]struct{ east, route, west string }{
		"push":     {east: "keep_receipts: 0", west: "keep_receipts: 0"},
		"callback": {east: "receipt: callback", west: "receipt: callback"},
		"pull":     {route: "as4: {channel: c}", west: "pull: [c]"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, w world) {
				shop := w.west(setup{agreement: "deliver_to: shop, " + c.west}).As("shop")
				east := w.east(setup{agreement: c.east, route: c.route, rest: shortWindow})
				for _, kind := range []string{"Order", "Cancel", "Cancel"} {
					deliver(east, "two pallets", "Relay-Type", kind)
					deliver(east, "two pallets", "Relay-Type", kind)
					if got := shop.Collect(1); len(got) != 1 || got[0].Type != kind {
						t.Fatalf("after a %s, shop got %+v", kind, got)
					}
					time.Sleep(2 * time.Minute)
				}
			})
		})
	}
}

func TestRetryAfterARollbackKeepsItsMessageId(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		shop := w.west(setup{agreement: "deliver_to: shop"}).As("shop")
		east := w.east(setup{rest: shortWindow})
		for _, payload := range []string{"first", "second", "second"} {
			backup := east.Copy()
			time.Sleep(2 * time.Minute)
			deliver(east, payload)
			east.RollBack(backup)
			deliver(east, payload)
			wantBodies(t, shop.Collect(1), payload)
		}

		// A backup that lacks one use must not give its MessageId to another message.
		for _, payload := range []string{"third", "fourth"} {
			backup := east.Copy()
			time.Sleep(2 * time.Minute)
			deliver(east, payload)
			wantBodies(t, shop.Collect(1), payload)
			east.RollBack(backup)
		}
	})
}

func TestMessageIdTellsAPeersRepeatFromItsNewUseOfAnID(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		shop := w.west(setup{agreement: "deliver_to: shop"}).As("shop")
		peer := `peers: {%s: {token: ` + lab.Token("peer") + `, may_send_as: [%s], may_send_to: "*", %s}}`
		w.east(setup{rest: "defaults: {duplicate_window: 10m}\n" + fmt.Sprintf(peer, "inside", "clerk", "")})
		inside := w.Start("inside", fmt.Sprintf("parties: {clerk: {token: %s, may_send_to: west}}\nroutes: [{to: west, peer: east}]\n%s\n%s",
			lab.Token("clerk"), shortWindow, fmt.Sprintf(peer, "east", "west", `url: "http://east"`)))
		send := func() {
			inside.As("clerk").Send("west", "m", "tea")
			inside.As("clerk").Await("m", hop.Delivered)
			wantBodies(t, shop.Collect(1), "tea")
			time.Sleep(time.Minute)
		}
		send()
		send()

		// The copy has the message as unsettled, and sends it again once east has forgotten it.
		inside.As("admin").Call(http.MethodPost, "/v1/admin/links/peer/east/pause", "")
		inside.As("clerk").Send("west", "m", "tea")
		for _, want := range [][]string{{"tea"}, nil} {
			backup := inside.Copy()
			inside.As("admin").Call(http.MethodPost, "/v1/admin/links/peer/east/resume", "")
			inside.As("clerk").Await("m", hop.Delivered)
			wantBodies(t, shop.Collect(len(want)), want...)
			time.Sleep(20 * time.Minute)
			inside.RollBack(backup)
		}
	})
}

func TestAnswersFindTheUseOfAnIDThatTheyName(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		partner := w.standIn("west", accepting)
		east := w.east(setup{agreement: "receipt: callback, deliver_to: shop", rest: shortWindow})
		erp := east.As("erp")
		push := func() *ebms.Received {
			before := len(partner.seen())
			erp.Send("west", "m", "tea?")
			w.Await("a push", func() bool { return len(partner.seen()) > before })
			return partner.seen()[before].open(t, "east")
		}
		first := push()
		receiptFor(t, first, signedBy("west")).post(east.Handler())
		erp.Await("m", hop.Delivered)
		time.Sleep(2 * time.Minute)

		second := push()
		receiptFor(t, first, signedBy("west")).post(east.Handler())
		errorFor(t, first.ID(), ebms.ValueInconsistent, signedBy("west")).post(east.Handler())
		time.Sleep(time.Second)
		if status := erp.Status("m"); status.State != hop.Stored {
			t.Fatalf("answers to the first use made the second %+v", status)
		}
		receiptFor(t, second, signedBy("west")).post(east.Handler())
		erp.Await("m", hop.Delivered)

		pack(t, invoice("1@west", func(u *ebms.UserMessage) { u.RefTo = second.ID() }), westToEast()).post(east.Handler())
		if got := erp.Collect(1); len(got) != 1 || got[0].InReplyTo != "m" {
			t.Errorf("erp got %+v", got)
		}
	})
}

func TestUsedIDIsKeptForNinetyDaysOrAsLongAsReceipts(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		keepReceipts string
		after        time.Duration
		wantSameID   bool
	}{{"0", 89 * day, false}, {"0", 91 * day, true}, {"365d", 364 * day, false}} {
		run(t, func(t *testing.T, w world) {
			partner := w.standIn("west", func(_ int, request wire) wire { return receiptFor(t, request.open(t, "east"), signedBy("west")) })
			east := w.east(setup{agreement: "keep_receipts: " + c.keepReceipts, rest: shortWindow})
			deliver(east, "tea")
			time.Sleep(2 * time.Minute)
			east.Stop()
			time.Sleep(c.after)
			east.Start()
			time.Sleep(2 * time.Minute)
			deliver(east, "tea")
			first, second := partner.seen()[0].open(t, "east").ID(), partner.seen()[1].open(t, "east").ID()
			if !strings.HasPrefix(first, "erp.m@") || (first == second) != c.wantSameID {
				t.Errorf("with %+v, the MessageIds are %s and %s", c, first, second)
			}
		})
	}
}

// A gateway that has lost its disk cannot know that it has used an id.
func TestOtherMessageUnderAnIDThatOnlyThePartnerRemembersFails(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		w.west(setup{agreement: "deliver_to: shop"})
		east := w.east(setup{})
		deliver(east, "two pallets", "Relay-Type", "Order")
		east.Wipe()
		east.As("erp").Send("west", "m", "two pallets", "Relay-Type", "Cancel")
		wantInTrail(t, east.As("erp").Await("m", hop.Failed), hop.Refused, "IDConflict")
	})
}

func TestRepeatMayDifferOnlyInWhatSaysNothing(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{})
		noted := func(u *ebms.UserMessage) {
			u.Properties = append(u.Properties, ebms.Property{Name: "note", Value: "a"})
		}
		pack(t, invoice("1@west", noted), westToEast()).post(east.Handler())
		time.Sleep(time.Minute)
		later := pack(t, invoice("1@west", noted, func(u *ebms.UserMessage) { slices.Reverse(u.Properties) }), westToEast())
		later.post(east.Handler()).wantReceipt(t, "1@west", later)
		for _, change := range []func(*ebms.UserMessage){
			func(u *ebms.UserMessage) { u.Service.Value = "urn:other" },
			func(u *ebms.UserMessage) { u.ConversationID = "other" },
			func(u *ebms.UserMessage) { u.Properties[1].Value = "b" },
			func(u *ebms.UserMessage) { u.Parts[0].Properties = []ebms.Property{{Name: "kind", Value: "draft"}} },
		} {
			pack(t, invoice("1@west", noted, change), westToEast()).post(east.Handler()).wantError(t, ebms.ValueInconsistent, "IDConflict")
		}
	})
}

func TestLongIDGetsItsLaterReceiptEachTimeThatItIsUsed(t *testing.T) {
	for name, c := range map[string]struct{ east, route, west string }{
		"callback": {east: "receipt: callback", west: "receipt: callback"},
		"pull":     {route: "as4: {channel: c}", west: "pull: [c]"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, w world) {
				shop := w.west(setup{agreement: "deliver_to: shop, " + c.west}).As("shop")
				erp := w.east(setup{agreement: c.east, route: c.route, rest: shortWindow}).As("erp")
				// The shorter id fits a MessageId only until it needs a suffix.
				for _, length := range []int{220, 220, 250, 250} {
					id := strings.Repeat("a", length)
					erp.Send("west", id, "tea")
					erp.Await(id, hop.Delivered)
					wantBodies(t, shop.Collect(1), "tea")
					time.Sleep(2 * time.Minute)
				}
			})
		})
	}
}
