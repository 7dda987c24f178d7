package as4_test

import (
	"testing"

	"github.com/relay/relay/internal/as4/ebms"
)

func TestIncomingMessageIsHeldToTheAddresses(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{gateway: `addresses: {erp: {value: "123", type: duns}, shop: {value: "555", type: duns}}`})
		with := func(id string, properties ...ebms.Property) wire {
			return pack(t, invoice(id, func(u *ebms.UserMessage) { u.Properties = properties }), westToEast())
		}
		final := func(scheme string) ebms.Property {
			return ebms.Property{Name: "finalRecipient", Type: scheme, Value: "123"}
		}
		with("1@west", final("org-no")).post(east.Handler()).wantError(t, ebms.ProcessingModeMismatch, "org-no")
		asShop := ebms.Property{Name: "originalSender", Type: "duns", Value: "555"}
		with("2@west", final("duns"), asShop).post(east.Handler()).wantError(t, ebms.ProcessingModeMismatch, "is the address of")
		wantNothingStored(t, east)
		for id, scheme := range map[string]string{"3@west": "duns", "4@west": ""} {
			sent := with(id, final(scheme))
			sent.post(east.Handler()).wantReceipt(t, id, sent)
		}
		wantBodies(t, east.As("erp").Collect(2), "<invoice/>", "<invoice/>")
	})
}
