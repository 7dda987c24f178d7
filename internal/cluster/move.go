package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

// movePatience is how long Move waits for the end. The members finish a move by themselves.
const movePatience = 3 * time.Second

// Move has a recipient moved to a member, unless it is there or on its way, and returns how it stands.
func (m *Member) Move(ctx context.Context, actor, recipient, to string) (Home, error) {
	if err := (&hop.Envelope{From: "-", To: recipient}).Validate(); err != nil {
		return Home{}, hop.Errorf(hop.InvalidRequest, "%.200q cannot be a recipient's name", recipient)
	}
	if m.settings.Members[to] == nil {
		return Home{}, hop.Errorf(hop.NotFound, "%.200q is not one of cluster.members", to)
	}
	ctx = host.With(ctx, m.host)
	// What this member knows may be old, and an answer that is must not pass for success.
	_, v, err := m.readRegister(ctx)
	if err != nil || !v.founded() {
		return Home{}, hop.Errorf(hop.Unavailable, "the register cannot be read: %v", cmp.Or(err, m.errUnfounded()))
	}
	if !v.serves(to, recipient) && !v.isMoving(recipient) {
		if v, err = m.beginMove(ctx, actor, v, move{Recipient: recipient, From: v.home(recipient), To: to}); err != nil {
			return Home{}, err
		}
	}
	if poke(m.stale); !v.serves(to, recipient) && v.Moving[recipient].To != to {
		return Home{}, hop.Errorf(hop.Conflict, "%q is being moved elsewhere; let that end first", recipient)
	}
	v = m.awaitEnd(ctx, v, recipient)
	home := homeIn(v, recipient)
	if home.MovingTo != "" {
		home.WaitingFor = m.standingOf(ctx, to).Arrivals[recipient]
	}
	return home, nil
}

// beginMove first asks all members, since one that lacks either home could not find the recipient's mailbox.
func (m *Member) beginMove(ctx context.Context, actor string, v view, mv move) (view, error) {
	for member, heard := range m.standings(ctx) {
		switch party := member == mv.From || member == mv.To; {
		case party && (heard.Problem != "" || v.Stores[member] == ""):
			return v, hop.Errorf(hop.Conflict, "member %q is not ready for a move: %s", member, cmp.Or(heard.Problem, "it has not yet joined"))
		case heard.Members != nil && !slices.Contains(heard.Members, mv.To):
			return v, hop.Errorf(hop.Conflict, "member %q does not have %q in cluster.members", member, mv.To)
		}
	}
	if err := m.home.Log(ctx, actor, "move", engine.Action{To: mv.Recipient, Detail: fmt.Sprintf("from %s to %s", mv.From, mv.To)}); err != nil {
		return v, err
	}
	err := m.add(ctx, entry{Move: &mv})
	if err == nil {
		_, v, err = m.readRegister(ctx)
	}
	if err != nil {
		return v, hop.Errorf(hop.Unavailable, "the move may or may not have begun, so ask for it again: %v", err)
	}
	return v, nil
}

// awaitEnd returns the latest view, once that shows no move of the recipient or patience has run out.
func (m *Member) awaitEnd(ctx context.Context, v view, recipient string) view {
	ctx, cancel := context.WithTimeout(ctx, movePatience)
	defer cancel()
	for {
		looked := m.looked.Wait()
		if known := m.known.Load().view; known.Version > v.Version {
			v = known
		}
		if !v.isMoving(recipient) {
			return v
		}
		select {
		case <-looked:
		case <-ctx.Done():
			return v
		}
	}
}

// Rebuild has a home that has stopped read all that Kafka still holds for it.
func (m *Member) Rebuild(ctx context.Context, actor string) error {
	reading, err := linkOf(m.home, engine.Source)
	if err != nil {
		return err
	}
	if reading.Health != engine.Stopped {
		return hop.Errorf(hop.Conflict, "the home of %q has not stopped, so it has nothing to rebuild", m.settings.Self)
	}
	return m.home.Resume(ctx, actor, reading.Name, &link.Position{Edge: link.Earliest})
}
