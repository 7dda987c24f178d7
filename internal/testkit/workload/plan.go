// Package workload makes up messages, records what became of them, and judges
// that history by Relay's promise. It knows no transport and nothing of the product.
package workload

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sync/errgroup"
)

// A Message is what the promise speaks of.
type Message struct {
	ID string
	// Group is the unit of order. Messages without one may arrive in any order.
	Group string
	// Sequence is its number in the group, or zero.
	Sequence uint64
	Payload  []byte
}

// A Plan is an endless series of messages, numbered from 0 and fixed by its seed.
// Plans with different seeds share their groups, and no id.
type Plan struct {
	Seed uint64
	// Groups is how many groups the messages take in turn.
	Groups int
	// MaxFill is the most random bytes that follow the id in a payload.
	MaxFill int
}

// Message returns the message with that number.
func (p Plan) Message(number int) Message {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], p.Seed)
	binary.BigEndian.PutUint64(seed[8:], uint64(number))
	random := rand.NewChaCha8(seed)

	id := fmt.Sprintf("m%d-%d", p.Seed, number)
	fill := make([]byte, rand.New(random).IntN(p.MaxFill+1))
	_, _ = random.Read(fill)
	return Message{
		ID:      id,
		Group:   fmt.Sprintf("order-%d", number%p.Groups),
		Payload: append([]byte(id+"\n"), fill...),
	}
}

// IDOf returns the id that a planned payload begins with, for a way in that gives ids of its own.
func IDOf(payload []byte) string {
	id, _, _ := bytes.Cut(payload, []byte("\n"))
	return string(id)
}

// A Span is the messages numbered from From up to, but not including, To.
type Span struct{ From, To int }

// Middle returns the number halfway through the span.
func (s Span) Middle() int { return (s.From + s.To) / 2 }

// Send sends a span through concurrent clients, and records that in history. A
// group has one client, which waits for send to return nil, the acknowledgement,
// before it goes on. The first error ends the run.
func (p Plan) Send(ctx context.Context, history *History, span Span, clients int, send func(context.Context, Message) error) error {
	all, ctx := errgroup.WithContext(ctx)
	for client := range clients {
		all.Go(func() error {
			for number := span.From; number < span.To; number++ {
				if number%p.Groups%clients != client {
					continue
				}
				m := p.Message(number)
				history.Sent(m)
				if err := send(ctx, m); err != nil {
					return fmt.Errorf("send %s: %w", m.ID, err)
				}
				history.Acknowledged(m.ID)
			}
			return nil
		})
	}
	return all.Wait()
}
