package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/relay/relay/internal/link"
)

// breachPause keeps a fault that every new epoch meets again from spinning.
const breachPause = 250 * time.Millisecond

// What starting over cannot bring back.
const (
	lostHere    = "what this node had accepted since and not passed on, and the trails of what it had"
	lostThere   = "if the peer lost its disk, what it had accepted from others and not passed on"
	lostInKafka = "nothing that its sender still has"
)

// A breach is why an end cannot go on under its epoch. Its words are for the log.
type breach struct{ cause, lost string }

func (b *breach) Error() string { return b.cause }

// asBreach turns what would stop a source into a reason to start over: a peer can send its records again.
func asBreach(err error) error {
	if stop, ok := errors.AsType[*link.Stop](err); ok {
		return &breach{strings.TrimSuffix(stop.Reason, sourceAdvice), lostInKafka}
	}
	return err
}

func (p *Peer) logStartingOver(b *breach) {
	p.out.log.Warn().Str("error", b.cause).Str("unrecoverable", b.lost).
		Msg("the channel starts over; all without a final outcome is sent again")
}

// A peerMark is what a peer's link keeps in the ledger beside its mark. Its JSON is a stored format.
type peerMark struct {
	// Epoch is this node's, and For the one to which the messages up to the mark were addressed.
	Epoch string `json:"epoch"`
	For   string `json:"for"`
	// Read is how far this node had read. A journal that has read less is an older copy.
	Read int64 `json:"read"`
	// Written counts the records in each partition since either epoch changed; see serial.
	Written map[int32]uint64 `json:"written,omitempty"`
	// Outcomes is the position up to which those are written. It goes with Written.
	Outcomes uint64 `json:"outcomes,omitempty"`
	// Upload is how much is committed of the payload of the message after the mark.
	Upload *upload `json:"upload,omitempty"`
	// Ahead is the same for messages on the siding. The one that was last added to is last.
	Ahead []*upload `json:"ahead,omitempty"`
	// Abandoned are the uploads that the peer has yet to be told to drop.
	Abandoned []*upload `json:"abandoned,omitempty"`
	// Unread is kept only for a peer that says how much room it has.
	Unread unreadMessages `json:"unread,omitzero"`
}

// A reading is the epoch under which a store reads. Its JSON is a stored format.
type reading struct {
	Store string `json:"store"`
	Epoch string `json:"epoch"`
}

// readSoFar is the sum of the reader's synced offsets, which under one epoch only grows.
func (p *Peer) readSoFar() (sum int64, stored []byte, err error) {
	var at progress
	stored, err = loadCheckpoint(p.store, p.key("offsets"), &at)
	for _, place := range at.Partitions {
		sum += place.Offset
	}
	return sum, stored, err
}

// settleEpoch returns the epoch to read under: the stored one, if the ledger bears the journal out.
func (p *Peer) settleEpoch(ctx context.Context, found findings) (string, error) {
	var was reading
	stored, err := loadCheckpoint(p.store, p.key("epoch"), &was)
	if err != nil {
		return "", err
	}
	read, offsets, err := p.readSoFar()
	if err != nil {
		return "", err
	}
	positioned := p.health.Position() != nil
	b := p.breach
	switch {
	case positioned:
		b = &breach{"an operator gave the link a position, or the journal was salvaged", lostInKafka}
	case b != nil:
	case was.Epoch != "" && was.Epoch == p.unannounced:
		return was.Epoch, nil
	case was.Store != p.store.StoreID() && (was.Store != "" || found.otherStore != ""):
		b = &breach{"this node has a new store, wiped or restored from a backup", lostHere}
	case offsets != nil:
		if b, err = p.compare(found.entry, was.Epoch, read); b == nil {
			return was.Epoch, err
		}
	}
	if b != nil {
		p.logStartingOver(b)
	}
	// The peer begins every payload anew for the new epoch.
	if err := p.store.DropFragments(ctx, p.uploadKey("")); err != nil {
		return "", err
	}
	// Without offsets the reader begins at the topic's end, before which nothing can be meant for the new epoch.
	now := reading{p.store.StoreID(), rand.Text()}
	if err := p.store.Save(ctx, replacing(p.key("epoch"), stored, now), link.Checkpoint{Key: p.key("offsets"), Old: offsets}); err != nil {
		return "", err
	}
	p.breach, p.unannounced = nil, now.Epoch
	if positioned {
		err = p.health.Positioned(ctx)
	}
	return now.Epoch, err
}

// compare returns how the ledger contradicts the journal, if it does.
func (p *Peer) compare(entry *stateEntry, epoch string, read int64) (*breach, error) {
	far, _, err := p.farGreeting()
	if err != nil {
		return nil, err
	}
	outcomes, err := p.store.Outcomes(p.options.Name).Confirmed()
	if err != nil {
		return nil, err
	}
	confirmed, offered := p.health.Marks()
	switch {
	case entry == nil || entry.Peer == nil:
		return &breach{fmt.Sprintf("state topic %q has no mark for this link: Kafka has lost data, or is another cluster", p.out.cluster.stateTopic()), lostInKafka}, nil
	case entry.Peer.Epoch != epoch:
		return &breach{"this node was rewound, or stopped while the channel was starting over", "if it was rewound, " + lostHere}, nil
	case entry.Peer.Read > read:
		return &breach{"this node was rewound: it had read further than its journal says", lostHere}, nil
	case entry.Peer.For != far.Epoch:
		return nil, nil // The sender starts over in any case, and may have begun to.
	case *entry.Mark > offered:
		return &breach{fmt.Sprintf("this node was rewound: Kafka holds its messages up to %d, and it knows of %d", *entry.Mark, offered), lostHere}, nil
	case entry.Withdrawals > p.health.Withdrawals():
		return &breach{"this node was rewound: it has since held back messages that it counts as sent", lostHere}, nil
	case *entry.Mark < confirmed:
		return &breach{fmt.Sprintf("Kafka has lost data: it had confirmed messages up to %d, and holds %d", confirmed, *entry.Mark), lostInKafka}, nil
	case entry.Peer.Written != nil && entry.Peer.Outcomes < outcomes:
		return &breach{fmt.Sprintf("Kafka has lost data: it had confirmed outcomes up to %d, and holds %d", outcomes, entry.Peer.Outcomes), lostInKafka}, nil
	}
	return nil, nil
}

// farGreeting returns the peer's last greeting, which is zero until there has been one.
func (p *Peer) farGreeting() (far greeting, stored []byte, err error) {
	stored, err = loadCheckpoint(p.store, p.key("greeting"), &far)
	return far, stored, err
}
