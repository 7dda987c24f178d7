package engine

import (
	"cmp"
	"context"
	"math"
	"strings"

	"github.com/relay/relay/internal/store"
)

// A backlog counts against the quota that covers its recipient now, whichever did when it was accepted.
// Records are not rewritten for that: their counters move, and each is settled where its counter has gone.

const (
	// recountStep bounds how many counters one change moves.
	recountStep = 1000
	// recountAtStart bounds how many a start looks at. It leaves the others to the background.
	recountAtStart = 10_000
)

// presentAccount returns the account that these rules have in place of one that was given out earlier.
func (r *rules) presentAccount(account string) string {
	pair, ok := store.PairOf(account)
	if !ok {
		return account
	}
	whole := pair.Tenure.Account(r.terms(pair.From, pair.To).accountOf(pair.From))
	// The usual message has the right account, and is spared the making of a string.
	rest, same := strings.CutPrefix(account, whole)
	if same && rest == store.RecipientAccount("", pair.To) {
		return account
	}
	return store.RecipientAccount(whole, pair.To)
}

// asCharged returns the record, or a copy of it with its present account.
func (r *rules) asCharged(record *store.Record) *store.Record {
	account := r.presentAccount(record.Account)
	if account == record.Account {
		return record
	}
	moved := *record
	moved.Account = account
	return &moved
}

// recount moves the backlogs to the accounts of the rules in force. Nothing changes a counter that those
// rules do not use, so it may run beside other work, and the next start finishes what a crash leaves.
func (e *Engine) recount(ctx context.Context) error {
	_, err := e.recountFirst(ctx, math.MaxInt)
	return err
}

// recountFirst is recount for so many accounts at most, and reports whether there are more.
func (e *Engine) recountFirst(ctx context.Context, accounts int) (more bool, err error) {
	rules := e.rules()
	var outdated []string
	viewErr := e.view(func(r store.Reader) {
		for _, account := range r.PairAccounts() {
			err = cmp.Or(err, ctx.Err())
			more = accounts == 0
			if more || err != nil {
				return
			}
			accounts--
			if rules.presentAccount(account) != account {
				outdated = append(outdated, account)
			}
			if len(outdated) == recountStep {
				err = e.moveAccounts(ctx, outdated)
				outdated = nil
			}
		}
	})
	return more, cmp.Or(viewErr, err, e.moveAccounts(ctx, outdated))
}

func (e *Engine) moveAccounts(ctx context.Context, outdated []string) error {
	if len(outdated) == 0 {
		return nil
	}
	return e.update(ctx, func(c *change) error {
		for _, account := range outdated {
			c.MoveUsage(account, c.rules.presentAccount(account))
		}
		return nil
	})
}
