package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/store"
)

const (
	// receiptsTimed holds the digest of the receipt time-outs and overdue times in force. Until all messages have timers
	// for those, it goes on with walking and the last id that was looked at.
	receiptsTimed = "engine/receipt-timeouts"
	walking       = ">"
	// maxReceiptSteps bounds one round of housekeeping.
	maxReceiptSteps = 20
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

// retimeReceipts gives the unsettled messages timers for a changed receipt_timeout or overdue time. It walks their ids, which stay where they are.
func (e *Engine) retimeReceipts(ctx context.Context) error {
	rules := e.rules()
	digest := rules.receiptsDigest
	begun := slices.Concat(digest, []byte(walking))
	for range maxReceiptSteps {
		var was, next []byte
		var timers []store.Timer
		err := e.view(func(r store.Reader) {
			was = r.Checkpoint(receiptsTimed)
			after, underWay := bytes.CutPrefix(was, begun)
			switch {
			case digest == nil:
			case !underWay:
				// The walk begins after a write, so that it sees all that came under the earlier terms.
				next = begun
			default:
				var last string
				timers, last = rules.receiptTimers(r, store.ParseRef(string(after)))
				next = digest
				if last != "" {
					next = slices.Concat(begun, []byte(last))
				}
			}
		})
		if err != nil || bytes.Equal(was, digest) {
			return err
		}
		err = e.update(ctx, func(c *change) error {
			for _, timer := range timers {
				c.setTimer(timer.Due, timer.Kind, timer.Subject)
			}
			c.PutCheckpoint(receiptsTimed, next)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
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
