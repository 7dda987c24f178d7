package engine

import (
	"context"
	"slices"
	"strings"

	"github.com/relay/relay/internal/store"
)

// A backlog counts against the quota that covers its recipient now, whichever did when it was accepted.
// Records are not rewritten for that: their counters move, and each is settled where its counter has gone.

// recountStep bounds how many counters one change moves.
const recountStep = 1000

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
	rules := e.rules()
	var outdated []string
	err := e.view(func(r store.Reader) {
		for _, account := range r.PairAccounts() {
			if rules.presentAccount(account) != account {
				outdated = append(outdated, account)
			}
		}
	})
	if err != nil {
		return err
	}
	for accounts := range slices.Chunk(outdated, recountStep) {
		err := e.update(ctx, func(c *change) error {
			for _, account := range accounts {
				c.MoveUsage(account, c.rules.presentAccount(account))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
