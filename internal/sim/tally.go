package sim

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/relay/relay/internal/testkit/workload"
)

// A tally adds up runs.
type tally struct {
	seeds, faults, waitedForRoom int
	moved, badSenders, abandoned int64
	verdict                      workload.Verdict
	counts                       map[strike]int
}

func (t *tally) add(o outcome) {
	if t.counts == nil {
		t.counts = map[strike]int{}
	}
	t.seeds, t.faults = t.seeds+1, t.faults+len(o.struck)
	t.verdict.Add(o.verdict)
	t.moved += o.moved
	t.badSenders += o.badSenders
	t.abandoned += o.abandoned
	if o.waitedForRoom {
		t.waitedForRoom++
	}
	for _, s := range o.struck {
		t.counts[s]++
	}
}

// missing returns the faults that could have struck at a boundary, and never did.
func (t *tally) missing() (never []strike) {
	for _, at := range boundaries {
		for _, k := range kinds {
			if s := (strike{k, at}); s.possible() && t.counts[s] == 0 {
				never = append(never, s)
			}
		}
	}
	return never
}

// String returns the table of faults by boundary, and the sums.
func (t *tally) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 1, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprint(table, "\t")
	for _, k := range kinds {
		_, _ = fmt.Fprint(table, k, "\t")
	}
	for _, at := range boundaries {
		_, _ = fmt.Fprint(table, "\n", at, "\t")
		for _, k := range kinds {
			count := "-"
			if s := (strike{k, at}); s.possible() {
				count = fmt.Sprint(t.counts[s])
			}
			_, _ = fmt.Fprint(table, count, "\t")
		}
	}
	_, _ = fmt.Fprintln(table)
	_ = table.Flush() // a Builder cannot fail
	fmt.Fprintf(&text, "%d webhooks had a bad sender, and %d leases were left to run out for one message\n", t.badSenders, t.abandoned)
	fmt.Fprintf(&text, "in %d runs a flow was seen to wait for room at a peer\n", t.waitedForRoom)
	fmt.Fprintf(&text, "%d seeds, %d faults: %s", t.seeds, t.faults, t.verdict)
	return text.String()
}
