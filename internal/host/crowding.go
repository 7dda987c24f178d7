package host

import (
	"slices"
	"time"
)

// patience is how long a new connection waits for room before one that is not in use is closed for it.
const patience = 100 * time.Millisecond

// A caller is a holder that keeps its connections for later calls.
type caller struct{ closeIdle func() }

// crowds reports whether what a party holds keeps somebody waiting who has nothing. All parties
// crowd a full pool, and otherwise a party crowds only itself, by using up its share.
func (p *pool) crowds(party string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isSaving() {
		return true
	}
	return party != "" && slices.ContainsFunc(p.waiting, func(c *claim) bool {
		return partyOf(c.holder) == party && p.held[c.holder] == 0
	})
}

// planSweep sees to it that a sweep is due while anybody waits. The caller holds the lock.
func (p *pool) planSweep() {
	if len(p.waiting) > 0 && !p.sweeping {
		p.sweeping = true
		time.AfterFunc(patience, p.sweep)
	}
}

// sweep closes the idle connections that are in somebody's way. It is repeated, because a
// connection that is in use now may be idle soon.
func (p *pool) sweep() {
	for party, callers := range p.callers() {
		if p.crowds(party) {
			for _, c := range callers {
				c.closeIdle()
			}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweeping = false
	p.planSweep()
}

// callers returns those that hold anything, by party.
func (p *pool) callers() map[string][]*caller {
	p.mu.Lock()
	defer p.mu.Unlock()
	byParty := map[string][]*caller{}
	for holder := range p.held {
		h, _ := holder.(partyHolder)
		if c, ok := h.key.(*caller); ok {
			byParty[h.party] = append(byParty[h.party], c)
		}
	}
	return byParty
}
