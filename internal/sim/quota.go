package sim

import (
	"strings"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay"
)

// limitPeers gives the peers of every second world a quota that a few messages fill.
func (w *world) limitPeers() {
	random := stream(w.seed, quotaStream)
	if random.IntN(2) == 0 {
		return
	}
	for _, m := range w.machines {
		quota := oneOf[relay.Size](random, 1<<10, 4<<10, 16<<10)
		for name, peer := range m.config.Peers {
			peer.Quota = quota
			m.config.Peers[name] = peer
			w.story.tell("%s gives %s a quota of %d bytes", m.name(), name, quota)
		}
	}
}

// noteWaitForRoom records that a link shows a flow as held back for its peer.
func (w *world) noteWaitForRoom(link engine.LinkStatus) {
	if strings.Contains(link.LastError, "has no room for messages from") {
		w.waitedForRoom.Store(true)
	}
}
