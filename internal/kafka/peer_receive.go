package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A peerReceiver translates the records that a peer wrote.
type peerReceiver struct {
	*Peer
	epoch string
	// newGreeting says that the last translation holds one.
	newGreeting bool
	// ended are the peer's earlier epochs of which the last translation has read the last record.
	ended []string
	// dropIdle is for the uploads of an older node, which does not say when it gives one up.
	dropIdle func(context.Context)
}

func (p *Peer) newReader(epoch string) *reader {
	in := &peerReceiver{Peer: p, epoch: epoch, dropIdle: p.store.IdleFragments(p.isOlderUpload)}
	return &reader{
		cluster: p.out.cluster, topic: p.options.Receive, start: link.Latest, key: p.key("offsets"),
		control: readerControl{p.health}, intake: &roomIntake{PeerStore: p.store, peer: p}, checkpoints: p.store,
		translate: in.request, accepted: in.accepted,
	}
}

func (in *peerReceiver) request(ctx context.Context, origin identity, records []*kgo.Record) (link.Request, error) {
	request := link.Request{Way: link.FromPeer, Name: in.options.Name, Messages: make([]link.Submission, 0, len(records))}
	in.newGreeting = false
	serials, ended, err := in.checkSerials(records)
	if err != nil {
		return request, err
	}
	request.Checkpoints, in.ended = []link.Checkpoint{serials}, ended
	var last *greeting
	for _, r := range records {
		head, outcomes, err := readPeerRecord(r)
		if err == nil && head.Node != in.options.Name {
			err = fmt.Errorf("was written by node %.64q, not by peer %q", head.Node, in.options.Name)
		}
		_, later := errors.AsType[laterFormat](err)
		switch {
		case later:
			return request, errLater(r, err)
		case err != nil:
			request.Messages = append(request.Messages, unreadable(origin, r, err))
		case head.Greeting != nil:
			last = head.Greeting
		case head.Abandoned != "":
			request.Assembled = append(request.Assembled, in.uploadKey(head.Abandoned))
		case head.Outcomes:
			request.Outcomes = append(request.Outcomes, outcomes...)
		case head.For != in.epoch:
			// The peer sends it again once it has this epoch's greeting, unless it has an outcome.
		case head.Fragment == nil:
			request.Messages = append(request.Messages, link.Submission{Envelope: *head.Envelope, Payload: link.Bytes(r.Value)})
		case head.Envelope == nil:
			if err := in.addFragment(ctx, head.Fragment, r); err != nil {
				return request, err
			}
		default:
			payload, err := in.assemble(ctx, head.Fragment, r)
			if err != nil {
				return request, err
			}
			request.Messages = append(request.Messages, link.Submission{Envelope: *head.Envelope, Payload: payload})
			request.Assembled = append(request.Assembled, in.uploadKey(head.Fragment.Upload))
		}
	}
	if last == nil {
		return request, nil
	}
	known, stored, err := in.farGreeting()
	if in.newGreeting = !known.equals(*last); in.newGreeting {
		request.Checkpoints = append(request.Checkpoints, replacing(in.key("greeting"), stored, *last))
	}
	return request, err
}

// addFragment syncs a fragment before the offset that passes it, so after a crash it may come again.
func (in *peerReceiver) addFragment(ctx context.Context, f *fragment, r *kgo.Record) error {
	held, err := in.store.Fragments().Append(ctx, in.uploadKey(f.Upload), f.Offset, r.Value)
	switch {
	case hop.CodeOf(err) == hop.TooLarge:
		// The next greeting names the limit, so the peer keeps the message as a dead letter.
		return &breach{describeRecord(r) + " belongs to a payload that is larger than this node now takes", lostInKafka}
	case err == nil && held < f.Offset+int64(len(r.Value)):
		return fragmentsMissing(r)
	}
	return err
}

// assemble returns the payload that came in fragments. The engine compares its digest with the envelope's.
func (in *peerReceiver) assemble(ctx context.Context, end *fragment, r *kgo.Record) (link.Payload, error) {
	payload, err := in.store.Fragments().Whole(ctx, in.uploadKey(end.Upload))
	if err == nil && payload.Size() != end.Offset {
		err = fragmentsMissing(r)
	}
	return payload, err
}

func fragmentsMissing(r *kgo.Record) *breach {
	return &breach{describeRecord(r) + " follows fragments that are not held", lostInKafka}
}

func (in *peerReceiver) accepted(ctx context.Context) {
	for _, epoch := range in.ended {
		// If this fails, the fragments still go when their time is up.
		_ = in.store.DropFragments(ctx, in.uploadKey(uploadPrefix(epoch)))
	}
	in.dropIdle(ctx)
	if in.newGreeting {
		in.noteGreeting()
	}
}

// isOlderUpload reports whether a key is that of one of the peer's uploads whose id names no epoch.
func (p *Peer) isOlderUpload(key string) bool {
	id, ours := strings.CutPrefix(key, p.uploadKey(""))
	return ours && !strings.Contains(id, uploadPrefix(""))
}

// noteGreeting has the sender take up the stored greeting.
func (p *Peer) noteGreeting() {
	select {
	case p.greeted <- struct{}{}:
	default:
	}
}
