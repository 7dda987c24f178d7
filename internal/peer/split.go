package peer

import (
	"context"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// A splitStore shows a cluster's member to a peer as one node. The peer's messages go to the front,
// which also keeps the channels' state. Its outcomes go to the home, whose messages they are about.
type splitStore struct {
	*engine.Engine
	home *engine.Engine
}

// StoreID changes when either half is lost.
func (s splitStore) StoreID() string {
	front, home := s.Engine.StoreID(), s.home.StoreID()
	return front[:len(front)/2] + home[len(home)/2:]
}

// Accept stores the outcomes first. If the rest fails they come again, which is harmless.
func (s splitStore) Accept(ctx context.Context, r link.Request) ([]hop.Receipt, error) {
	if len(r.Outcomes) > 0 {
		if _, err := s.home.Accept(ctx, link.Request{Way: r.Way, Name: r.Name, Outcomes: r.Outcomes}); err != nil {
			return nil, err
		}
		r.Outcomes = nil
	}
	return s.Engine.Accept(ctx, r)
}

// A splitQueue is the home's. The front's own is always empty, and is rewound with it for the sake
// of the outcomes that a rewind has told again.
type splitQueue struct {
	link.Stream
	front link.Stream
}

func (q splitQueue) Rewind(ctx context.Context, mark uint64) (uint64, error) {
	if _, err := q.front.Rewind(ctx, 0); err != nil {
		return 0, err
	}
	return q.Stream.Rewind(ctx, mark)
}
