package link

import (
	"context"
	"fmt"
	"time"

	"github.com/relay/relay/hop"
)

// A Stream is the queue of a link whose far end keeps a mark: the number up to which it holds everything.
//
// A link fences its earlier attempts, asks the far end for its mark, and calls Resume. It then calls
// Next, sends, and calls Confirm, with any number of batches under way. After any doubt it starts over.
// The methods are safe for concurrent use.
type Stream interface {
	Control
	Siding

	// Marks returns the number that the far end is known to hold, and the highest that it may hold.
	Marks() (confirmed, offered uint64)
	// Unsettled reports whether the queue holds a message without a final outcome, and whether the far end may hold one.
	Unsettled() (queued, sent bool, err error)
	// Withdrawals counts how often offered messages were taken back. A later mark may pass some of those
	// unsent, which an older copy of the journal would take for arrived. So the far end keeps this count
	// with its mark, and a link does not resume from a mark whose count is ahead.
	Withdrawals() uint64
	// Resume confirms up to mark and makes Next go on after it. The caller vouches that nothing
	// beyond mark can still arrive. A mark outside Marks fails with a *MarkError and changes nothing.
	Resume(ctx context.Context, mark uint64) error
	// Rewind is Resume without the check, for a far end that lost what it held or an operator's word.
	// A peer is then offered again what has no final outcome; a last hop, all that is still retained.
	// It returns the mark that now holds. A mark beyond all that was ever offered cannot be about this
	// journal's messages, so the highest that was confirmed takes its place.
	Rewind(ctx context.Context, mark uint64) (uint64, error)

	// Ready returns a channel that is closed when Next may have something to give.
	Ready() <-chan struct{}
	// Next returns, without waiting, the next messages in order: none, or at least one however large.
	// Before it returns them it has recorded on disk that they are in doubt. A paused link gets none.
	Next(ctx context.Context, limit Limit) ([]Message, error)
	// Confirm says that the far end durably holds every message up to the number through.
	Confirm(ctx context.Context, through uint64) error
	// Refuse makes a dead letter of a message from Next, and holds its group. The caller vouches
	// that neither it nor any later message has arrived or still can. Next goes on after it, so the
	// caller drops the later ones; earlier ones stay with the caller.
	Refuse(ctx context.Context, number uint64, why *hop.Error) error
	// PutOff is Refuse for some messages, in order, that are to be tried again later. They count a failed
	// attempt, and are never given up. Next may offer any but the first again at once.
	PutOff(ctx context.Context, numbers []uint64, reason string) error
}

// MaxPutOff is the longest wait of a message that is put off, unless very many of its sender's are.
const MaxPutOff = 30 * time.Second

// Unfinished begins the key of a checkpoint, and a link's name ends it. That says what the link has yet to put
// right at its far end, although no message is in doubt. While it exists, the link cannot be removed.
const Unfinished = "unfinished/"

// A Limit bounds a batch. Bytes counts payloads, and envelopes at their encoded size.
type Limit struct {
	Messages int
	Bytes    int64
	// Large, unless zero, is the size above which a message steps aside to the Siding. So does one of
	// a backlog that is nearly as large.
	Large int64
	// InSequence has numbered messages for a peer wait for their turn here, as they do at a last hop.
	InSequence bool
	// Refuse, if set, is asked about each message, and must not wait. One for which it gives a reason
	// is not offered: it becomes a dead letter, and holds its group.
	Refuse func(*Message) *hop.Error
	// MaxSize, if set, gives Message.MaxSize for a recipient, and must not wait.
	MaxSize func(to string) int64
}

// A MarkError says that the far end's mark contradicts the journal: one of them has lost data.
type MarkError struct{ Mark, Confirmed, Offered uint64 }

func (e *MarkError) Error() string {
	if e.Mark < e.Confirmed {
		return fmt.Sprintf("the far end holds messages up to %d, but had confirmed %d: it has lost data", e.Mark, e.Confirmed)
	}
	return fmt.Sprintf("the far end holds messages up to %d, but this journal sent only %d: the journal was rewound", e.Mark, e.Offered)
}

// Outcomes is the queue of outcomes that are owed to one peer. They may be sent more than once.
type Outcomes interface {
	// Ready returns a channel that is closed when there may be outcomes beyond the position after.
	Ready(after uint64) <-chan struct{}
	// Next returns, without waiting, unconfirmed outcomes beyond the position after (0 for all), and the
	// position of the last. They encode to at most maxBytes or 64 KiB, whichever is more.
	Next(after uint64, maxBytes int) (outcomes []hop.Outcome, through uint64, err error)
	// Confirmed returns the position up to which outcomes are forgotten. A peer that holds less was rewound.
	Confirmed() (uint64, error)
	// Confirm forgets the outcomes up to the position through, which the peer has synced.
	Confirm(ctx context.Context, through uint64) error
}
