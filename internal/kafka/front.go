package kafka

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/link"
)

// TrimInterval is how often a cluster's topics are cut back to what is still needed.
const TrimInterval = 10 * time.Second

// frontSegment ends a front's transactional id. No route has it, as with peerSegment.
const frontSegment = "front;"

// A Layout says where the fronts of a cluster write. It never changes.
type Layout struct {
	// ID tells the cluster from any other that was founded on the same topics.
	ID         string
	Partitions int32
	TopicOf    func(recipient string) string
}

// FrontOptions describe a member's way into its cluster.
type FrontOptions struct {
	// Peer is the engine's name for the homes.
	Peer string
	// Outcomes is the topic in which the homes answer this member.
	Outcomes string
	// Layout waits until the cluster is founded, or says why that cannot be known.
	Layout func(context.Context) (Layout, error)
	Log    zerolog.Logger
}

// A Front writes a member's messages to the homes' topics, and reads their outcomes.
//
// Its records are a Peer's, but it has no epochs: many fronts write each topic, whose order could not
// be made again by sending again, so the topic keeps a message until it is settled.
type Front struct {
	options FrontOptions
	out     *Link
	store   PeerStore
	health  *peerHealth
}

// NewFront returns a link that does nothing until Run.
func NewFront(cluster *Cluster, options FrontOptions, stream link.Stream, store PeerStore) (*Front, error) {
	f := &Front{options: options, store: store, health: &peerHealth{Stream: stream}}
	f.out = newLink(cluster, LinkOptions{Name: "peer/" + options.Peer, Log: options.Log}, "peer/"+options.Peer)
	err := f.out.Attach(f.health, store)
	f.out.ledger = newLedger(cluster, store, frontSegment)
	return f, err
}

// Run works the link until ctx ends. It returns once the open transaction is finished or given up.
func (f *Front) Run(ctx context.Context) {
	f.health.Run(ctx, func(ctx context.Context) error { return explainToMember(f.session(ctx)) })
}

func (f *Front) session(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	f.health.waiting.Store(false)
	layout, err := f.options.Layout(ctx)
	if err != nil {
		return err
	}
	f.out.options.PinPartitions = layout.Partitions
	out := &frontSender{layout: layout}
	out.hopWriter = hopWriter{session: f.out.newSession(ctx), way: out, far: greeting{Epoch: layout.ID, MaxPayload: math.MaxInt64}}
	defer out.close()
	if err := out.fence(); err != nil {
		return err
	}
	found, err := out.readLedger(ctx)
	if err != nil {
		return err
	}
	if err := f.out.cluster.keep(ctx, out.producer.client, f.out.log, f.options.Outcomes, 1); err != nil {
		return err
	}
	in := &reader{
		cluster: f.out.cluster, topic: f.options.Outcomes, start: link.Earliest, key: "kafka/front/" + f.options.Outcomes,
		control: readerControl{f.health}, intake: f.store, checkpoints: f.store, translate: f.outcomes,
	}
	if err := f.resume(ctx, out, in, found.entry); err != nil {
		return err
	}
	var beside sync.WaitGroup
	beside.Go(func() { cancel(asBreach(in.follow(ctx))) })
	beside.Go(func() { f.trim(ctx, in.key) })
	cancel(out.run(ctx))
	beside.Wait()
	return context.Cause(ctx)
}

// resume goes on from Kafka's mark. After any doubt it sends again all that has no final outcome,
// which the homes answer and do not deliver twice.
func (f *Front) resume(ctx context.Context, out *frontSender, in *reader, entry *stateEntry) error {
	if entry != nil && entry.Peer != nil {
		out.mark, out.state = *entry.Mark, *entry.Peer
	}
	doubt := in.locate(ctx)
	_, missedOutcomes := errors.AsType[*link.Stop](doubt)
	positioned := f.health.Position() != nil
	switch {
	case missedOutcomes:
		doubt = asBreach(doubt)
	case doubt != nil:
		return doubt
	case positioned:
		doubt = errors.New("an operator gave the link a position")
	case entry != nil && entry.Withdrawals > out.stream.Withdrawals():
		doubt = errors.New("this node was rewound: it has since held back messages that it counts as sent")
	default:
		doubt = out.stream.Resume(ctx, out.mark)
		if _, contradicts := errors.AsType[*link.MarkError](doubt); !contradicts {
			return doubt
		}
	}
	f.out.log.Warn().Err(doubt).Msg("all without a final outcome is sent again")
	var err error
	if out.mark, err = out.stream.Rewind(ctx, 0); err != nil {
		return err
	}
	out.state = peerMark{}
	if err := out.commitWithMark(ctx, nil); err != nil {
		return err
	}
	if missedOutcomes {
		if err := f.store.Save(ctx, link.Checkpoint{Key: in.key, Old: in.stored}); err != nil {
			return err
		}
		return asBreach(in.locate(ctx))
	}
	if positioned {
		return f.health.Positioned(ctx)
	}
	return nil
}

func (f *Front) outcomes(_ context.Context, _ identity, records []*kgo.Record) (link.Request, error) {
	request := link.Request{Way: link.FromPeer, Name: f.options.Peer}
	for _, r := range records {
		_, outcomes, err := readPeerRecord(r)
		if _, later := errors.AsType[laterFormat](err); later {
			return request, errLater(r, err)
		}
		request.Outcomes = append(request.Outcomes, outcomes...)
	}
	return request, nil
}

// trim deletes the outcomes that are in the journal.
func (f *Front) trim(ctx context.Context, key string) {
	var trimmed Offsets
	for sleep(ctx, TrimInterval) == nil {
		var read progress
		if _, err := loadCheckpoint(f.store, key, &read); err != nil || trimmed.Covers(read.next()) {
			continue
		}
		if f.out.cluster.Trim(ctx, f.out.log, f.options.Outcomes, read.next()) {
			trimmed = read.next()
		}
	}
}

type frontSender struct {
	hopWriter
	layout Layout
}

func (s *frontSender) run(ctx context.Context) error {
	for {
		sent, err := s.sendBatch(ctx)
		if err != nil {
			return err
		}
		if s.showHealth(); sent {
			continue
		}
		if err := s.feed.confirmed(); err != nil {
			return err
		}
		select {
		case <-s.stream.Ready():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *frontSender) topicFor(recipient string) (d *destination, err error) {
	topic := s.layout.TopicOf(recipient)
	if d = s.destinations[topic]; d != nil {
		return d, nil
	}
	if err := s.cluster.keep(s.producer.ctx, s.producer.client, s.log, topic, s.layout.Partitions); err != nil {
		return nil, err
	}
	if d, err = s.prepareHop(topic); err == nil {
		s.destinations[topic] = d
	}
	return d, err
}

func (s *frontSender) flush(ctx context.Context, records []*kgo.Record) (sent bool, err error) {
	if len(records) == 0 {
		return false, nil
	}
	if err := s.commitWithMark(ctx, records); err != nil {
		return false, err
	}
	return true, s.feed.confirm(s.work, s.mark)
}
