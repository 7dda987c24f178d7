package salvage

import "github.com/relay/relay/internal/store"

const referencesPerPage = 256

// references counts those to each shared payload. Their numbers lie close, so pages take far less than a map would.
type references map[uint64]*[referencesPerPage]uint16

func (r references) of(number uint64) *uint16 {
	return &tally(r, number/referencesPerPage)[number%referencesPerPage]
}

func (m *mender) countShared(number uint64) {
	*m.shared.of(number)++
	m.lastShared = max(m.lastShared, number)
}

// walkShared comes after the walks of the records.
func (m *mender) walkShared() func(store.Tx) bool {
	var next uint64
	return func(tx store.Tx) bool {
		if next == 0 {
			for retained := range tx.Shelved(store.RecordShelf) {
				for number := range store.Numbers(retained.Shared) {
					m.countShared(number)
				}
			}
		}
		seen := 0
		for number := range tx.SharedPayloads(next) {
			m.lastShared = max(m.lastShared, number)
			want := uint64(*m.shared.of(number))
			if m.mendCounter(tx, store.SharedReferences(number), want); want == 0 {
				tx.DeleteShared(store.Span{First: number, Last: number})
			}
			if next, seen = number+1, seen+1; seen == step {
				return true
			}
		}
		return false
	}
}
