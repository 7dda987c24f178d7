package kafka

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

const (
	// A session's transactions start small and grow, so that a run of refused records does not have
	// a large batch searched for each.
	firstWindow, maxWindow = 512, 8192
	windowGrowth           = 4
	bytesPerWindowSlot     = 1 << 10

	// readAheadFrom is the size of batch that shows a busy link. Below it, a batch that was read early
	// would only make the messages that just missed it wait for a further transaction.
	readAheadFrom = firstWindow

	// A transaction costs the broker as much as hundreds of records. So a busy link that has caught
	// up lets messages gather, for a time that grows with its last batch.
	gatherPerMessage, maxGather = 100 * time.Microsecond, 50 * time.Millisecond
)

// A feed is a session's use of its queue. Taking a batch and confirming one each wait for the disk,
// so it lets them overlap with transactions. That is safe because Kafka's mark, wherever a crash
// leaves it, lies between what was confirmed and what was taken.
type feed struct {
	stream link.Stream
	pace   *pace
	window int
	// large is link.Limit.Large.
	large int64
	// most and onLine, unless zero, bound the bytes of a batch: for the peer's room, and for a slow line.
	most, onLine int64
	// lead is how long it lately took to take a batch.
	lead time.Duration
	// gather is how much longer than usual the next transaction waits.
	gather time.Duration
	// refusing, if set, picks messages that the queue is to make dead letters in place of offering them.
	refusing func(*link.Message) *hop.Error
	// maxSize is link.Limit.MaxSize.
	maxSize func(to string) int64

	// Each of these is nil unless that work is under way.
	ahead      chan taken
	confirming chan error
}

type taken struct {
	messages []link.Message
	err      error
}

func (f *feed) limit() link.Limit {
	bytes := min(int64(f.window)*bytesPerWindowSlot, f.pace.transactionBytes(), cmp.Or(f.most, math.MaxInt64), cmp.Or(f.onLine, math.MaxInt64))
	return link.Limit{Messages: f.window, Large: f.large, Bytes: bytes, Refuse: f.refusing, MaxSize: f.maxSize}
}

func (f *feed) widen() { f.window = min(f.window*windowGrowth, maxWindow) }

// next returns the next batch, which is empty if the queue is.
func (f *feed) next(ctx context.Context) ([]link.Message, error) {
	if f.ahead != nil {
		batch := <-f.ahead
		if f.ahead = nil; len(batch.messages) > 0 || batch.err != nil {
			return batch.messages, batch.err
		}
	}
	began := time.Now()
	messages, err := f.stream.Next(ctx, f.limit())
	if len(messages) > 0 {
		f.lead = (3*f.lead + min(time.Since(began), transactionPause)) / 4
	}
	return messages, err
}

// nextFor takes the next batch as late as it can be ready for p's next transaction.
func (f *feed) nextFor(ctx context.Context, p *producer) ([]link.Message, error) {
	if err := p.pause(ctx, f.lead-f.gather); err != nil {
		return nil, err
	}
	messages, err := f.next(ctx)
	f.gather = gatherAfter(len(messages), payloadBytes(messages), f.limit())
	return messages, err
}

// gatherAfter is zero after a batch that may have been cut short by its limit, and so have left a backlog.
func gatherAfter(messages int, bytes int64, limit link.Limit) time.Duration {
	if messages >= limit.Messages || bytes+int64(messages)*bytesPerWindowSlot >= limit.Bytes/2 {
		return 0
	}
	return max(min(time.Duration(messages)*gatherPerMessage, maxGather)-transactionPause, 0)
}

func payloadBytes(messages []link.Message) (bytes int64) {
	for i := range messages {
		bytes += messages[i].Size
	}
	return bytes
}

// readAhead begins to take the batch after current, if the link is busy.
func (f *feed) readAhead(ctx context.Context, current []link.Message) {
	if f.ahead != nil || len(current) < readAheadFrom && payloadBytes(current) < readAheadFrom*bytesPerWindowSlot/2 {
		return
	}
	ahead, limit := make(chan taken, 1), f.limit()
	f.ahead = ahead
	go func() {
		messages, err := f.stream.Next(ctx, limit)
		ahead <- taken{messages, err}
	}()
}

// confirm begins to confirm. Its error is that of the confirmation before.
func (f *feed) confirm(ctx context.Context, through uint64) error {
	if err := f.confirmed(); err != nil {
		return err
	}
	confirming := make(chan error, 1)
	f.confirming = confirming
	go func() { confirming <- f.stream.Confirm(ctx, through) }()
	return nil
}

// confirmed waits for the confirmation under way.
func (f *feed) confirmed() (err error) {
	if f.confirming != nil {
		err, f.confirming = <-f.confirming, nil
	}
	return err
}

// settle waits for all that is under way, and drops what was read ahead. The caller then moves the
// queue back, or leaves that to the next session.
func (f *feed) settle() error {
	if f.ahead != nil {
		<-f.ahead
		f.ahead = nil
	}
	return f.confirmed()
}

// refuse makes a dead letter of a message that is in no transaction. The queue offers the later ones again.
func (f *feed) refuse(ctx context.Context, m *link.Message, why *hop.Error) error {
	if err := f.settle(); err != nil {
		return err
	}
	f.window = 1
	return f.stream.Refuse(ctx, m.Number, why)
}

// refuseEach refuses m, and has the queue refuse the later messages for which why gives a reason.
func (f *feed) refuseEach(ctx context.Context, m *link.Message, why func(*link.Message) *hop.Error) error {
	if err := f.settle(); err != nil {
		return err
	}
	f.refusing = why
	f.widen()
	return f.stream.Refuse(ctx, m.Number, why(m))
}
