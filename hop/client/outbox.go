package client

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// An outbox is the queue of the one push that is under way. The lasting record of its doubt is the
// program's own: a message is unsent until Push has returned nil.
type outbox struct {
	// messages are unconfirmed, and numbered on from confirmed. So many of them have been offered.
	messages  []link.Message
	confirmed uint64
	offered   int
	// adrift says that the node may hold messages that the outbox has forgotten, so that any mark will do.
	adrift bool
}

func newOutbox() *outbox { return &outbox{adrift: true} }

func (o *outbox) abandon() { o.messages, o.offered, o.adrift = nil, 0, true }

func (o *outbox) Marks() (confirmed, offered uint64) {
	if o.adrift {
		return o.confirmed, math.MaxUint64
	}
	return o.confirmed, o.confirmed + uint64(o.offered)
}

// Withdrawals has nothing to count: an outbox is never stored, so it has no older copy.
func (o *outbox) Withdrawals() uint64 { return 0 }

func (o *outbox) Resume(ctx context.Context, mark uint64) error {
	if o.adrift {
		o.confirmed, o.adrift = mark, false
	}
	err := o.Confirm(ctx, mark)
	o.offered = 0
	return err
}

func (o *outbox) Rewind(_ context.Context, mark uint64) (uint64, error) {
	o.confirmed, o.offered = mark, 0
	return mark, nil
}

func (o *outbox) Ready() <-chan struct{} { return readyIf(o.offered < len(o.messages), nil) }

func readyIf(ready bool, otherwise <-chan struct{}) <-chan struct{} {
	if !ready {
		return otherwise
	}
	now := make(chan struct{})
	close(now)
	return now
}

func (o *outbox) Next(_ context.Context, limit link.Limit) ([]link.Message, error) {
	first := o.offered
	for ; o.offered < min(len(o.messages), first+limit.Messages); o.offered++ {
		o.messages[o.offered].Number = o.confirmed + uint64(o.offered) + 1
	}
	return o.messages[first:o.offered], nil
}

func (o *outbox) Confirm(_ context.Context, through uint64) error {
	count := int(through - o.confirmed)
	o.messages, o.confirmed, o.offered = o.messages[count:], through, o.offered-count
	return nil
}

// Refuse fails the push, since a program has no dead letters.
func (o *outbox) Refuse(_ context.Context, number uint64, why *hop.Error) error {
	return fmt.Errorf("message %q: %w", o.messages[number-o.confirmed-1].ID, why)
}

// prepare checks messages, and completes their envelopes.
func prepare(messages []Message) ([]link.Message, error) {
	prepared := make([]link.Message, len(messages))
	for i, m := range messages {
		payload, err := readPayload(m.Payload)
		if err == nil {
			m.Size, m.Digest = payload.Size(), payload.Digest()
			err = m.Validate()
		}
		if err == nil && m.ID == "" {
			err = hop.Errorf(hop.InvalidEnvelope, "it needs an id, by which the node knows a repeat")
		}
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		prepared[i] = link.Message{Envelope: m.Envelope, Payload: payload}
	}
	return prepared, nil
}

// smallPayload is the size up to which a payload is read once and kept, and not read again to be sent.
const smallPayload = 32 << 10

func readPayload(p Payload) (link.Payload, error) {
	if p == nil {
		return link.Bytes(nil), nil
	}
	if p.Size() <= smallPayload {
		data := make([]byte, p.Size())
		_, err := io.ReadFull(io.NewSectionReader(p, 0, p.Size()), data)
		return link.Bytes(data), err
	}
	sum := sha256.New()
	_, err := io.CopyN(sum, io.NewSectionReader(p, 0, p.Size()), p.Size())
	return largePayload{p, hop.Digest(sum.Sum(nil))}, err
}

type largePayload struct {
	Payload
	digest hop.Digest
}

func (p largePayload) Digest() hop.Digest    { return p.digest }
func (p largePayload) Bytes() ([]byte, bool) { return nil, false }

func (p largePayload) Open(offset int64) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(p, offset, p.Size()-offset)), nil
}
