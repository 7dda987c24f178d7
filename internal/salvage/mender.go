package salvage

import (
	"context"
	"fmt"
	"iter"

	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/journal"
)

// step is how many keys one update looks at.
const step = 1000

// A mender walks a store. Its memory grows with the queues, held groups, gaps and files,
// and by two bytes with each payload that copies share, but not otherwise with the messages.
type mender struct {
	Summary
	journal *journal.Journal
	report  func(Finding)

	// counts is what the derived counters should be.
	counts   map[store.Counter]uint64
	queues   map[store.Queue]*queueTally
	lanes    map[store.Lane]*laneTally
	position uint64
	// copies has an unsettled copy of each era in each queue, or in none.
	copies     map[copyPlace]*store.Record
	shared     references
	lastShared uint64
	// accounts says where the backlogs are counted, since a change of quotas moves them.
	accounts map[store.Pair]string
}

type queueTally struct {
	// last is the highest number that was seen, and lost counts the missing records whose ids are known.
	last, unsettled, lost uint64
	// shelved are the records that are to be deleted, and resettled counts those that lacked either that or their run.
	shelved   []store.Span
	resettled int
}

type laneTally struct {
	parked, waiting        int
	lowest, highestWaiting uint64
	// out lists the released positions that are still queued.
	out []uint64
}

func newMender(j *journal.Journal, report func(Finding)) *mender {
	return &mender{
		Summary: Summary{Node: j.Node(), Queued: map[string]int{}, Findings: map[Kind]int{}},
		journal: j, report: report, copies: map[copyPlace]*store.Record{}, shared: references{},
		counts: map[store.Counter]uint64{}, queues: map[store.Queue]*queueTally{}, lanes: map[store.Lane]*laneTally{},
	}
}

func tally[K comparable, T any](all map[K]*T, key K) *T {
	if all[key] == nil {
		all[key] = new(T)
	}
	return all[key]
}

func (m *mender) find(kind Kind, format string, args ...any) {
	m.findIn(kind, store.Ref{}, "", fmt.Sprintf(format, args...))
}

func (m *mender) findIn(kind Kind, ref store.Ref, to, detail string) {
	m.Findings[kind]++
	m.report(Finding{Kind: kind, From: ref.From, To: to, ID: ref.ID, Detail: detail})
}

// repeat runs one update after another for as long as they say that there is more.
func (m *mender) repeat(ctx context.Context, next func(store.Tx) (more bool)) (err error) {
	for more := true; more && err == nil; {
		err = m.journal.Update(ctx, func(tx *journal.Tx) error {
			more = next(store.Write(tx))
			return ctx.Err()
		})
	}
	return err
}

func (m *mender) mend(ctx context.Context) error {
	for _, next := range []func(store.Tx) bool{
		m.readShelf, m.walkRecords(store.Queued), m.walkRecords(store.Parked), m.walkRecords(store.Waiting), m.walkUncopied(),
		m.walkIdentities(store.FullIndex, m.checkIdentity), m.walkIdentities(store.DeadIndex, checkDead), m.walkGroups(), m.walkEvidence(),
		m.walkUsedIDs(), m.walkAcks(), m.walkShared(), m.conclude,
	} {
		if err := m.repeat(ctx, next); err != nil {
			return err
		}
	}
	return m.loosenUnusedFiles(ctx)
}

// loosenUnusedFiles has the node remove the payload files of lost messages, which nothing else names.
func (m *mender) loosenUnusedFiles(ctx context.Context) error {
	files, err := m.journal.Files()
	if err != nil {
		return err
	}
	return m.repeat(ctx, func(tx store.Tx) bool {
		some := files[:min(len(files), step)]
		for _, file := range some {
			if !tx.InUse(file) {
				tx.Loosen(file)
			}
		}
		files = files[len(some):]
		return len(files) > 0
	})
}

func (m *mender) walkRecords(area store.Area) func(store.Tx) bool {
	var after *store.Place
	return func(tx store.Tx) bool {
		seen := 0
		for place, record := range tx.AllRecords(area, after) {
			m.checkRecord(tx, place, record)
			if after, seen = &place, seen+1; seen == step {
				return true
			}
		}
		return false
	}
}

// walk visits a step's worth of rows in each update. rows lists those after a key, and all for the zero key.
func walk[Key, Row any](rows func(store.Tx, Key) iter.Seq2[Key, Row], visit func(store.Tx, Key, Row)) func(store.Tx) bool {
	var after Key
	return func(tx store.Tx) bool {
		seen := 0
		for key, row := range rows(tx, after) {
			visit(tx, key, row)
			after = key
			seen++
			if seen == step {
				return true
			}
		}
		return false
	}
}

func (m *mender) walkGroups() func(store.Tx) bool {
	return walk(store.Tx.Groups, func(_ store.Tx, _ store.Lane, group *store.Group) { m.countCharge(&group.Charge) })
}

func (m *mender) walkEvidence() func(store.Tx) bool {
	all := func(tx store.Tx, after string) iter.Seq2[string, *store.Evidence] {
		return tx.AllEvidence(store.Ref{}, after)
	}
	return walk(all, func(_ store.Tx, _ string, evidence *store.Evidence) { m.countCharge(&evidence.Charge) })
}

func (m *mender) walkAcks() func(store.Tx) bool {
	return walk(store.Tx.AckCharges, func(_ store.Tx, _ store.LeaseKey, charge store.IDCharge) { m.countCharge(&charge) })
}

func (m *mender) walkUsedIDs() func(store.Tx) bool {
	return walk(store.Tx.UsedIDs, func(_ store.Tx, _ string, used *store.UsedID) { m.countCharge(&used.Charge) })
}

func (m *mender) walkIdentities(index store.Index, check func(store.Tx, store.Ref, *store.Identity)) func(store.Tx) bool {
	listed := func(tx store.Tx, after store.Ref) iter.Seq2[store.Ref, store.RawIdentity] {
		return tx.Identities(index, "", after)
	}
	return walk(listed, func(tx store.Tx, ref store.Ref, raw store.RawIdentity) { check(tx, ref, tx.DecodeIdentity(raw)) })
}
