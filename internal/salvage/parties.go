package salvage

import "github.com/relay/relay/internal/store"

// mendParties keeps the list by which a node tells a party from a later one of its name.
func (m *mender) mendParties(tx store.Tx) {
	if recovered := tx.RecoverParties(); recovered > 0 {
		m.find(Mended, "%d entries in the list of parties", recovered)
	}
	if m.Findings[Unreadable] == 0 || len(tx.Checkpoint(store.ReadersFollowed)) > 0 {
		return
	}
	for range tx.KnownParties() {
		return
	}
	m.find(Unreadable, "the list of parties, if there was one: at the next start a party with a generation above 0 counts as removed, "+
		"so retry its dead letters and have it subscribe again")
}
