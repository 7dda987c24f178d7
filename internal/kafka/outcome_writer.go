package kafka

import (
	"context"
	"fmt"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
)

// MaxOutcomeBytes is how much of outcomes an OutcomeWriter takes in one portion.
const MaxOutcomeBytes = 256 << 10

// An OutcomeWriter answers the fronts of a cluster. Outcomes may be repeated, so it needs no transactions.
// After an error it must be closed.
type OutcomeWriter struct {
	cluster *Cluster
	node    string
	log     zerolog.Logger
	client  *kgo.Client
	kept    map[string]bool
}

// OpenOutcomeWriter returns a writer that works until ctx ends.
func (c *Cluster) OpenOutcomeWriter(ctx context.Context, node string, log zerolog.Logger) (*OutcomeWriter, error) {
	client, err := c.connect(ctx, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return nil, err
	}
	return &OutcomeWriter{c, node, log, client, map[string]bool{}}, nil
}

// Write returns once Kafka has one portion of outcomes in each of some topics.
func (w *OutcomeWriter) Write(ctx context.Context, portions map[string][]hop.Outcome) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var records []*kgo.Record
	for topic, outcomes := range portions {
		if !w.kept[topic] {
			if err := w.cluster.keep(ctx, w.client, w.log, topic, 1); err != nil {
				return explainToMember(err)
			}
			w.kept[topic] = true
		}
		value, _ := peerEncoding.Marshal(outcomes) // Every outcome can be encoded.
		r := (&peerHead{Node: w.node, Outcomes: true}).record("", value)
		r.Topic, records = topic, append(records, r)
	}
	if err := produce(ctx, w.client, records...); err != nil {
		return explainToMember(fmt.Errorf("writing outcomes: %w", err))
	}
	return nil
}

// Close ends the writer's connections.
func (w *OutcomeWriter) Close() { w.client.Close() }
