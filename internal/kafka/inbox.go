package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// An Inbox is one home's reading of one topic that the fronts of a cluster write. Several homes may
// read a topic, each for its own recipients.
type Inbox struct {
	Cluster *Cluster
	Topic   string
	Layout  Layout
	Store   PeerStore
	// Peer is the engine's name for the fronts.
	Peer string
	// Takes says whether a recipient is this home's, and before which offsets its messages are already
	// accounted for. It is asked about "" for a record that names none.
	Takes func(recipient string) (from Offsets, ours bool)
	// Lot gives link.Request.Lot.
	Lot func() uint64
	Log zerolog.Logger
}

// Read takes the home's messages until something fails. A *link.Stop says that records were missed.
func (in *Inbox) Read(ctx context.Context, control link.Control) error {
	client, err := in.Cluster.connect(ctx)
	if err == nil {
		err = in.Cluster.keep(ctx, client, in.Log, in.Topic, in.Layout.Partitions)
		client.Close()
	}
	if err != nil {
		return explainToMember(err)
	}
	t := &inboxTranslator{Inbox: in}
	r := &reader{
		cluster: in.Cluster, topic: in.Topic, start: link.Earliest, key: in.key("offsets"),
		control: unpositioned{control}, intake: in.Store, checkpoints: in.Store, translate: t.request, accepted: t.accepted,
	}
	err = r.session(ctx)
	if missed, ok := errors.AsType[*breach](asBreach(err)); ok {
		return &link.Stop{Reason: missed.cause}
	}
	return err
}

func (in *Inbox) key(name string) string { return "kafka/inbox/" + in.Topic + "/" + name }

// unpositioned leaves an operator's position to whoever runs all of a home's inboxes.
type unpositioned struct{ link.Control }

func (unpositioned) Position() *link.Position { return nil }

type inboxTranslator struct {
	*Inbox
	// assembled are the fragments that the last translation has made into messages.
	assembled []string
}

func (t *inboxTranslator) request(ctx context.Context, origin identity, records []*kgo.Record) (link.Request, error) {
	request := link.Request{Way: link.FromPeer, Name: t.Peer, Lot: t.Lot()}
	t.assembled = nil
	open := openUploads{}
	stored, err := loadCheckpoint(t.Store, t.key("uploads"), &open)
	if err != nil {
		return request, err
	}
	before := maps.Clone(open)
	for _, r := range records {
		head, err := t.readHead(r)
		if _, later := errors.AsType[laterFormat](err); later {
			return request, errLater(r, err)
		}
		if err != nil {
			if from, ours := t.Takes(""); ours && r.Offset >= from[r.Partition] {
				request.Messages = append(request.Messages, unreadable(origin, r, err))
			}
			continue
		}
		open.note(&head, r)
		if err := t.take(ctx, &request, &head, r); err != nil {
			return request, err
		}
	}
	if !maps.Equal(open, before) {
		request.Checkpoints = []link.Checkpoint{replacing(t.key("uploads"), stored, open)}
	}
	return request, nil
}

func (t *inboxTranslator) readHead(r *kgo.Record) (peerHead, error) {
	head, _, err := readPeerRecord(r)
	switch {
	case err != nil:
	case head.For != t.Layout.ID || head.Envelope == nil && head.Fragment == nil:
		err = errors.New("was not written by a member of this cluster")
	case CheckTopic(head.Node) != nil || len(head.Node) > 64:
		err = fmt.Errorf("names %.64q as its writer, which no member can be called", head.Node)
	}
	return head, err
}

func (t *inboxTranslator) take(ctx context.Context, request *link.Request, head *peerHead, r *kgo.Record) (err error) {
	if head.Envelope == nil {
		// A fragment before the recipient's offsets may belong to a message after them.
		if _, ours := t.Takes(head.To); ours {
			_, err = t.Store.Fragments().Append(ctx, t.key("upload/"+head.Fragment.Upload), head.Fragment.Offset, r.Value)
		}
		// Its message fails by its digest.
		if hop.CodeOf(err) == hop.TooLarge {
			return nil
		}
		return err
	}
	from, ours := t.Takes(head.Envelope.To)
	if !ours {
		return nil
	}
	message := link.Submission{Envelope: *head.Envelope, Node: head.Node}
	if head.Fragment != nil {
		t.assembled = append(t.assembled, t.key("upload/"+head.Fragment.Upload))
	}
	switch {
	case r.Offset < from[r.Partition]:
		return nil
	case head.Fragment == nil:
		message.Payload = link.Bytes(r.Value)
	default:
		message.Payload, err = t.Store.Fragments().Whole(ctx, t.assembled[len(t.assembled)-1])
	}
	request.Messages = append(request.Messages, message)
	return err
}

func (t *inboxTranslator) accepted(ctx context.Context) {
	for _, key := range t.assembled {
		_ = t.Store.Fragments().Drop(ctx, key) // What is not dropped expires.
	}
}

// Lag returns how many records, the markers of transactions included, wait to be read.
func (in *Inbox) Lag(ctx context.Context) (lag int64, err error) {
	client, err := in.Cluster.connect(ctx)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	extents, err := listExtents(ctx, client, topic{name: in.Topic, partitions: in.Layout.Partitions})
	if err != nil {
		return 0, err
	}
	cut, err := in.Cut()
	for partition, held := range extents {
		lag += max(held.end-max(held.start, cut.Passed[int32(partition)]), 0)
	}
	return lag, err
}
