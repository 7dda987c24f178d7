package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"
)

// maxRegister bounds what a member keeps in memory. A move adds two entries.
const maxRegister = 100_000

// A Register is a short list that is only ever added to. One partition puts it in one order for all.
type Register struct {
	Cluster *Cluster
	Topic   string
	Log     zerolog.Logger
}

// Read returns all entries, with those that were added before it was called.
func (r Register) Read(ctx context.Context) (entries [][]byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	defer func() { err = r.explain("reading", err) }()
	client, err := r.open(ctx, kgo.FetchMaxWait(100*time.Millisecond), kgo.DisableFetchSessions())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	extents, err := listExtents(ctx, client, topic{name: r.Topic, partitions: 1})
	switch {
	case err != nil:
		return nil, err
	case extents[0].start > 0:
		return nil, fmt.Errorf("its first %d records were deleted", extents[0].start)
	case extents[0].end > maxRegister:
		return nil, fmt.Errorf("it has more than %d records", maxRegister)
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{r.Topic: {0: kgo.NewOffset().At(0)}})
	for next := int64(0); next < extents[0].end; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for record := range fetches.RecordsAll() {
			entries, next = append(entries, record.Value), record.Offset+1
		}
	}
	return entries, nil
}

// Add appends an entry. After an error it may be there or not.
func (r Register) Add(ctx context.Context, entry []byte) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	client, err := r.open(ctx, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	if err == nil {
		defer client.Close()
		err = produce(ctx, client, &kgo.Record{Topic: r.Topic, Value: entry})
	}
	return r.explain("writing to", err)
}

func (r Register) open(ctx context.Context, role ...kgo.Opt) (*kgo.Client, error) {
	client, err := r.Cluster.connect(ctx, role...)
	if err != nil {
		return nil, err
	}
	if err := r.Cluster.keep(ctx, client, r.Log, r.Topic, 1); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

func (r Register) explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	return explainToMember(fmt.Errorf("%s topic %q: %w", doing, r.Topic, err))
}
