package engine

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

// hashReceiptTimes returns nil if nobody has a receipt_timeout, and no route an overdue time.
func (r *rules) hashReceiptTimes() []byte {
	used := slices.ContainsFunc(r.Routes, func(route Route) bool { return route.Overdue.After > 0 })
	r.eachClause(func(c *clause) { used = used || c.ReceiptTimeout > 0 })
	if !used {
		return nil
	}
	sum := sha256.New()
	fmt.Fprintf(sum, "%d\n", r.defaults[0].ReceiptTimeout)
	for _, party := range slices.Sorted(maps.Keys(r.agreements)) {
		for _, c := range r.agreement(party) {
			fmt.Fprintf(sum, "%q %q %d\n", party, c.to, c.ReceiptTimeout)
		}
	}
	// A route without an overdue time counts too, since it may take recipients from one that has.
	for i := range r.Routes {
		fmt.Fprintf(sum, "%q %d\n", r.Routes[i].To, r.Routes[i].Overdue.After)
	}
	return sum.Sum(nil)
}

// receiptsWalk gives the unsettled messages timers for a changed receipt_timeout or overdue time. It walks their ids, which stay where they are.
func (r *rules) receiptsWalk() walk {
	// A position is this mark and the last id that was looked at.
	const mark = ">"
	step := func(in store.Reader, position []byte) (write func(*change), next []byte) {
		timers, last := r.receiptTimers(in, store.ParseRef(string(position[len(mark):])))
		if last != "" {
			next = []byte(mark + last)
		}
		return func(c *change) {
			for _, timer := range timers {
				c.setTimer(timer.Due, timer.Kind, timer.Subject)
			}
		}, next
	}
	return walk{"engine/receipt-timeouts", r.receiptsDigest, []byte(mark), step}
}

// overdueAfter is zero for a nil route.
func (r *Route) overdueAfter() time.Duration {
	if r == nil {
		return 0
	}
	return r.Overdue.After
}

// receiptTimers reads one step of the ids, and returns the last of them unless that was all.
func (r *rules) receiptTimers(in store.Reader, after Ref) (timers []store.Timer, last string) {
	var step budget
	settled := settledBelow{}
	for ref, raw := range in.Identities(store.FullIndex, "", after) {
		identity, size := in.DecodeIdentity(raw), 0
		timeout := r.terms(ref.From, identity.To).ReceiptTimeout
		timed := timeout > 0 || r.match(identity.To).overdueAfter() > 0
		if timed && !identity.Overdue && !settled.has(in, identity) {
			if record := in.Record(identity.Place); record != nil {
				size = len(record.Data)
				if timeout > 0 && hasLocalSender(record) {
					timers = append(timers, store.Timer{Due: identity.StoredAt.Add(timeout), Kind: store.ReceiptTimer, Subject: ref.Text()})
				}
				if after := r.routeOf(record).overdueAfter(); after > 0 {
					timers = append(timers, store.Timer{Due: identity.StoredAt.Add(after), Kind: store.OverdueTimer, Subject: ref.Text()})
				}
			}
		}
		if !step.spend(size) {
			return timers, ref.Text()
		}
	}
	return timers, ""
}
