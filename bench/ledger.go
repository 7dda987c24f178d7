package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/testkit/workload"
)

const (
	payloadSize = 1024
	usualGroups = 1000
	// patience is how long a wait goes on without any progress.
	patience     = time.Minute
	pollInterval = 5 * time.Millisecond
)

// A message is known by its group and its number in that group, from 0.
type message struct {
	workload.Message
	group, number uint32
}

// A ledger makes messages, and checks that each arrives once, in order and unchanged. A message follows
// from the seed and its place, so two counts a group are all that it keeps. The tests' checker keeps a
// record of every message, and with millions of them its garbage collection would slow the contender.
type ledger struct {
	seed uint64
	// made counts by group. One connection at a time uses a group.
	made                   []uint32
	acknowledged, received atomic.Int64
	stopwatch              stopwatch

	mu       sync.Mutex
	due      []uint32
	expected message
	random   rand.ChaCha8
}

func newLedger(seed uint64, groups int) *ledger {
	return &ledger{seed: seed, made: make([]uint32, groups), due: make([]uint32, groups)}
}

// compose gives m a random id as long as a UUID, and a payload that is random but for m's place.
func (l *ledger) compose(m *message, random *rand.ChaCha8, group, number uint32) {
	var key [32]byte
	binary.BigEndian.PutUint32(key[0:], group)
	binary.BigEndian.PutUint32(key[4:], number)
	binary.BigEndian.PutUint64(key[8:], l.seed)
	random.Seed(key)
	if m.Payload == nil {
		m.Payload = make([]byte, payloadSize)
	}
	var id [18]byte
	_, _ = random.Read(id[:])
	_, _ = random.Read(m.Payload)
	copy(m.Payload, key[:8])
	m.ID, m.Group, m.group, m.number = hex.EncodeToString(id[:]), groupName(group), group, number
}

func groupName(group uint32) string { return "order-" + strconv.Itoa(int(group)) }

// next makes a group's next message in m, whose payload it reuses.
func (l *ledger) next(m *message, random *rand.ChaCha8, group int) {
	l.compose(m, random, uint32(group), l.made[group])
	l.made[group]++
}

// firstID is the id of a group's first message.
func (l *ledger) firstID(group uint32) string {
	var m message
	l.compose(&m, new(rand.ChaCha8), group, 0)
	return m.ID
}

// receive records an arrival, or says which promise it breaks.
func (l *ledger) receive(m workload.Message) error {
	l.stopwatch.stop(m.ID)
	if len(m.Payload) != payloadSize || int(binary.BigEndian.Uint32(m.Payload)) >= len(l.due) {
		return fmt.Errorf("altered: message %.40q", m.ID)
	}
	group, number := binary.BigEndian.Uint32(m.Payload), binary.BigEndian.Uint32(m.Payload[4:])
	l.mu.Lock()
	defer l.mu.Unlock()
	l.compose(&l.expected, &l.random, group, number)
	switch due := l.due[group]; {
	case m.ID != l.expected.ID || m.Group != l.expected.Group || !bytes.Equal(m.Payload, l.expected.Payload):
		return fmt.Errorf("altered: message %.40q", m.ID)
	case number < due:
		return fmt.Errorf("doubled: number %d of %s came again", number, m.Group)
	case number > due:
		return fmt.Errorf("lost or reordered: number %d of %s came when %d was due", number, m.Group, due)
	}
	l.due[group]++
	l.received.Add(1)
	return nil
}

// balance fails unless all that was acknowledged has arrived. No load may be running.
func (l *ledger) balance() error {
	if received, acknowledged := l.received.Load(), l.acknowledged.Load(); received != acknowledged {
		return fmt.Errorf("lost: %d messages were acknowledged, and %d arrived", acknowledged, received)
	}
	return nil
}

// await returns once so many messages have arrived.
func (l *ledger) await(ctx context.Context, count int64) error {
	if err := awaitCount(ctx, l.arrivals, count, pollInterval); err != nil {
		return fmt.Errorf("messages that arrived: %w", err)
	}
	return nil
}

// awaitAll returns once all that was acknowledged has arrived. No load may be running.
func (l *ledger) awaitAll(ctx context.Context) error {
	if err := l.await(ctx, l.acknowledged.Load()); err != nil {
		return err
	}
	return l.balance()
}

func (l *ledger) acknowledgements() (float64, error) { return float64(l.acknowledged.Load()), nil }
func (l *ledger) arrivals() (float64, error)         { return float64(l.received.Load()), nil }
