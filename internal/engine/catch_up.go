package engine

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/internal/wake"
)

// A subscription that could not be served in a message's own change falls behind: the message joins its
// arrears, and so do all later ones, which keeps their order. The message itself goes on. This file works
// arrears off in the background, one step for each party in turn, with the filters outside the writer.
const (
	// stepCost is the cost of filters beyond which a step begins no more. That takes about filterStep.
	stepCost = 50_000
	// lastFew is how short arrears must be for the writer to finish them.
	lastFew = 200
)

// A portion is the first messages of an arrear, with the verdicts on those that the step could afford.
type portion struct {
	arrear *store.Arrear
	// records holds nil for a message that damage has taken.
	records  []*store.Record
	verdicts []verdict
}

// A catcher is what catchUp remembers between steps. It can be lost at any time.
type catcher struct {
	engine *Engine
	// served is the subscription at which each party's last step ended.
	served map[string]uint64
	// earlier holds the filter of the earlier version that a subscription has come to.
	earlier map[uint64]*filter
	// overspent is what each party's steps have cost beyond stepCost. It sits out a round for each stepCost of that.
	overspent map[string]int
}

func (e *Engine) catchUp(ctx context.Context) {
	k := catcher{e, map[string]uint64{}, map[uint64]*filter{}, map[string]int{}}
	for ctx.Err() == nil {
		news := e.fellBehind.Wait()
		behind, moved, err := k.round(ctx)
		e.warn(ctx, err, "making the copies of subscriptions that are behind")
		switch {
		case err != nil:
			wake.Sleep(ctx, housekeepingInterval, nil)
		case !behind:
			clear(k.served)
			clear(k.earlier)
			clear(k.overspent)
			wake.Sleep(ctx, time.Hour, news)
		case !moved:
			wake.Sleep(ctx, housekeepingInterval, news)
		}
	}
}

// round gives each party a step. It reports whether any subscription was behind, and whether any got further.
func (k *catcher) round(ctx context.Context) (behind, moved bool, err error) {
	byParty := map[string][]*subscriber{}
	err = k.engine.view(func(r store.Reader) {
		for number := range r.InArrears() {
			if s := k.engine.rules().subscribers.byNumber[number]; s != nil {
				byParty[s.Party] = append(byParty[s.Party], s)
			}
		}
	})
	if err != nil {
		return false, false, err
	}
	for _, party := range slices.Sorted(maps.Keys(byParty)) {
		if k.overspent[party] >= stepCost {
			k.overspent[party] -= stepCost
			moved = true // its next step has come nearer, so there is no news to wait for
			continue
		}
		all := byParty[party]
		next := 1 + slices.IndexFunc(all, func(s *subscriber) bool { return s.Number == k.served[party] })
		stepped, err := k.step(ctx, slices.Concat(all[next:], all[:next]))
		if err != nil {
			return true, moved, err
		}
		moved = moved || stepped
	}
	return len(byParty) > 0, moved, nil
}

// step serves as many of one party's subscribers, in order, as one change can.
func (k *catcher) step(ctx context.Context, subscribers []*subscriber) (moved bool, err error) {
	e := k.engine
	var portions []portion
	var size budget
	cost := 0
	for _, s := range subscribers {
		if cost >= stepCost || !size.spend(0) {
			break
		}
		k.served[s.Party] = s.Number
		var p portion
		if err := e.view(func(r store.Reader) { p = e.readPortion(r, s, &size) }); err != nil {
			return false, err
		}
		for _, record := range p.records {
			if cost >= stepCost {
				break
			}
			v, spent := k.judge(s, p.arrear, record)
			p.verdicts = append(p.verdicts, v)
			cost += spent
		}
		if len(p.verdicts) > 0 {
			portions = append(portions, p)
		}
	}
	if len(portions) == 0 {
		return false, nil
	}
	err = e.update(ctx, func(c *change) error {
		for _, p := range portions {
			moved = c.workOff(p) || moved
		}
		c.finishArrears(portions)
		return nil
	})
	if cost >= stepCost {
		k.overspent[subscribers[0].Party] += cost - stepCost
		e.filterPace.rest(ctx, unitTime*time.Duration(cost))
	}
	return moved, err
}

// finishArrears serves the few messages that came during a step, as far as their requests have judged them.
// Under a steady load some always come, and the subscription would otherwise stay behind for good.
// It runs no filter, because everybody waits for the writer and no filter's time is known beforehand.
func (c *change) finishArrears(done []portion) {
	var size budget
	for _, p := range done {
		s := c.rules.subscribers.byNumber[p.arrear.Subscription]
		if c.Count(store.Unjudged(s.Number)) > lastFew || !size.spend(0) {
			continue
		}
		verdicts := c.engine.keptVerdicts.of(s, c.FirstArrear(s.Number))
		if len(verdicts) == 0 {
			continue
		}
		rest := c.engine.readPortion(c.Reader, s, &size)
		rest.verdicts = verdicts[:min(len(verdicts), len(rest.records))]
		if len(rest.verdicts) > 0 {
			c.workOff(rest)
		}
	}
}

func (e *Engine) readPortion(r store.Reader, s *subscriber, size *budget) (p portion) {
	p.arrear = r.FirstArrear(s.Number)
	if p.arrear == nil || e.arrearsWait(r, e.rules(), s) {
		return p
	}
	most := p.arrear.Left()
	if s.filter != nil && s.filter.costly.Load() {
		most = min(most, stepCost/costlyFrom)
	}
	for number, raw := range r.UncopiedFrom(store.Uncopied{To: p.arrear.To, Number: p.arrear.First}) {
		read := uint64(len(p.records))
		if read == most || number != p.arrear.First+read {
			break
		}
		p.records = append(p.records, r.Decode(raw))
		if !size.spend(r.Weight(raw)) {
			break
		}
	}
	if len(p.records) == 0 {
		p.records = []*store.Record{nil}
	}
	return p
}

// judge runs the filter of the version that was in force when the message had its turn.
func (k *catcher) judge(s *subscriber, arrear *store.Arrear, record *store.Record) (v verdict, cost int) {
	if record == nil || s.Discarding {
		return verdict{}, 0
	}
	f := s.filter
	if arrear.Filter != s.Filter {
		f = k.earlier[s.Number]
		if f == nil || f.text != arrear.Filter {
			f = k.engine.rules().newFilter(arrear.Filter)
			k.earlier[s.Number] = f
		}
	}
	return k.engine.judgeKept(f, record)
}

// workOff acts on a portion's verdicts, and reports whether it came to any.
func (c *change) workOff(p portion) (moved bool) {
	// The arrear may have grown since it was read. Only this function moves its beginning.
	arrear := c.FirstArrear(p.arrear.Subscription)
	s, w := c.rules.wayOf(&store.Copy{Subscription: arrear.Subscription, Era: arrear.Era})
	by := copier{subscriber: s, way: w, version: arrear.Version, orphaned: c.orphanedSince(s, w, arrear.Since)}
	for i, v := range p.verdicts {
		record := p.records[i]
		if v.matches && c.engine.arrearsWait(c.Reader, c.rules, s) {
			break
		}
		if record == nil {
			c.miss(by, store.FilterFailed, &store.Record{}, "the message was lost to damage on the node's disk before it was judged")
		} else {
			if !s.Discarding {
				c.noteNotCopiedSince(record, c.serve(by, record, v, record.Shared))
			}
			c.PassUncopied(store.Uncopied{To: arrear.To, Number: arrear.First}, record)
			arrear.Bytes -= unjudgedCharge(record)
		}
		arrear.First++
		moved = true
	}
	c.PutArrear(arrear)
	return moved
}

// orphanedSince returns why a copy for a message of some time must not go out, or nil. A later party of the name would get it.
func (c *change) orphanedSince(s *subscriber, w *way, at store.Time) *hop.Error {
	for _, name := range []string{s.Party, w.mailbox} {
		if c.rules.wasEarlierParty(c.Reader, name, at) {
			return hop.Errorf(hop.UnknownRecipient, "the party %q was removed before this copy was made", name)
		}
	}
	if w.mailbox != "" && at <= c.rules.passedOnAt(c.Reader, w.mailbox) {
		return hop.Errorf(hop.UnknownRecipient, "the party that read %q was removed before this copy was made", w.mailbox)
	}
	return nil
}

// noteNotCopiedSince tells of a miss in the trail of a message that has gone on, if that is still remembered. why may be nil.
func (c *change) noteNotCopiedSince(record *store.Record, why *hop.Error) {
	if why == nil {
		return
	}
	identity := c.Identity(record.Ref())
	if identity != nil && identity.StoredAt == record.StoredAt && c.noteNotCopied(message{record, identity}, why) {
		c.PutIdentity(record.Ref(), identity)
		// A sweep that has read the identity must read it again.
		c.Add(store.RevivedIdentities, 1)
	}
}
