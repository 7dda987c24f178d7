package cluster

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// In a move, the old home stops reading at a cut and brings the recipient to rest. The new home fetches
// all that the old one keeps, says so in the register, and reads on from the cut. The old home then
// deletes its part. Each step follows from the register and the two journals, so a crash loses none.

// exportTimeout allows for parking a backlog. What was parked stays so, and the next call goes on.
const exportTimeout = 2 * time.Minute

// moves holds what a restart may forget.
type moves struct {
	mu sync.Mutex
	// rested gives the move for which a leaving recipient was brought to rest.
	rested map[string]move
	// waiting says what an arriving recipient waits for.
	waiting map[string]string
}

func (s *moves) note(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// release records the cut of a recipient that begins to leave. Nothing is reading.
func (m *Member) release(recipient string) func(*knowledge) ([]link.Checkpoint, error) {
	return func(k *knowledge) ([]link.Checkpoint, error) {
		founder := k.firstHome(recipient)
		cut, err := m.inbox(k, founder).Cut()
		cut.Passed = cut.Passed.Later(k.floor(founder, recipient))
		k.Cuts = with(k.Cuts, recipient, cut)
		delete(k.Floors[founder], recipient)
		return nil, err
	}
}

func forget(recipient string) func(*knowledge) ([]link.Checkpoint, error) {
	return func(k *knowledge) ([]link.Checkpoint, error) {
		delete(k.Cuts, recipient)
		k.Dropping = recipient
		return nil, nil
	}
}

type exportRequest struct {
	Move move            `cbor:"1,keyasint"`
	At   engine.Bookmark `cbor:"2,keyasint"`
}

type exportAnswer struct {
	Cut      kafka.Cut        `cbor:"1,keyasint"`
	Shipment *engine.Shipment `cbor:"2,keyasint"`
}

func (m *Member) export(ctx context.Context, asked exportRequest) (answer exportAnswer, err error) {
	known, recipient := m.known.Load(), asked.Move.Recipient
	switch {
	case known.Moving[recipient] != asked.Move || asked.Move.From != m.settings.Self:
		poke(m.stale)
		return answer, hop.Errorf(hop.Unavailable, "it has not yet read of the move")
	case known.Stores[m.settings.Self] != m.home.StoreID():
		return answer, hop.Errorf(hop.Unavailable, "it waits to be rebuilt")
	}
	var rested bool
	if m.moves.note(func() { rested = m.moves.rested[recipient] == asked.Move }); !rested {
		if err := m.home.Evacuate(ctx, recipient); err != nil {
			return answer, err
		}
		m.moves.note(func() { m.moves.rested = with(m.moves.rested, recipient, asked.Move) })
	}
	answer.Cut = known.Cuts[recipient]
	answer.Shipment, err = m.home.Export(recipient, asked.At)
	return answer, err
}

func (m *Member) payload(ref engine.Ref) (io.ReadCloser, error) {
	message, err := m.home.Message(ref)
	if err != nil {
		return nil, err
	}
	return message.Payload.Open(0)
}

// An arrival is how far a recipient has been imported. Its JSON is a stored format.
type arrival struct {
	Move    move               `json:"move"`
	At      engine.Bookmark    `json:"at"`
	Numbers engine.Renumbering `json:"numbers,omitempty"`
	Cut     kafka.Cut          `json:"cut"`
}

func arrivalKey(recipient string) string { return "cluster/arrival/" + recipient }

func (m *Member) arrivalOf(mv move) (a arrival, stored []byte, err error) {
	if stored, err = load(m.home, arrivalKey(mv.Recipient), &a); a.Move != mv {
		a = arrival{Move: mv}
	}
	return a, stored, err
}

// takeIn imports a recipient and ends its move, however long that takes.
func (m *Member) takeIn(ctx context.Context, mv move) {
	defer m.moves.note(func() { m.moves.waiting = without(m.moves.waiting, mv.Recipient) })
	for pause := retryPause / 16; ctx.Err() == nil; {
		done, err := m.importNext(ctx, mv)
		if done {
			if err = m.add(ctx, entry{Moved: &mv}); err == nil {
				return
			}
		}
		waiting := ""
		if err != nil {
			waiting, pause = err.Error(), min(2*pause, retryPause)
		}
		if m.moves.note(func() { m.moves.waiting = with(m.moves.waiting, mv.Recipient, waiting) }); err != nil {
			wake.Sleep(ctx, pause, nil)
		}
	}
}

func (m *Member) importNext(ctx context.Context, mv move) (done bool, err error) {
	a, stored, err := m.arrivalOf(mv)
	if err != nil || a.At.Done() {
		return err == nil, err
	}
	answer, err := call[exportAnswer](ctx, m, mv.From, opExport, exportTimeout, exportRequest{mv, a.At})
	if err != nil {
		return false, err
	}
	if answer.Shipment == nil {
		return false, hop.Errorf(hop.Unavailable, "member %q sent no shipment", mv.From)
	}
	return false, m.home.Import(ctx, engine.Import{
		Recipient: mv.Recipient, From: mv.From, Lot: m.lot.Load(),
		Fetch: func(ctx context.Context, ref engine.Ref) (io.ReadCloser, error) {
			return open(ctx, m, mv.From, opPayload, ref)
		},
		Record: func(numbers engine.Renumbering) link.Checkpoint {
			return replacing(arrivalKey(mv.Recipient), stored, &arrival{mv, answer.Shipment.Next, numbers, answer.Cut})
		},
	}, answer.Shipment, a.Numbers)
}

// adopt has the home read for a recipient that has arrived, from its cut on. That may lie before what
// the home has read for others, who then get a floor. Nothing is reading.
func (m *Member) adopt(mv move) func(*knowledge) ([]link.Checkpoint, error) {
	return func(k *knowledge) ([]link.Checkpoint, error) {
		a, stored, err := m.arrivalOf(mv)
		if err != nil {
			return nil, err
		}
		// A store that is older than the move lacks the backlog, and takes what Kafka has.
		if !a.At.Done() {
			a.Cut = kafka.Cut{}
		}
		founder := k.firstHome(mv.Recipient)
		inbox, floors := m.inbox(k, founder), map[string]kafka.Offsets{}
		var own []kafka.Cut
		if slices.Contains(k.readers(founder), m.settings.Self) {
			cut, err := inbox.Cut()
			if err != nil {
				return nil, err
			}
			own, floors[""] = append(own, cut), k.floor(founder, "").Later(cut.Passed)
			for recipient, floor := range k.Floors[founder] {
				if floor = floor.Later(cut.Passed); !maps.Equal(floor, floors[""]) {
					floors[recipient] = floor
				}
			}
		}
		floors[mv.Recipient] = a.Cut.Passed
		k.Floors = with(k.Floors, founder, floors)
		checkpoints, err := inbox.BackTo(a.Cut, own...)
		return append(checkpoints, link.Checkpoint{Key: arrivalKey(mv.Recipient), Old: stored}), err
	}
}
