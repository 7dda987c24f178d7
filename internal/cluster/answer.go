package cluster

import (
	"context"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// outcomePause lets outcomes gather, since each portion costs the home and the front a sync.
const outcomePause = 10 * time.Millisecond

// answerFronts is a session of the home's peer link: it writes to each front the outcomes that it is owed.
func (m *Member) answerFronts(ctx context.Context) error {
	control := m.home.Control(engine.PeerLink, engine.Cluster)
	writer, err := m.settings.Kafka.OpenOutcomeWriter(ctx, m.settings.Self, m.settings.Log)
	if err != nil {
		return err
	}
	defer writer.Close()
	for {
		owed, more, err := m.home.OwedBehind(engine.Cluster)
		if err != nil {
			return err
		}
		wrote, behind, err := m.writeOutcomes(ctx, writer, owed)
		if err != nil {
			return err
		}
		switch control.Up(); {
		case behind:
		case wrote:
			wake.Sleep(ctx, outcomePause, nil)
		default:
			wake.Sleep(ctx, time.Hour, more)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// writeOutcomes writes one portion for each front, and reports whether that left any that were owed.
func (m *Member) writeOutcomes(ctx context.Context, writer *kafka.OutcomeWriter, owed map[string]uint64) (wrote, behind bool, err error) {
	portions, reached := map[string][]hop.Outcome{}, map[link.Outcomes]uint64{}
	for front, last := range owed {
		queue := m.home.Outcomes(engine.Behind(engine.Cluster, front))
		outcomes, through, err := queue.Next(0, kafka.MaxOutcomeBytes)
		if err != nil {
			return false, false, err
		}
		if len(outcomes) > 0 {
			portions[m.settings.outcomeTopic(front)], reached[queue], behind = outcomes, through, behind || through < last
		}
	}
	if len(portions) == 0 {
		return false, false, nil
	}
	if err := writer.Write(ctx, portions); err != nil {
		return false, false, err
	}
	for queue, through := range reached {
		if err := queue.Confirm(ctx, through); err != nil {
			return false, false, err
		}
	}
	return true, behind, nil
}
