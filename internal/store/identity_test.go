package store

import "testing"

func TestForgottenIDGivesBackOnlyWhatItWasCharged(t *testing.T) {
	charge := IDCharge{Account: "party/acme"}
	// The first format has no charges. An identity that is overdue is stored as CBOR, and the others packed.
	identities := map[string]*Identity{"old": {}, "old, overdue": {Overdue: true}, "new": {Charge: charge}, "new, overdue": {Overdue: true, Charge: charge}}
	inUpdate(t, func(tx Tx) {
		for id, identity := range identities {
			tx.PutIdentity(Ref{"acme", id}, identity)
		}
		want := identities["new"].Charge.Bytes + identities["new, overdue"].Charge.Bytes
		for id, identity := range identities {
			ref := Ref{"acme", id}
			tx.Forget(ref, tx.Identity(ref))
			want -= identity.Charge.Bytes
			if got := tx.raw.Count(string(Remembered(charge.Account))); got != want {
				t.Errorf("after forgetting %q the count is %d, want %d", id, got, want)
			}
		}
	})
}
