package engine

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A filter is a subscription's. It is compiled when it is first needed, so that no stored one delays a start.
// A nil one takes every message.
type filter struct {
	compiled    func() (link.Filter, error)
	mayReadBody bool
}

func (r *rules) newFilter(text string) *filter {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	compile := r.Subscribing.Compile
	return &filter{
		compiled:    sync.OnceValues(func() (link.Filter, error) { return compile(text) }),
		mayReadBody: strings.Contains(text, "body"),
	}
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

func (f *filter) judge(candidate *link.Candidate) verdict {
	if f == nil {
		return verdict{known: true, matches: true}
	}
	if err := f.fault(); err != nil {
		return verdict{known: true, err: err}
	}
	run, _ := f.compiled()
	matches, err := run(candidate)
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

// judgeInTurn runs a judgement, for a caller other than the writer. A decoded body is many times its size,
// so it waits for room. That wait is short, because filters do bounded work.
func (e *Engine) judgeInTurn(j *judgement, candidate *link.Candidate, mostCost int) (finished bool) {
	const usual = 128 << 10
	if slices.ContainsFunc(j.audience, func(s *subscriber) bool { return s.filter != nil && s.filter.mayReadBody }) {
		if size := decodedSize(candidate.Payload); size > usual {
			claim, _ := e.memory.Filters.Claim(context.Background(), j.record.Envelope.To, size) // only a context can make it fail
			defer claim.Release()
		}
	}
	return j.run(candidate, mostCost)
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
