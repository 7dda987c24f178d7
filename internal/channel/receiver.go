package channel

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// A receiver stores the batches of a peer's channel. All of its state is the mark in the store.
type receiver struct {
	*Config
	resendAsked func()
	// dropIdle may be nil.
	dropIdle func(context.Context)

	// gate is held while a batch is stored, which for a fragment takes several writes.
	gate   wake.Lock
	tidied bool
	moved  wake.Signal
}

func (r *receiver) key() string { return "hop/in/" + r.Peer }

func (r *receiver) fragmentKey(digest hop.Digest) string {
	return r.key() + "/" + hex.EncodeToString(digest[:])
}

func (r *receiver) ownsFragments(key string) bool { return strings.HasPrefix(key, r.key()+"/") }

// heard drops idle fragments, unless a batch is being stored. The mark goes on counting them, which their next fragment puts right.
func (r *receiver) heard(ctx context.Context) {
	if r.dropIdle == nil {
		return
	}
	select {
	case r.gate <- struct{}{}:
		defer r.gate.Unlock()
		r.dropIdle(ctx)
	default:
	}
}

// load returns the mark, and its stored form.
func (r *receiver) load() (mark Mark, stored []byte, err error) {
	if stored, err = r.Store.Load(r.key()); err != nil || len(stored) == 0 {
		return origin(r.Store.StoreID()), nil, err
	}
	if err := decoding.Unmarshal(stored, &mark); err != nil {
		return mark, nil, fmt.Errorf("reading the mark of the channel from %q: %w", r.Peer, err)
	}
	return mark, stored, nil
}

// report returns the mark, once no batch is half stored.
func (r *receiver) report(ctx context.Context) (Mark, error) {
	if err := r.gate.Acquire(ctx); err != nil {
		return Mark{}, err
	}
	defer r.gate.Unlock()
	mark, _, err := r.load()
	if err == nil && !r.tidied {
		// A crash may have come between storing a message and dropping its fragments.
		err = r.dropAssembled(ctx, mark)
	}
	r.tidied = err == nil
	return mark, err
}

// receive stores a batch and returns the mark that it leads to. Batches in flight travel on separate
// connections, so one that comes early waits for those before it.
func (r *receiver) receive(ctx context.Context, body *Body, limits Limits) (Mark, error) {
	var patience <-chan time.Time
	for {
		moved := r.moved.Wait()
		mark, err := r.receiveNow(ctx, body, limits)
		batch := body.Batch
		early := mark.isBehind(batch) && batch.Number-mark.Number <= uint64(limits.InFlight)
		if hop.CodeOf(err) != hop.OutOfOrder || !early {
			return mark, err
		}
		if patience == nil {
			patience = time.After(limits.Timeout)
		}
		select {
		case <-moved:
		case <-patience:
			return mark, err
		case <-ctx.Done():
			return mark, ctx.Err()
		}
	}
}

func (r *receiver) receiveNow(ctx context.Context, body *Body, limits Limits) (Mark, error) {
	if err := r.gate.Acquire(ctx); err != nil {
		return Mark{}, err
	}
	defer r.gate.Unlock()
	mark, stored, err := r.load()
	if err == nil {
		err = mark.admits(body.Batch)
	}
	if err != nil {
		return mark, err
	}
	// Checking a large payload can outlast its request. Giving up then would fail every retry alike.
	ctx = context.WithoutCancel(ctx)
	next, err := r.store(ctx, body, limits, mark, stored)
	if missing, ok := errors.AsType[*fragmentsMissing](err); ok {
		if mark, err = r.touch(ctx, mark, Fragment{Digest: missing.digest}, limits); err != nil {
			return mark, err
		}
		if err := r.Store.Save(ctx, link.Checkpoint{Key: r.key(), Old: stored, New: marshal(mark)}); err != nil {
			return mark, err
		}
		return mark, hop.Errorf(hop.OutOfOrder, "%v", missing)
	}
	if err != nil {
		return mark, err
	}
	r.moved.Fire()
	if next.Resend != mark.Resend {
		r.resendAsked()
	}
	if next.Partial != mark.Partial {
		r.tidied = r.dropAssembled(ctx, next) == nil
	}
	return next, nil
}

// isBehind reports whether other batches of its channel have to be stored before b.
func (m Mark) isBehind(b *Batch) bool { return b.Channel == m.Channel && b.Number > m.Number+1 }

func (m Mark) admits(b *Batch) error {
	switch {
	case b.Channel == m.Channel && b.Number <= m.Number:
		return hop.Errorf(hop.OutOfOrder, "batch %d is a replay: the channel has come to batch %d", b.Number, m.Number)
	case !b.opens() && b.Channel != m.Channel:
		return hop.Errorf(hop.OutOfOrder, "the batch is of channel %x, which is not the open one", b.Channel)
	case b.Follows != m.Batch || !b.opens() && b.Number != m.Number+1:
		return hop.Errorf(hop.OutOfOrder, "the batch follows %x, but the last one stored is %x", b.Follows, m.Batch)
	}
	return nil
}

// fragmentsMissing says that the mark counts more of a payload than is held undamaged.
type fragmentsMissing struct{ digest hop.Digest }

func (*fragmentsMissing) Error() string { return "the earlier fragments of the payload are not held" }

// store writes a batch's messages and outcomes together with the mark. A mark that survived a crash
// alone would make the sender forget what we had lost.
func (r *receiver) store(ctx context.Context, body *Body, limits Limits, mark Mark, stored []byte) (next Mark, err error) {
	batch := body.Batch
	next = Mark{batch.ID, batch.Channel, batch.Number, batch.Position, mark.Resend, mark.Partial, mark.Earlier}
	if batch.opens() && batch.Resend {
		next.Resend = batch.ID
	}
	if next, err = r.abandon(ctx, next, batch.Abandoned); err != nil {
		return next, err
	}
	if batch.Fragment != nil {
		if next, err = r.addFragment(ctx, next, *batch.Fragment, body.Data, limits); err != nil {
			return next, err
		}
	}
	request := link.Request{
		Way: link.FromPeer, Name: r.Peer, HoldsBack: limits.HoldsBack, Largest: limits.Message,
		Outcomes: body.Outcomes, Messages: make([]link.Submission, len(body.Messages)),
	}
	for i, m := range body.Messages {
		if m.Payload == nil {
			if m.Payload, err = r.assemble(ctx, mark, &m.Envelope); err != nil {
				return next, err
			}
			if next, err = r.touch(ctx, next, Fragment{Digest: m.Digest}, limits); err != nil {
				return next, err
			}
		}
		request.Messages[i] = link.Submission{Envelope: m.Envelope, Payload: m.Payload}
		if m.Payload.Size() > limits.Message {
			request.Messages[i].Fault = errOverLimit(m.Payload.Size(), limits)
		}
	}
	request.Checkpoints = []link.Checkpoint{{Key: r.key(), Old: stored, New: marshal(next)}}
	if _, err = r.Store.Accept(ctx, request); errors.Is(err, link.ErrStale) {
		err = hop.Errorf(hop.OutOfOrder, "another batch was stored first")
	}
	// A store that refuses a damaged payload needs all of its fragments again.
	assembled := slices.IndexFunc(body.Messages, func(m Message) bool { return m.Payload == nil })
	if hop.CodeOf(err) == hop.DigestMismatch && assembled >= 0 {
		err = &fragmentsMissing{body.Messages[assembled].Digest}
	}
	return next, err
}

func errOverLimit(size int64, limits Limits) *hop.Error {
	return hop.Errorf(hop.TooLarge, "the payload has %d bytes, and the peers have agreed on at most %d", size, limits.Message)
}

// addFragment returns the mark with the fragment counted. Beginning a payload may drop the oldest other.
func (r *receiver) addFragment(ctx context.Context, mark Mark, at Fragment, data []byte, limits Limits) (Mark, error) {
	switch {
	case at.Offset > limits.Message-int64(len(data)):
		return mark, hop.Errorf(hop.TooLarge, "the fragment ends beyond the %d bytes that a payload may have", limits.Message)
	case at.Offset == 0:
		if err := r.dropStale(ctx, mark, at.Digest); err != nil {
			return mark, err
		}
	case at.Offset != mark.partials().held(at.Digest):
		return mark, hop.Errorf(hop.OutOfOrder, "the fragment does not begin where the last one ended")
	}
	end := Fragment{at.Digest, at.Offset + int64(len(data))}
	next, err := r.touch(ctx, mark, end, limits)
	if err != nil {
		return mark, err
	}
	held, err := r.Fragments.Append(ctx, r.fragmentKey(at.Digest), at.Offset, data)
	if err == nil && held < end.Offset {
		err = &fragmentsMissing{at.Digest}
	}
	return next, err
}

// abandon returns the mark without some payloads, once their fragments are dropped.
func (r *receiver) abandon(ctx context.Context, mark Mark, digests []hop.Digest) (Mark, error) {
	for _, digest := range digests {
		if err := r.dropStale(ctx, mark, digest); err != nil {
			return mark, err
		}
		mark = mark.withPartials(mark.partials().without(digest))
	}
	return mark, nil
}

// dropStale drops what the mark counts of a payload that begins again, or is abandoned.
func (r *receiver) dropStale(ctx context.Context, mark Mark, digest hop.Digest) error {
	if !slices.ContainsFunc(mark.partials(), func(f Fragment) bool { return f.Digest == digest }) {
		return nil
	}
	return r.Fragments.Drop(ctx, r.fragmentKey(digest))
}

// touch returns the mark with a payload going on at some place, once the fragments that this displaces are dropped.
func (r *receiver) touch(ctx context.Context, mark Mark, at Fragment, limits Limits) (Mark, error) {
	kept, dropped := mark.partials().touch(at, limits)
	for _, f := range dropped {
		if err := r.Fragments.Drop(ctx, r.fragmentKey(f.Digest)); err != nil {
			return mark, err
		}
	}
	return mark.withPartials(kept), nil
}

// assemble returns the payload that came in fragments. The store compares its digest with the envelope's.
func (r *receiver) assemble(ctx context.Context, mark Mark, envelope *hop.Envelope) (link.Payload, error) {
	if envelope.Size <= 0 || mark.partials().held(envelope.Digest) != envelope.Size {
		return nil, hop.Errorf(hop.OutOfOrder, "the message came before the last fragment of its payload")
	}
	payload, err := r.Fragments.Whole(ctx, r.fragmentKey(envelope.Digest))
	if err == nil && payload.Size() != envelope.Size {
		err = &fragmentsMissing{envelope.Digest}
	}
	return payload, err
}

// dropAssembled drops the fragments of the payload that last became a message.
func (r *receiver) dropAssembled(ctx context.Context, mark Mark) error {
	if mark.Partial == (Fragment{}) || mark.Partial.Offset > 0 {
		return nil
	}
	return r.Fragments.Drop(ctx, r.fragmentKey(mark.Partial.Digest))
}
