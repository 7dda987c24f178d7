package engine

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/store"
)

// A DryRun is what a filter would have made of some of the messages that are kept.
type DryRun struct {
	Examined int `json:"examined"`
	Matched  int `json:"matched"`
	Failed   int `json:"failed"`
	// Items are the messages that matched, and those on which the filter failed, oldest first.
	Items []Trial `json:"items"`
	Next  string  `json:"next"`
}

// A Trial is one message of a dry run.
type Trial struct {
	Ref
	Group    string    `json:"group,omitempty"`
	Type     string    `json:"type,omitempty"`
	StoredAt time.Time `json:"stored_at"`
	Position uint64    `json:"position"`
	Error    string    `json:"error,omitempty"`
}

// Bounds on one page of a dry run.
const (
	maxDryRunSteps = 20
	maxDryRunTime  = 2 * time.Second
)

// dryRunPatience is how long a dry run waits for its turn.
const dryRunPatience = 15 * time.Second

// awaitDryRunTurn lets one dry run go on at a time, so that their memory needs no claim which a batch would wait for.
func (e *Engine) awaitDryRunTurn(ctx context.Context, party string) (*memory.Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, dryRunPatience)
	defer cancel()
	return e.dryRuns.Claim(ctx, party, 1)
}

// DryRun tries a filter on a recipient's messages that are queued or retained, and changes nothing.
func (e *Engine) DryRun(ctx context.Context, party, recipient, text string, paging Paging) (run DryRun, err error) {
	turn, err := e.awaitDryRunTurn(ctx, party)
	if err != nil {
		return run, err
	}
	defer turn.Release()
	// The party's rights may have changed while it waited.
	rules := e.rules()
	if err := cmp.Or(checkName("recipient", recipient), rules.checkReads(party, recipient)); err != nil {
		return run, err
	}
	// Compiling and reading count as work too. A caller that hangs up does not shorten the rest.
	workingSince := time.Now()
	rest := func() {
		e.filterPace.rest(e.draining, time.Since(workingSince))
		workingSince = time.Now()
	}
	defer rest()
	filter := rules.newFilter(text)
	if err := filter.fault(); err != nil {
		return run, err
	}
	after, err := strconv.ParseUint(cmp.Or(paging.After, "0"), 10, 63)
	if err != nil {
		return run, errBadPage()
	}
	// What an earlier party of the name could read, under any recipient's name, is not this one's to see.
	// Nor is what an earlier recipient was sent, since a reader may have come with the later one.
	isParty := party != Operator
	if rules.isPassing(party) || isParty && rules.isPassing(recipient) {
		return DryRun{Items: []Trial{}}, nil
	}
	var hiddenUntil store.Time
	if isParty {
		if err := e.view(func(r store.Reader) { hiddenUntil = max(r.RemovedAt(party), r.RemovedAt(recipient)) }); err != nil {
			return run, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, maxDryRunTime)
	defer cancel()
	run.Items = []Trial{}
	bytes := 0
	queue := cmp.Or(rules.wayTo(recipient), &rules.topic).queue(recipient)
	for range maxDryRunSteps {
		entries, err := e.readStep(queue, after)
		if err != nil || len(entries) == 0 {
			return run, err
		}
		for _, kept := range entries {
			if paging.isFull(len(run.Items), bytes) || ctx.Err() != nil {
				run.Next = strconv.FormatUint(after, 10)
				return run, nil
			}
			hidden := kept.StoredAt <= hiddenUntil || kept.ForEarlierParty && isParty
			if after = kept.number; kept.Envelope.To == recipient && !hidden && rules.isCopied(kept.Record) {
				v, _ := e.judgeKept(filter, kept.Record)
				bytes += run.add(kept.Record, v)
			}
			if time.Since(workingSince) >= filterStep {
				rest()
			}
		}
	}
	run.Next = strconv.FormatUint(after, 10)
	return run, nil
}

// readStep lets filters run outside the view, which must be short.
func (e *Engine) readStep(queue store.Queue, after uint64) (entries []entry, err error) {
	err = e.view(func(r store.Reader) {
		var step budget
		for number, raw := range r.Records(queue, after+1) {
			if !step.spend(r.Weight(raw)) {
				break
			}
			entries = append(entries, entry{number, r.Decode(raw)})
		}
	})
	return entries, err
}

// add counts a verdict, and returns by how many bytes the page has grown.
func (run *DryRun) add(record *store.Record, v verdict) int {
	trial := Trial{Ref: record.Ref(), Group: record.Envelope.Group, Type: record.Envelope.Type, StoredAt: record.StoredAt.Time(), Position: record.Position}
	switch run.Examined++; {
	case v.err != nil:
		run.Failed, trial.Error = run.Failed+1, clip(v.err.Error(), maxReason)
	case v.matches:
		run.Matched++
	default:
		return 0
	}
	run.Items = append(run.Items, trial)
	return sizeAsJSON(trial)
}
