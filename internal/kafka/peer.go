package kafka

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
)

// PeerOptions describe another node that is reached through Kafka.
type PeerOptions struct {
	// Name is the peer's node name.
	Name string
	// Send and Receive are the topics to it and from it.
	Send, Receive string
	// Partitions and PinPartitions are for Send, as in LinkOptions.
	Partitions, PinPartitions int32
	// MaxPayload is the largest payload that this node takes from the peer.
	MaxPayload int64
	Log        zerolog.Logger
}

// A PeerStore is the engine as a Peer sees it.
type PeerStore interface {
	link.Intake
	Store
	Outcomes(peer string) link.Outcomes
	Fragments() link.Fragments
	// Room returns nil if the node neither names full flows nor holds any back.
	Room(peer string) link.Room
	// DropFragments drops the payloads whose keys begin with prefix.
	DropFragments(ctx context.Context, prefix string) error
	// IdleFragments is a link.IdleFragments.
	IdleFragments(owns func(key string) bool) (heard func(context.Context))
}

// A Peer is both directions between this node and another, over a topic each way.
//
// Each end reads under an epoch: a random name for an unbroken reading of its topic. It greets the
// other with that, and takes only the messages that are addressed to it. An end that may have missed
// or forgotten anything takes a new epoch and skips to the topic's end, and both then send again all
// that has no final outcome. So a new store is never given what its predecessor delivered.
type Peer struct {
	options PeerOptions
	// out has the producer's settings, the queue and the ledger.
	out    *Link
	store  PeerStore
	room   link.Room
	health *peerHealth
	// greeted holds a token once a new greeting is stored, or this node's own may have changed.
	greeted chan struct{}

	// These outlive a session, and only sessions use them. breach is found and not yet acted on.
	// unannounced is an epoch that this run made, and that the ledger may not show yet.
	breach      *breach
	unannounced string
	// These outlive a turn, which may be shorter than what they time. greetedAt is when this node first greeted the peer.
	greetedAt time.Time
	strays    link.Strays
}

// NewPeer returns a link that does nothing until Run. It belongs before intake starts.
func NewPeer(cluster *Cluster, options PeerOptions, stream link.Stream, store PeerStore) (*Peer, error) {
	p := &Peer{options: options, store: store, room: store.Room(options.Name), health: &peerHealth{Stream: stream}, greeted: make(chan struct{}, 1)}
	p.out = newLink(cluster, LinkOptions{
		Name: "peer/" + options.Name, Topic: options.Send,
		Partitions: options.Partitions, PinPartitions: options.PinPartitions, Log: options.Log,
	}, "peer/"+options.Name)
	err := p.out.Attach(p.health, store)
	p.out.ledger = newLedger(cluster, store, peerSegment(options.Name))
	return p, err
}

// Run works the link until ctx ends. It returns once the open transaction is finished or given up.
func (p *Peer) Run(ctx context.Context) {
	p.health.Run(ctx, func(ctx context.Context) error {
		for {
			p.greetedAt, p.strays = time.Time{}, link.Strays{}
			err := inTurns(ctx, p.out.cluster.connectionsPerPeer, p.session)
			found, ok := errors.AsType[*breach](err)
			if !ok {
				return p.explain(err)
			}
			p.breach = found
			if err := sleep(ctx, breachPause); err != nil {
				return err
			}
		}
	})
}

// session runs both directions under one epoch, until either fails or the reader gives up the turn.
func (p *Peer) session(ctx context.Context, turn *host.Turn) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	p.health.waiting.Store(false)
	out := &peerSender{peer: p, firstRound: newFirstRound()}
	out.hopWriter = hopWriter{session: p.out.newSession(ctx), way: out}
	defer out.close()
	found, err := out.connect(ctx)
	if err != nil {
		return err
	}
	epoch, err := p.settleEpoch(ctx, found)
	if err != nil {
		return err
	}
	in := p.newReader(epoch)
	in.turn, in.companion = turn, out.firstRound
	if err := in.locate(ctx); err != nil {
		return asBreach(err)
	}

	var reading sync.WaitGroup
	reading.Go(func() { cancel(asBreach(in.follow(ctx))) })
	cancel(out.run(ctx, epoch, found.entry))
	reading.Wait()
	return context.Cause(ctx)
}

func (p *Peer) explain(err error) error {
	if isDenied(err) {
		return fmt.Errorf("%w; Read on topic %q", p.out.explain(err), p.options.Receive)
	}
	return p.out.explain(err)
}

func (p *Peer) key(name string) string { return "kafka/peer/" + p.options.Name + "/" + name }

// uploadKey escapes the id, since with a slash in it an upload would count as another sender's.
func (p *Peer) uploadKey(upload string) string { return p.key("upload/" + url.PathEscape(upload)) }

// peerHealth is the queue as the sender sees it: it cannot show the link as up while the reader waits.
type peerHealth struct {
	link.Stream
	waiting atomic.Bool
}

func (h *peerHealth) Up() {
	if !h.waiting.Load() {
		h.Stream.Up()
	}
}

// readerControl is the link as the reader sees it. The reader takes back only its own faults, and
// leaves an operator's position to settleEpoch.
type readerControl struct{ *peerHealth }

func (c readerControl) Position() *link.Position { return nil }

func (c readerControl) Down(err error) {
	c.waiting.Store(true)
	c.Stream.Down(err)
}

func (c readerControl) Up() {
	if c.waiting.Swap(false) {
		c.Stream.Up()
	}
}
