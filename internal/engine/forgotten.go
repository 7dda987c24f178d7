package engine

import (
	"slices"
	"strings"

	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

// A short duplicate window says nothing of the ids in a long one. So a sender with several windows has several
// counters of what is forgotten. Each is named after the recipients that it speaks for, and so stays true
// when the sender's overrides change.

// maxWildScopes bounds the scopes with a wildcard that are listed for one sender. The oldest makes way.
const maxWildScopes = 64

// A scope is a set of recipients: a pattern, and then the patterns that are excepted from it.
type scope string

const allRecipients scope = ""

const scopeSeparator = "\x00"

func (s scope) isWild() bool { return strings.Contains(string(s), "*") }

func (s scope) includes(to string) bool {
	included, excepted, _ := strings.Cut(string(s), scopeSeparator)
	if !pattern.Pattern(included).Match(to) {
		return false
	}
	for other := range strings.SplitSeq(excepted, scopeSeparator) {
		if pattern.Pattern(other).Match(to) {
			return false
		}
	}
	return true
}

// scopeOf returns recipients for which a sender has the same window as for this one.
func (r *rules) scopeOf(from, to string) scope {
	terms, clauses := r.terms(from, to), r.agreement(from)
	if !slices.ContainsFunc(clauses, func(other clause) bool { return other.Window != terms.Window }) {
		return allRecipients
	}
	if own := scope(terms.to); !own.isWild() {
		return own
	}
	patterns := []string{string(terms.to)}
	for i := 0; &clauses[i] != terms; i++ {
		if clauses[i].Window != terms.Window {
			patterns = append(patterns, string(clauses[i].to))
		}
	}
	return scope(strings.Join(patterns, scopeSeparator))
}

// forgottenCounter returns the counter that a sender's ids for a recipient raise.
func (r *rules) forgottenCounter(from, to string) store.Counter {
	if r.agreements[from] == nil && r.terms(from, to).Window.Count == 0 {
		// There is no bound on such senders, and their ids all last equally long.
		from = ""
	}
	return store.Forgotten(from, string(r.scopeOf(from, to)))
}

// mayBeKnownBeyond reports whether a later hop may know any of this node's ids.
func (c *change) mayBeKnownBeyond() bool {
	return len(c.rules.Peers) > 0 || c.Count(store.QueuedForPeer) > 0
}

// noteForgotten records that the id of a message with this stamp is free again.
func (c *change) noteForgotten(from, to string, stamp uint64) {
	counter := c.rules.forgottenCounter(from, to)
	highest := c.Count(counter)
	c.SetCount(counter, max(highest, stamp))
	// No later configuration could work out the name of such a counter.
	if s := c.rules.scopeOf(from, to); highest == 0 && s.isWild() {
		scopes := append(c.WildScopes(from), string(s))
		c.PutWildScopes(from, scopes[max(len(scopes)-maxWildScopes, 0):])
	}
}

// forgotten returns the stamp up to which a sender's ids for a recipient are free again, under any terms that it has had.
func (c *change) forgotten(from, to string) uint64 {
	highest := c.Count(c.rules.forgottenCounter(from, to))
	for _, s := range []scope{allRecipients, scope(to)} {
		highest = max(highest, c.Count(store.Forgotten(from, string(s))))
	}
	for _, s := range c.WildScopes(from) {
		if scope(s).includes(to) {
			highest = max(highest, c.Count(store.Forgotten(from, s)))
		}
	}
	return highest
}
