package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A Bulk names the messages of an action on many. Their order, and repeats among them, mean nothing.
type Bulk struct {
	Messages []Ref `json:"messages"`
	// Key, if set, names a replay. Repeating one that broke off then replays nothing twice.
	Key string `json:"key,omitempty"`
}

// A BulkResult says what became of each message of a Bulk.
type BulkResult struct {
	Done    int           `json:"done"`
	Refused []BulkRefusal `json:"refused"`
}

// A BulkRefusal says why an action did not fit one message.
type BulkRefusal struct {
	Ref
	Code   hop.Code `json:"code"`
	Detail string   `json:"detail"`
}

// RetryEach is Retry for many messages.
func (e *Engine) RetryEach(ctx context.Context, actor string, bulk Bulk) (BulkResult, error) {
	return e.each(bulk, earliestFirst, func(ref Ref) error { return e.Retry(ctx, actor, ref) })
}

// DiscardEach is Discard for many messages. It begins at the end of a group: discarding the dead letter
// at its head would let the followers out before their turn to be discarded had come.
func (e *Engine) DiscardEach(ctx context.Context, actor string, bulk Bulk) (BulkResult, error) {
	return e.each(bulk, latestFirst, func(ref Ref) error { return e.Discard(ctx, actor, ref) })
}

// ReplayEach is Replay for many messages, which keep the order that they had.
func (e *Engine) ReplayEach(ctx context.Context, actor string, bulk Bulk) (BulkResult, error) {
	refs, err := e.inOrder(bulk.Messages, earliestFirst)
	if err == nil {
		err = e.checkPassedOrder(refs)
	}
	if err != nil {
		return BulkResult{}, err
	}
	key := cmp.Or(bulk.Key, rand.Text())
	return e.each(bulk, earliestFirst, func(ref Ref) error {
		_, err := e.replayOnce(ctx, actor, ref, key)
		return err
	})
}

type direction int

const (
	earliestFirst direction = 1
	latestFirst   direction = -1
)

// each goes on past a refusal, and ends at a fault of the node.
func (e *Engine) each(bulk Bulk, order direction, act func(Ref) error) (BulkResult, error) {
	result := BulkResult{Refused: []BulkRefusal{}}
	refs, err := e.inOrder(bulk.Messages, order)
	if err != nil {
		return result, err
	}
	for _, ref := range refs {
		switch err := act(ref); {
		case err == nil:
			result.Done++
		case hop.CodeOf(err) == hop.Unavailable, hop.CodeOf(err) == "":
			return result, err
		default:
			result.Refused = append(result.Refused, BulkRefusal{ref, hop.CodeOf(err), asError(err).Detail})
		}
	}
	return result, nil
}

// inOrder sorts messages by their positions, and drops repeats.
func (e *Engine) inOrder(refs []Ref, order direction) ([]Ref, error) {
	positions, err := e.positions(refs)
	return slices.SortedFunc(maps.Keys(positions), func(a, b Ref) int {
		return cmp.Or(int(order)*cmp.Compare(positions[a], positions[b]), a.Compare(b))
	}), err
}

// positions gives zero for a message that is not kept.
func (e *Engine) positions(refs []Ref) (map[Ref]uint64, error) {
	positions := map[Ref]uint64{}
	return positions, e.view(func(r store.Reader) {
		for _, ref := range refs {
			positions[ref] = 0
			if identity := r.Identity(ref); identity != nil {
				if record := r.Record(identity.Place); record != nil {
					positions[ref] = record.Position
				}
			}
		}
	})
}
