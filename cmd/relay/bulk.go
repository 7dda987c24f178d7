package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/remote"
)

// bulkSize keeps a request within the node's limit, however long the ids are.
const bulkSize = 500

// A bulkAction is something that an operator does to a list of messages.
type bulkAction struct{ verb, done string }

var (
	retrying   = bulkAction{"retry", "Retried"}
	discarding = bulkAction{"discard", "Discarded"}
	replaying  = bulkAction{"replay", "Replayed"}
)

// A messageSet holds messages with their positions, by which the node orders them.
type messageSet map[engine.Ref]uint64

func (s messageSet) add(d *engine.Detail) { s[engine.Ref{From: d.From, ID: d.ID}] = d.Position }

// inOrder sorts the whole set, since the node keeps a group's order only within one request.
func (s messageSet) inOrder() []engine.Ref {
	return slices.SortedFunc(maps.Keys(s), func(a, b engine.Ref) int { return cmp.Or(cmp.Compare(s[a], s[b]), a.Compare(b)) })
}

// findAll looks up every id before anything is done to one.
func findAll(command *cobra.Command, client *remote.Client, from string, ids []string, check func(*engine.Detail) error) ([]engine.Ref, error) {
	found := messageSet{}
	for _, id := range ids {
		d, err := inspect(command.Context(), client, from, id)
		if err == nil {
			err = check(&d)
		}
		if err != nil {
			return nil, fmt.Errorf("%q: %w; nothing was done", id, err)
		}
		found.add(&d)
	}
	return found.inOrder(), nil
}

// apply says what was done even if it breaks off.
func (a bulkAction) apply(command *cobra.Command, client *remote.Client, f *format, bulk engine.Bulk) (err error) {
	total := engine.BulkResult{Refused: []engine.BulkRefusal{}}
	for part := range slices.Chunk(bulk.Messages, bulkSize) {
		var result engine.BulkResult
		if err = client.Post(command.Context(), adminAPI+"/bulk/"+a.verb, engine.Bulk{Messages: part, Key: bulk.Key}, &result); err != nil {
			break
		}
		total.Done, total.Refused = total.Done+result.Done, append(total.Refused, result.Refused...)
	}
	printErr := f.print(command, total, "%s %s.", a.done, count(total.Done, "message", "messages"))
	for _, refusal := range total.Refused {
		say(command.ErrOrStderr(), "%q from %q: %s: %s", refusal.ID, refusal.From, refusal.Code, refusal.Detail)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w\nThe node may have done more than is counted.", err)
	case len(total.Refused) > 0:
		return fmt.Errorf("the node refused to %s %s", a.verb, count(len(total.Refused), "message", "messages"))
	}
	return printErr
}
