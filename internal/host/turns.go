package host

import "context"

// A Turn entitles a link to several connections at once. Links that each got only some of
// theirs would wait for one another until they all timed out.
type Turn struct {
	// pool is nil on a host without rations.
	pool   *pool
	party  string
	count  int
	waited bool
}

// AwaitTurn waits until there is room for a link with so many connections. The caller must End the turn once it has closed them.
func (h Host) AwaitTurn(ctx context.Context, connections int) (*Turn, error) {
	if h.descriptors == nil {
		return &Turn{}, nil
	}
	turns := h.descriptors.turns
	t := &Turn{pool: turns, party: h.party, count: min(connections+socketsPerDial-1, turns.size)}
	waiting := turns.ask(t.holder(), t.count)
	t.waited = waiting != nil
	if err := turns.await(ctx, waiting); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Turn) holder() any { return partyHolder{t.party, t} }

// Waited reports whether the turn had to be waited for. A nil turn did not.
func (t *Turn) Waited() bool { return t != nil && t.waited }

// Wanted reports whether another link waits for this turn to end. A nil turn is never wanted.
func (t *Turn) Wanted() bool { return t != nil && t.pool != nil && t.pool.crowds(t.party) }

// End lets the next link connect.
func (t *Turn) End() {
	for range t.count {
		t.pool.give(t.holder())
	}
}
