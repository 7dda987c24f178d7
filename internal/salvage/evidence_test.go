package salvage

import (
	"testing"
	"testing/synctest"

	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

func TestKeptReceiptsKeepTheirCharge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		evidence := &store.Evidence{Ref: store.Ref{From: "a", ID: "1"}, Data: []byte("signed"), Charge: store.IDCharge{Account: "party/a"}}
		n := enginetest.Start(t, "n", config)
		check(t, n.Journal.Update(t.Context(), func(raw *journal.Tx) error {
			store.Write(raw).PutEvidence(evidence.EvidenceKey(1, "issued"), evidence)
			return nil
		}))
		n.Close()
		n, _, _ = salvaged(t, n.Disk)
		check(t, n.Journal.View(func(raw *journal.Reader) error {
			if got := store.Read(raw).Count(store.Remembered("party/a")); got == 0 || int64(got) != evidence.Charge.Bytes {
				t.Errorf("%d bytes are counted for a charge of %d", got, evidence.Charge.Bytes)
			}
			return nil
		}))
	})
}
