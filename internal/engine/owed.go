package engine

import (
	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// checkOwed refuses a peer's message, even a repeat, while too many outcomes wait for that peer to take them.
// A whole backlog can turn into outcomes at once, so they have as much room as the backlog itself.
func (c *change) checkOwed(a *arrival) error {
	owed := int64(c.Count(store.OwedBytes(a.record.Via)))
	overQuota := a.quota > 0 && owed-maxQuotaOverrun > a.quota
	overShare := a.sharesDisk && owed > max(c.engine.freeSpace(c.Reader), maxTrickle)
	if overQuota || overShare {
		return hop.Errorf(hop.QuotaExceeded, "%d bytes of outcomes wait for the peer, which has to take them first", owed)
	}
	return nil
}
