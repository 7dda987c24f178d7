package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/internal/link"
)

const rebuildAdvice = ". Run relay cluster rebuild to read all that Kafka still holds, which may repeat deliveries"

// read is a session of the home's source: it reads the topics, and takes in the recipients that are
// moving here. What it knows of the register that concerns it stays the same throughout.
func (m *Member) read(ctx context.Context) error {
	control := m.home.Control(engine.Source, engine.Cluster)
	if err := m.claimHome(ctx, control); err != nil {
		return err
	}
	if err := m.nextLot(ctx); err != nil {
		return err
	}
	known := m.known.Load()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var tasks sync.WaitGroup
	for _, founder := range known.readBy(m.settings.Self) {
		tasks.Go(func() { fail(m.inbox(known, founder).Read(ctx, control)) })
	}
	for _, mv := range known.Moving {
		if mv.To == m.settings.Self {
			tasks.Go(func() { m.takeIn(ctx, mv) })
		}
	}
	control.Up()
	fail(m.keepTrimming(ctx, known))
	tasks.Wait()
	if stop, ok := errors.AsType[*link.Stop](context.Cause(ctx)); ok {
		return &link.Stop{Reason: stop.Reason + rebuildAdvice}
	}
	return context.Cause(ctx)
}

// claimHome returns nil once the register names this store as the member's home. It puts it in place
// of another only on an operator's word, which is a position.
func (m *Member) claimHome(ctx context.Context, control link.Control) error {
	self, position := m.settings.Self, control.Position()
	named := m.known.Load().Stores[self]
	switch {
	case position != nil && position.Edge != link.Earliest:
		return &link.Stop{Reason: "a home goes on only from the earliest edge" + rebuildAdvice}
	case named == m.home.StoreID() && position != nil:
		if err := m.change(ctx, m.startOver); err != nil {
			return err
		}
		return control.Positioned(ctx)
	case named == m.home.StoreID():
		return nil
	case named != "" && position == nil:
		return &link.Stop{Reason: fmt.Sprintf("the cluster knows another store, %s, as the home of %q: this data directory is new or restored, or two members have one name", named, self) + rebuildAdvice}
	}
	if err := m.add(ctx, entry{Join: &joining{Member: self, Store: m.home.StoreID(), Replaces: named}}); err != nil {
		return err
	}
	// Reading the entry, or that of whoever came first, starts this session anew.
	<-ctx.Done()
	return ctx.Err()
}

func (m *Member) startOver(k *knowledge) (checkpoints []link.Checkpoint, err error) {
	k.Floors = nil
	for _, founder := range k.Founding.Founders {
		back, err := m.inbox(k, founder).BackTo(kafka.Cut{})
		if err != nil {
			return nil, err
		}
		checkpoints = append(checkpoints, back...)
	}
	return checkpoints, nil
}

func (m *Member) inbox(k *knowledge, founder string) *kafka.Inbox {
	self := m.settings.Self
	return &kafka.Inbox{
		Cluster: m.settings.Kafka, Topic: m.settings.inboxTopic(founder), Layout: m.layout(k.view),
		Store: m.home, Peer: engine.Cluster, Lot: m.lot.Load, Log: m.settings.Log,
		Takes: func(recipient string) (kafka.Offsets, bool) {
			if recipient == "" {
				return k.floor(founder, ""), founder == self
			}
			return k.floor(founder, recipient), k.serves(self, recipient)
		},
	}
}

func (k *knowledge) floor(founder, recipient string) kafka.Offsets {
	if own, named := k.Floors[founder][recipient]; named {
		return own
	}
	return k.Floors[founder][""]
}
