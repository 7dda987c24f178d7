package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/link"
)

// A partition without a leader can be given no marker, and the id's next transaction erases the decision
// that it may lack. A link that has other topics to serve therefore notes that decision in the journal. It
// writes nothing to the partition's topic until it has had the decision made again there.

const (
	// lastSafeEpoch comes shortly before Kafka changes the producer id, after which nobody could end
	// what the old one has left open. A link that owes markers waits there.
	lastSafeEpoch = 32_000
	// owingPause between transactions makes the epochs last for hours, since each uses one.
	owingPause = 250 * time.Millisecond
)

// An owedMarker is a decision that a partition may have missed. Its JSON is a stored format.
type owedMarker struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Commit    bool   `json:"commit"`
}

func (m owedMarker) at() partitionID { return partitionID{m.Topic, m.Partition} }

type owedMarkers struct {
	key         string
	checkpoints link.Checkpoints
	// mayGrow is false for a link that waits for every leader, because it has nothing else to do.
	mayGrow bool
	all     []owedMarker
	stored  []byte
}

func (l *Link) loadOwedMarkers() (o *owedMarkers, err error) {
	o = &owedMarkers{key: "kafka/owed/" + l.ledger.id, checkpoints: l.checkpoints, mayGrow: l.shared}
	o.stored, err = loadCheckpoint(o.checkpoints, o.key, &o.all)
	return o, err
}

func (o *owedMarkers) save(ctx context.Context, all []owedMarker) error {
	if slices.Equal(all, o.all) {
		return nil
	}
	checkpoint := link.Checkpoint{Key: o.key, Old: o.stored}
	if len(all) > 0 {
		checkpoint = replacing(o.key, o.stored, all)
	}
	if err := o.checkpoints.Save(ctx, checkpoint); err != nil {
		return err
	}
	o.all, o.stored = all, checkpoint.New
	return nil
}

func (o *owedMarkers) topics() (names []string) {
	for _, m := range o.all {
		names = append(names, m.Topic)
	}
	return sortedSet(names)
}

func (o *owedMarkers) includes(topic string) bool {
	return slices.ContainsFunc(o.all, func(m owedMarker) bool { return m.Topic == topic })
}

// checkEpoch fails if the link must not begin a further transaction.
func (o *owedMarkers) checkEpoch(last transaction) error {
	if len(o.all) == 0 || last.ProducerEpoch < lastSafeEpoch {
		return nil
	}
	return fmt.Errorf("partition %v has no leader, and the link cannot go on any longer without ending its transaction there", o.all[0].at())
}

// passLeaderless returns the partitions on which the last decision can be made again now, and notes it for the others.
func (g *markerGuard) passLeaderless(ctx context.Context, now leaders, commit bool) (leaders, error) {
	left, owed := maps.Clone(now), slices.Clone(g.owed.all)
	for _, m := range owed {
		delete(left, m.at())
	}
	for p, epoch := range left {
		if epoch == noEpoch && g.owed.mayGrow && p.topic != g.written.state {
			owed = append(owed, owedMarker{p.topic, p.number, commit})
			delete(left, p)
		}
	}
	return left, g.owed.save(ctx, owed)
}

// payOwed has the decisions of one kind made again wherever a leader is back. It comes after the last
// transaction has been finished, whose decision it erases.
func (g *markerGuard) payOwed(ctx context.Context, commit bool) error {
	if !slices.ContainsFunc(g.owed.all, func(m owedMarker) bool { return m.Commit == commit }) {
		return nil
	}
	// This stays empty if Kafka has forgotten the id, and so can end nothing of it.
	var left []owedMarker
	err := g.decideAgain(ctx, g.owed.topics(), func(_ transaction, now leaders) (leaders, bool, error) {
		led := leaders{}
		left = nil
		for _, m := range g.owed.all {
			epoch, exists := now[m.at()]
			switch {
			case m.Commit != commit, exists && epoch == noEpoch:
				left = append(left, m)
			case exists:
				led[m.at()] = epoch
			}
		}
		return led, commit, nil
	})
	if err != nil {
		return err
	}
	return g.owed.save(ctx, left)
}

// canPayOwed reports whether a partition that is owed a marker has a leader again, or is gone.
func (p *producer) canPayOwed() (bool, error) {
	ctx, done := p.step()
	defer done()
	_, now, err := p.guard.look(ctx, p.owed.topics())
	return slices.ContainsFunc(p.owed.all, func(m owedMarker) bool { return now[m.at()] != noEpoch }), err
}
