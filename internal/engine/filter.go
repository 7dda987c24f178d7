package engine

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

// A filter is a subscription's. It is compiled when it is first needed, so that no stored one delays a start.
// A nil one takes every message.
type filter struct {
	text        string
	compiled    func() (link.Filter, error)
	mayReadBody bool
	// costly says that its last run cost too much for a sender to wait for.
	costly atomic.Bool
	// wasSlow says that its last run took as long as a costly one, whatever its price.
	wasSlow atomic.Bool
}

func (r *rules) newFilter(text string) *filter {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	compile := r.Subscribing.Compile
	return &filter{
		text:        text,
		compiled:    sync.OnceValues(func() (link.Filter, error) { return compile(text) }),
		mayReadBody: strings.Contains(text, "body"),
	}
}

// storedFilter is newFilter for one that nobody is about to compile. A long one takes too long for a sender to wait.
func (r *rules) storedFilter(text string) *filter {
	const long = 200
	f := r.newFilter(text)
	if f != nil {
		f.costly.Store(len(text) > long)
	}
	return f
}

// fault says why the filter does not compile. A stored one that an earlier release took then fails on every message.
func (f *filter) fault() error {
	if f == nil {
		return nil
	}
	if _, err := f.compiled(); err != nil {
		return hop.Errorf(hop.InvalidRequest, "the filter does not compile: %v", err)
	}
	return nil
}

// judge adds to the candidate's cost the run's price, or what its time is worth if that is more.
// The verdict is unknown if the candidate's patience ran out.
func (f *filter) judge(candidate *link.Candidate) verdict {
	if f == nil {
		return verdict{known: true, matches: true}
	}
	if err := f.fault(); err != nil {
		f.costly.Store(false)
		return verdict{known: true, err: err}
	}
	run, _ := f.compiled()
	costBefore, decodingBefore, began := candidate.Cost, candidate.Decoding, time.Now()
	matches, err := run(candidate)
	priced := candidate.Cost - costBefore
	measured := costOfTime(time.Since(began) - (candidate.Decoding - decodingBefore))
	candidate.Cost = costBefore + max(priced, measured)

	// A busy machine can hold up any run, so it takes two slow ones in a row.
	slow := measured >= costlyFrom
	wasSlow := f.wasSlow.Swap(slow)
	f.costly.Store(priced >= costlyFrom || slow && wasSlow)
	if errors.Is(err, link.ErrGaveUp) {
		return verdict{}
	}
	return verdict{known: true, matches: matches, err: err}
}

// compileFilters spares the first messages after a start that work, and names the filters that fail.
func (e *Engine) compileFilters(ctx context.Context) {
	for _, s := range e.rules().subscribers.byNumber {
		if ctx.Err() != nil {
			return
		}
		if err := s.filter.fault(); err != nil && !s.Deleted {
			e.log.Warn().Err(err).Str("subscription", s.Party+"/"+s.Name).Msg("a subscription copies nothing until its filter is changed")
		}
	}
}

// usualBody is the decoded size up to which a body needs no claim on memory.
const usualBody = 128 << 10

// roomForBody waits until a candidate's body may be decoded, which makes it many times its size.
// It fails once the candidate's patience is over, if that has one.
func (e *Engine) roomForBody(candidate *link.Candidate) (*memory.Claim, error) {
	size := decodedSize(candidate.Payload)
	if size <= usualBody {
		return nil, nil
	}
	ctx := context.Background()
	if candidate.Patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, candidate.Patience)
		defer cancel()
	}
	return e.memory.Filters.Claim(ctx, candidate.Envelope.To, size)
}

// decodedSize is about the most that a payload takes as decoded JSON.
func decodedSize(payload link.Payload) int64 {
	const perByte, perValue, perObject, worstPerByte = 3, 64, 320, 50
	if payload.Size() > link.MaxInline {
		return 0 // no filter reads it
	}
	data, inMemory := payload.Bytes()
	if !inMemory {
		return worstPerByte * payload.Size()
	}
	values := bytes.Count(data, []byte(",")) + bytes.Count(data, []byte("["))
	return int64(perByte*len(data) + perValue*values + perObject*bytes.Count(data, []byte("{")))
}
