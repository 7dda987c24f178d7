package as4_test

import (
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
)

func TestOtherMessageUnderAnIDThatOnlyThePartnerRemembersFails(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		w.west(setup{agreement: "deliver_to: shop"})
		erp := w.east(setup{rest: "defaults: {duplicate_window: 1m}"}).As("erp")
		erp.Send("west", "m", "two pallets", "Relay-Type", "Order")
		erp.Await("m", hop.Delivered)
		time.Sleep(2 * time.Minute)
		erp.Send("west", "m", "two pallets", "Relay-Type", "Cancel")
		time.Sleep(10 * time.Second)
		wantInTrail(t, erp.Status("m"), hop.Refused, "IDConflict")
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
