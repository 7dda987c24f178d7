package cluster

import (
	"context"
	"maps"
	"slices"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/internal/wake"
)

// A topic keeps each message until it is settled and its outcome is in Kafka, so that a home which
// loses its disk can start again from there. A home numbers what it reads in lots. It notes its offsets
// when it closes one, and claims them once nothing up to that lot is left.

const (
	lotKey = "cluster/lot"
	// maxClosedLots bounds what a message that is never settled has a home remember.
	maxClosedLots = 64
)

// claims give, by founder, the offsets before which a home needs nothing of a topic.
type claims map[string]kafka.Offsets

type closedLot struct {
	number uint64
	claims claims
	// owed, once the lot is settled, is how far outcomes were then owed to each front.
	owed map[string]uint64
}

// nextLot stores a lot's number before any message gets it, so that numbers rise across restarts.
func (m *Member) nextLot(ctx context.Context) error {
	var lot uint64
	stored, err := load(m.home, lotKey, &lot)
	if lot++; err == nil {
		err = m.home.Save(ctx, replacing(lotKey, stored, &lot))
	}
	if err == nil {
		m.lot.Store(lot)
	}
	return err
}

// A trimmer lasts for one session of reading, since the next may begin further back.
type trimmer struct {
	*Member
	reading *knowledge
	closed  []closedLot
	latest  claims
	trimmed kafka.Offsets
}

func (m *Member) keepTrimming(ctx context.Context, reading *knowledge) error {
	defer m.settled.Store(nil)
	t := trimmer{Member: m, reading: reading}
	for wake.Sleep(ctx, kafka.TrimInterval, nil) {
		if err := t.closeLot(ctx); err != nil {
			return err
		}
		if err := t.claim(); err != nil {
			return err
		}
		t.trim(ctx)
	}
	return ctx.Err()
}

func (t *trimmer) closeLot(ctx context.Context) error {
	read := claims{}
	for _, founder := range t.reading.readBy(t.settings.Self) {
		cut, err := t.inbox(t.reading, founder).Cut()
		if err != nil {
			return err
		}
		read[founder] = cut.Needed()
	}
	if maps.EqualFunc(read, t.latest, maps.Equal) {
		return nil
	}
	t.closed = append(t.closed[:min(len(t.closed), maxClosedLots-1)], closedLot{number: t.lot.Load(), claims: read})
	t.latest = read
	return t.nextLot(ctx)
}

func (t *trimmer) claim() error {
	oldest, err := t.home.OldestLot()
	if err != nil {
		return err
	}
	owed, _, err := t.home.OwedBehind(engine.Cluster)
	if err != nil {
		return err
	}
	for i := range t.closed {
		if lot := &t.closed[i]; lot.owed == nil && (oldest == 0 || oldest > lot.number) {
			lot.owed = owed
		}
	}
	for len(t.closed) > 0 && t.closed[0].owed != nil {
		for front, through := range t.closed[0].owed {
			if confirmed, err := t.home.Outcomes(engine.Behind(engine.Cluster, front)).Confirmed(); err != nil || confirmed < through {
				return err
			}
		}
		t.settled.Store(new(t.closed[0].claims))
		t.closed = slices.Delete(t.closed, 0, 1)
	}
	return nil
}

// trim cuts this founder's topic back to what all its readers have claimed. A claim counts only from
// a member that has read as much of the register, so that no reader is overlooked.
func (t *trimmer) trim(ctx context.Context) {
	self, own := t.settings.Self, t.report()
	v := t.known.Load().view
	before := own.Settled[self]
	for recipient := range v.Moving {
		if v.firstHome(recipient) == self {
			return
		}
	}
	for _, reader := range v.readers(self)[1:] {
		heard := t.survey.of(reader)
		if heard == nil || heard.Version != v.Version {
			return
		}
		before = before.Earlier(heard.Settled[self])
	}
	if own.Version == v.Version && !t.trimmed.Covers(before) && t.settings.Kafka.Trim(ctx, t.settings.Log, t.settings.inboxTopic(self), before) {
		t.trimmed = before
	}
}
