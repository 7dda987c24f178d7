// Package channel is the hop protocol: its wire format, the state machines of a channel's sender and
// receiver, and the two roles that carry them over HTTP. Nodes and the Go client share all of it.
//
// A channel is one direction between two stores. Its batches form a chain: each names the one before
// it, and is stored only if that is the receiver's mark. After any doubt the sender adds an empty batch
// that opens a new channel, which no delayed copy of an older batch can follow.
package channel

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// A Store is where an end keeps what it receives, and the state of its two channels.
type Store interface {
	link.Checkpoints
	Accept(ctx context.Context, r link.Request) ([]hop.Receipt, error)
}

// A Queue holds the messages that an end has to send. It is link.Stream without its Control.
type Queue interface {
	Marks() (confirmed, offered uint64)
	Withdrawals() uint64
	Resume(ctx context.Context, mark uint64) error
	Rewind(ctx context.Context, mark uint64) (uint64, error)
	Ready() <-chan struct{}
	Next(ctx context.Context, limit link.Limit) ([]link.Message, error)
	Confirm(ctx context.Context, through uint64) error
	Refuse(ctx context.Context, number uint64, why *hop.Error) error
}

// Config describes one end of a link.
type Config struct {
	// Peer is the far end's node name.
	Peer      string
	Store     Store
	Queue     Queue
	Outcomes  link.Outcomes
	Fragments link.Fragments
	// IdleFragments, if set, is that of Fragments.
	IdleFragments link.IdleFragments
	// Siding, if set, is that of Queue. Without one, later messages wait behind a large payload.
	Siding link.Siding
	// Room, if set, is that of Store and Queue. Without one, all messages wait when one has no room.
	Room link.Room
	// Memory, if set, is the budget of the node.
	Memory link.PeerMemory
	// Limits are this end's offer. Zero fields take the protocol's defaults.
	Limits Limits
	// ReceiveOnly sends no messages, and SendOnly takes none. Outcomes pass all the same.
	ReceiveOnly, SendOnly bool
	Log                   zerolog.Logger
}

// An End is the sender of one channel and the receiver of the other. Either a Dialler or a Server
// drives its sender; both may feed its receiver.
type End struct {
	config   Config
	sender   *sender
	receiver *receiver
	// stirred fires when the sender should look again although its queues have not changed.
	stirred wake.Signal
}

// NewEnd touches neither disk nor network.
func NewEnd(config Config) *End {
	config.Limits = config.Limits.withDefaults()
	config.Limits.HoldsBack = config.Room != nil
	if config.Memory == nil {
		config.Memory = unlimited{}
	}
	e := &End{config: config}
	e.receiver = &receiver{Config: &e.config, gate: wake.NewLock(), resendAsked: e.stirred.Fire}
	if config.IdleFragments != nil {
		e.receiver.dropIdle = config.IdleFragments(e.receiver.ownsFragments)
	}
	e.sender = &sender{Config: &e.config, inbound: e.receiver}
	return e
}

// StartOver has the far end send again all that has no final outcome. It finds a mark that it does not know.
func (e *End) StartOver(ctx context.Context) error {
	r := e.receiver
	if err := r.gate.Acquire(ctx); err != nil {
		return err
	}
	defer r.gate.Unlock()
	mark, stored, err := r.load()
	if err != nil {
		return err
	}
	mark.Batch, mark.Channel = NewID(), NewID()
	return r.Store.Save(ctx, link.Checkpoint{Key: r.key(), Old: stored, New: marshal(mark)})
}

func (e *End) head() Head {
	return Head{Node: e.config.Store.Node(), Store: e.config.Store.StoreID()}
}

// tellRoom has a head say what this end has room for.
func (e *End) tellRoom(head *Head, limits Limits) {
	if e.config.Room != nil {
		head.Full = e.config.Room.Full()
		head.Space = e.config.Room.Space(e.receiver.key()+"/", limits.Message)
	}
}

// heed takes up that the far end is there, and what its head says of its room.
func (e *End) heed(ctx context.Context, head *Head, limits Limits) {
	// A program or an older node has one upload at a time, and does not say when it gives that up.
	if limits.Uploads == 1 {
		e.receiver.heard(ctx)
	}
	if e.config.Room != nil {
		e.config.Room.HoldBack(head.Full)
		// What is in flight need not be counted: a batch without room is refused, and the next head is fresh.
		e.config.Room.KeepWithin(head.Space, 0, nil)
	}
}
