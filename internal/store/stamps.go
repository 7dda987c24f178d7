package store

import "strings"

const (
	// LastStamp is the stamp that this node last gave to a message.
	LastStamp Counter = "stamp"
	// QueuedForPeer is 1 once a message has joined a peer's queue.
	QueuedForPeer Counter = "queued-for-peer"
)

// Forgotten is the highest stamp among the ids whose window has ended, of a sender's messages to some set of recipients.
func Forgotten(from, scope string) Counter {
	return Counter("forgotten/" + from + "\x00" + scope)
}

// hasWildScopes spares the usual sender a look-up while it is zero.
func hasWildScopes(from string) Counter { return Counter("has-wild-scopes/" + from) }

func wildScopes(from string) string { return "store/wild-scopes/" + from }

// WildScopes lists the scopes with a wildcard for which a sender has a Forgotten counter.
func (r Reader) WildScopes(from string) []string {
	if r.Count(hasWildScopes(from)) == 0 {
		return nil
	}
	return strings.Split(string(r.Checkpoint(wildScopes(from))), "\n")
}

// PutWildScopes replaces that list.
func (t Tx) PutWildScopes(from string, scopes []string) {
	t.SetCount(hasWildScopes(from), 1)
	t.PutCheckpoint(wildScopes(from), []byte(strings.Join(scopes, "\n")))
}
