package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// maxSpans bounds the checkpoint, which is written with each batch. Beyond it the source waits as a whole.
const maxSpans = 1024

// deferrals are the records that a source has passed over, because their recipients had no room.
// Their JSON is a stored format.
type deferrals struct {
	identity
	routing
	Spans  []span `json:"spans"`
	Losses []loss `json:"losses,omitempty"`
}

// A routing is how records name their recipients. Spans keep the one that they were made by, so that a
// changed configuration cannot hide their records.
type routing struct {
	Header   string `json:"header"`
	Fallback string `json:"fallback"`
}

func (r routing) keyOf(record *kgo.Record) spanKey {
	return spanKey{validName(cmp.Or(string(header(record, r.Header)), r.Fallback)), record.Partition}
}

// A span holds one recipient's records in one partition, from the offset Next to Last. While it lasts,
// all later ones join it, which keeps their order.
type span struct {
	spanKey
	Next int64 `json:"next"`
	Last int64 `json:"last"`
	// Epoch is the leader epoch at Last, and Time the timestamp at Next.
	Epoch   int32     `json:"epoch"`
	Time    time.Time `json:"time"`
	Records int64     `json:"records"`
	// Counted says that Records is exact. It is an upper bound once offsets have left the span unread.
	Counted bool `json:"counted,omitempty"`
	// Passes is how many of the partition's passes the span has taken into account.
	Passes int `json:"passes,omitempty"`
	// Holder had the recipient's name when the records from the offset HolderFrom on were noted.
	// Those before it were for an earlier party.
	Holder     link.Holder `json:"holder,omitempty"`
	HolderFrom int64       `json:"holder_from,omitempty"`
	// Skips are the offsets that an operator's positions have passed over while the span lasted.
	Skips []skip `json:"skips,omitempty"`
}

// A skip is the offsets from First up to, but without, End.
type skip struct {
	First int64 `json:"first"`
	End   int64 `json:"end"`
}

func (s span) holds(offset int64) bool {
	skipped := slices.ContainsFunc(s.Skips, func(k skip) bool { return k.First <= offset && offset < k.End })
	return s.Next <= offset && offset <= s.Last && !skipped
}

func (s span) holderAt(offset int64) link.Holder {
	if offset < s.HolderFrom {
		return link.FirstHolder
	}
	return s.Holder
}

// goingOnAt returns the span once the reader goes on at an offset. If a position has just moved the reader
// ahead, the next record that joins the span must not bring along those that were passed over.
func (s span) goingOnAt(offset int64, read history) span {
	if offset <= s.Last {
		s.Last, s.Counted = offset-1, false
	}
	s.Passes = len(read.Passes)
	s.Skips = slices.DeleteFunc(slices.Clone(s.Skips), func(k skip) bool { return k.First > s.Last || k.End <= s.Next })
	if moves := len(read.Passes); moves > 0 && read.Passes[moves-1].Offset > s.Last && offset > s.Last+1 {
		s.Skips = append(s.Skips, skip{s.Last + 1, offset})
	}
	return s
}

type spanKey struct {
	To        string `json:"to"`
	Partition int32  `json:"partition"`
}

type spans map[spanKey]span

func (all spans) add(key spanKey, r *kgo.Record, read history, holder link.Holder) {
	s, open := all[key]
	if !open {
		s = span{spanKey: key, Next: r.Offset, Time: r.Timestamp, Counted: true, Passes: len(read.Passes)}
	}
	if holder > s.Holder {
		s.Holder, s.HolderFrom = holder, r.Offset
	}
	s.Last, s.Epoch = r.Offset, r.LeaderEpoch
	s.Records++
	all[key] = s
}

// put stores a span, or ends one that holds nothing.
func (all spans) put(s span) {
	if s.Next > s.Last {
		delete(all, s.spanKey)
		return
	}
	if !s.Counted {
		s.Records = min(max(s.Records, 1), s.Last-s.Next+1)
	}
	all[s.spanKey] = s
}

func (all spans) oldestFirst() []span {
	return slices.SortedFunc(maps.Values(all), func(a, b span) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.To, b.To), cmp.Compare(a.Partition, b.Partition))
	})
}

// A deferrer lets a source go on while some recipients have no room. It notes where their records are
// in the same write as the offsets that pass them, and reads them again when there is room.
type deferrer struct {
	source *Source
	reader *reader
	intake link.SourceIntake
	ends   *endKeeper
	// opened fires when there is a span where there was none.
	opened wake.Signal

	// mu is held from deciding on a batch until it is stored, since the reader and catchUp both move spans.
	mu      wake.Lock
	origin  identity
	routing routing
	// spans and losses are replaced, never changed, and stored is the checkpoint that holds them.
	spans  spans
	losses []loss
	stored []byte
	// retention is how long the topic keeps a record, or zero if for ever.
	retention time.Duration
}

func (d *deferrer) key() string { return link.SourceDeferred + d.source.Topic + "/" + d.source.Name }

func (d *deferrer) load() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var known deferrals
	if d.stored, err = loadCheckpoint(d.reader.checkpoints, d.key(), &known); err != nil {
		return err
	}
	d.origin, d.routing, d.spans, d.losses = known.identity, known.routing, spans{}, known.Losses
	for _, s := range known.Spans {
		d.spans[s.spanKey] = s
	}
	d.show()
	return nil
}

// beside catches up for as long as the reader reads on from where it has located itself.
func (d *deferrer) beside(ctx context.Context, read func(context.Context) error) error {
	located := d.reader.progress
	if err := d.load(); err != nil {
		return err
	}
	if err := d.endAt(ctx, located); err != nil {
		return err
	}
	both, cancel := context.WithCancelCause(ctx)
	var catchingUp sync.WaitGroup
	first := newFirstRound()
	d.reader.companion = first
	catchingUp.Go(func() { cancel(d.catchUp(both, located, first)) })
	defer catchingUp.Wait()
	defer cancel(nil)
	err := read(both)
	if errors.Is(err, context.Canceled) {
		return cmp.Or(context.Cause(both), err)
	}
	return err
}

// endAt gives up the parts of spans that the reader will come to itself, and notes what went with an
// earlier topic or a cut.
func (d *deferrer) endAt(ctx context.Context, located progress) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	kept, losses := spans{}, slices.Clone(d.losses)
	for _, s := range d.spans.oldestFirst() {
		if !d.origin.matches(located.identity) {
			losses = append(losses, d.lossBetween(s, s.Next, s.Last, "another topic took the place of the one with the records"))
			continue
		}
		at, read := located.Partitions[s.Partition], located.Histories[s.Partition]
		if first, cut := s.firstCut(at, read); cut {
			losses = append(losses, d.lossBetween(s, first, s.Last, "a cut of the partition may have taken any of the records"))
			s.Counted = false
		}
		s = s.goingOnAt(at.Offset, read)
		if at.Epoch == noEpoch {
			s.Epoch = noEpoch
		}
		kept.put(s)
	}
	d.origin = located.identity
	if len(d.spans) == 0 {
		return nil
	}
	return d.commit(ctx, link.Request{Way: link.FromSource, Name: d.source.Name}, kept, losses)
}

// commit stores a request, and the spans and losses that are left with it.
func (d *deferrer) commit(ctx context.Context, request link.Request, left spans, losses []loss) error {
	checkpoint := link.Checkpoint{Key: d.key(), Old: d.stored}
	if len(left) > 0 || len(losses) > 0 {
		checkpoint = replacing(d.key(), d.stored, deferrals{d.origin, d.routing, left.oldestFirst(), losses})
	}
	changed := !bytes.Equal(checkpoint.New, d.stored)
	if changed {
		request.Checkpoints = append(slices.Clip(request.Checkpoints), checkpoint)
	}
	if _, err := d.intake.Accept(ctx, request); err != nil || !changed {
		return err
	}
	if len(d.spans) == 0 {
		d.opened.Fire()
	}
	d.spans, d.losses, d.stored = left, losses, checkpoint.New
	d.show()
	return nil
}

// accept stores the reader's request, which has a message for each record, without those that have to wait.
// It refuses the first record for which no span is left.
func (d *deferrer) accept(ctx context.Context, request link.Request, records []*kgo.Record) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := request.Messages
	// refusedAt gives the first record of each recipient that had no room.
	refusedAt := map[string]int{}
	var refusal *link.MessageError
	if len(d.spans) == 0 {
		d.routing = routing{d.source.ToHeader, d.source.To}
		_, err := d.intake.Accept(ctx, request)
		refusal = overQuota(err)
		if refusal == nil || d.source.ToHeader == "" {
			return err
		}
		for _, index := range lastFirst(refusal) {
			refusedAt[d.routing.keyOf(records[index]).To] = index
		}
	}
	holders, err := d.holdersOf(records)
	if err != nil {
		return err
	}
	for {
		left := maps.Clone(d.spans)
		var offered []int
		request.Messages = nil
		for i, r := range records {
			key := d.routing.keyOf(r)
			_, waits := left[key]
			if first, refused := refusedAt[key.To]; waits || refused && i >= first {
				if !waits && len(left) >= maxSpans {
					return &link.MessageError{Index: i, Err: refusal.Err}
				}
				left.add(key, r, d.reader.progress.Histories[r.Partition], holders[key.To])
				continue
			}
			offered = append(offered, i)
			request.Messages = append(request.Messages, all[i])
		}
		err := d.commit(ctx, request, left, d.losses)
		refusal = overQuota(err)
		if refusal == nil {
			return err
		}
		for _, index := range lastFirst(refusal) {
			refusedAt[d.routing.keyOf(records[offered[index]]).To] = offered[index]
		}
	}
}

func (d *deferrer) holdersOf(records []*kgo.Record) (holders map[string]link.Holder, err error) {
	holders = map[string]link.Holder{}
	for _, r := range records {
		to := d.routing.keyOf(r).To
		if _, asked := holders[to]; asked {
			continue
		}
		if holders[to], err = d.intake.Holder(d.source.From, to); err != nil {
			return nil, err
		}
	}
	return holders, nil
}

// overQuota returns nil unless a message had a request refused for its quota.
func overQuota(err error) *link.MessageError {
	which, ok := errors.AsType[*link.MessageError](err)
	if !ok || hop.CodeOf(err) != hop.QuotaExceeded {
		return nil
	}
	return which
}

// lastFirst returns the messages that had no room. In that order, the earliest of a span is the one that stays noted.
func lastFirst(refusal *link.MessageError) []int {
	indexes := append([]int{refusal.Index}, refusal.AlsoFull...)
	slices.Reverse(indexes)
	return indexes
}

func (d *deferrer) show() {
	var shown []link.Deferred
	index := map[string]int{}
	for _, s := range d.spans.oldestFirst() {
		if i, listed := index[s.To]; listed {
			shown[i].Records += s.Records
			continue
		}
		one := link.Deferred{To: s.To, Records: s.Records, Oldest: s.Time.UTC()}
		if d.retention > 0 {
			one.Expires = one.Oldest.Add(d.retention)
		}
		index[s.To] = len(shown)
		shown = append(shown, one)
	}
	for _, lost := range d.losses {
		if _, listed := index[lost.To]; !listed {
			index[lost.To] = len(shown)
			shown = append(shown, link.Deferred{To: lost.To, Oldest: lost.Time.UTC()})
		}
		shown[index[lost.To]].Records += lost.Records
	}
	d.intake.ShowDeferred(d.source.Name, shown)
}
