package channel

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/internal/link"
)

// maxOpenings is how many opening batches may be lost on the way and still be recognised if they arrive.
const maxOpenings = 32

// A record is what a sender keeps on disk, beside its queue's marks. It changes only when a channel opens.
type record struct {
	Store    string `cbor:"1,keyasint"`
	FarStore string `cbor:"2,keyasint"`
	// Channels are those whose positions are positions in this store's queues: the one last seen in
	// the receiver's mark, and any that may have opened since.
	Channels []ID `cbor:"3,keyasint"`
	// Leaving is set while the sender starts over, until the receiver has stored an opening batch.
	Leaving *leaving `cbor:"4,keyasint,omitempty"`
	// Resent is the far end's last request to resend that has been met.
	Resent ID `cbor:"5,keyasint,omitzero"`
}

type leaving struct {
	Channel ID   `cbor:"1,keyasint"`
	Resend  bool `cbor:"2,keyasint,omitempty"`
}

// A breach is why a sender cannot go on from the receiver's mark.
type breach struct {
	// cause and lost are for the log, which an empty cause stays out of.
	cause, lost string
	// resend says that the receiver may have lost outcomes without knowing it.
	resend bool
}

// open returns the batch that opens a channel after a fresh mark of the receiver. Once that batch is
// stored, no earlier one can be, so what the mark does not cover is safe to send again.
func (s *sender) open(ctx context.Context, farStore string, mark Mark, limits Limits) (*outgoing, error) {
	s.close()
	inbound, _, err := s.inbound.load()
	if err != nil {
		return nil, err
	}
	was, stored, err := s.loadRecord()
	if err != nil {
		return nil, err
	}
	outcomes, err := s.Outcomes.Confirmed()
	if err != nil {
		return nil, err
	}
	id := NewID()
	// Unconfirmed outcomes are always sent again: that is harmless, and a rewound queue reuses their positions.
	batch := Batch{ID: id, Follows: mark.Batch, Channel: id, Position: Position{mark.Messages, outcomes, s.Queue.Withdrawals()}}
	now := record{Store: s.Store.StoreID(), FarStore: farStore, Resent: inbound.Resend}
	b := s.findBreach(was, now, mark, outcomes)
	switch {
	case b == nil:
		now.Channels = was.Channels[slices.Index(was.Channels, mark.Channel):]
	case b.cause == "":
		now.Channels = was.Channels
	}
	if now.Channels = append(now.Channels, id); len(now.Channels) > maxOpenings {
		now.Channels = slices.Delete(now.Channels, 1, 2)
	}
	if b != nil {
		now.Leaving, batch.Messages, batch.Resend = &leaving{mark.Channel, b.resend}, 0, b.resend
	}
	if err := s.saveRecord(ctx, stored, now); err != nil {
		return nil, err
	}
	if b != nil {
		if err := s.startOver(ctx, b, limits); err != nil {
			return nil, err
		}
	}
	s.state, s.tip, s.flight = opening, batch, []sent{{Batch: batch, left: time.Now()}}
	return &outgoing{sent: s.flight[0]}, nil
}

// findBreach returns nil if the mark is a place in this store's queues that lacks nothing confirmed.
func (s *sender) findBreach(was, now record, mark Mark, outcomes uint64) *breach {
	const (
		lostThere = "what the peer had accepted from others since, and not passed on"
		lostHere  = "what this node had accepted since and not passed on, and the trails of what it had"
	)
	confirmed, offered := s.Queue.Marks()
	switch {
	case was.Store == "" && mark.Channel == ID{}:
		return &breach{}
	case was.Store != now.Store:
		return &breach{cause: "this node has a new store, wiped or restored from a backup", lost: lostHere}
	case was.FarStore != now.FarStore:
		return &breach{cause: "the peer has a new store, wiped or restored from a backup", lost: lostThere}
	case was.Leaving != nil && was.Leaving.Channel == mark.Channel:
		return &breach{resend: was.Leaving.Resend}
	case !slices.Contains(was.Channels, mark.Channel):
		return &breach{"the peer's mark is of an unknown channel: one end was rewound", "what the rewound end had accepted since, and not passed on", true}
	case mark.Messages < confirmed || mark.Outcomes < outcomes:
		return &breach{fmt.Sprintf("the peer was rewound: it had confirmed messages up to %d and outcomes up to %d, and holds %d and %d",
			confirmed, outcomes, mark.Messages, mark.Outcomes), lostThere, true}
	case mark.Messages > offered:
		return &breach{cause: fmt.Sprintf("this node was rewound: the peer holds its messages up to %d, and it knows of %d", mark.Messages, offered), lost: lostHere}
	case mark.Withdrawals > s.Queue.Withdrawals():
		return &breach{cause: "this node was rewound: it has since held back messages that it counts as sent", lost: lostHere}
	case was.Resent != now.Resent:
		return &breach{cause: "the peer finds that this node may have lost outcomes", lost: "nothing"}
	}
	return nil
}

func (s *sender) startOver(ctx context.Context, b *breach, limits Limits) error {
	if b.cause != "" {
		s.Log.Warn().Str("error", b.cause).Str("unrecoverable", b.lost).Stringer("duplicate_window", limits.Window).
			Msg("the channel starts over; all without a final outcome is sent again")
	}
	_, err := s.Queue.Rewind(ctx, 0)
	return err
}

// opened goes on from the opening batch, which the receiver has stored.
func (s *sender) opened(ctx context.Context, mark Mark) error {
	s.line = link.Line{}
	s.line.Crossed(0, time.Since(s.flight[0].left))
	if now := s.record; now.Leaving != nil {
		now.Leaving = nil
		if err := s.saveRecord(ctx, marshal(s.record), now); err != nil {
			return err
		}
	}
	if err := s.Queue.Resume(ctx, s.tip.Messages); err != nil {
		return err
	}
	s.state, s.held, s.flight, s.uploads.expected = open, s.tip, nil, mark.partials()
	return nil
}

func (s *sender) key() string { return "hop/out/" + s.Peer }

func (s *sender) loadRecord() (r record, stored []byte, err error) {
	if stored, err = s.Store.Load(s.key()); err == nil && len(stored) > 0 {
		if err = decoding.Unmarshal(stored, &r); err != nil {
			err = fmt.Errorf("reading the record of the channel to %q: %w", s.Peer, err)
		}
	}
	return r, stored, err
}

func (s *sender) saveRecord(ctx context.Context, stored []byte, r record) error {
	s.record = r
	return s.Store.Save(ctx, link.Checkpoint{Key: s.key(), Old: stored, New: marshal(r)})
}
