package store

import (
	"github.com/relay/relay/hop"
)

// maxOutcomeRow is the size up to which outcomes share a row.
const maxOutcomeRow = 64 << 10

func outcomeTail(peer string) Counter      { return Counter("outcomes/" + peer) }
func outcomeConfirmed(peer string) Counter { return Counter("outcomes-confirmed/" + peer) }

// OwedBytes is the size of the outcomes that a peer has not confirmed, other than those stored in format 1.
func OwedBytes(peer string) Counter { return Counter("outcome-bytes/" + peer) }

// OweOutcomes queues outcomes for a peer.
func (t Tx) OweOutcomes(peer string, outcomes []hop.Outcome) {
	var row, encoded []byte
	flush := func() {
		t.tx.Set(tableOutcomes.key().name(peer).number(t.Add(outcomeTail(peer), 1)), row)
		t.Add(OwedBytes(peer), int64(len(row)))
		row = row[:0]
	}
	for i := range outcomes {
		encoded = pack(t.Reader, encoded[:0], &outcomes[i])
		if len(row) > 0 && len(row)+len(encoded) > maxOutcomeRow {
			flush()
		}
		row = append(row, encoded...)
	}
	flush()
}

// These counters hold the rows that RetellOutcomes last wrote.
func retoldFirst(peer string) Counter { return Counter("outcomes-retold-first/" + peer) }
func retoldLast(peer string) Counter  { return Counter("outcomes-retold-last/" + peer) }

// RetellOutcomes is OweOutcomes in place of what is left of its own last call, so that repeating it takes no more room.
func (t Tx) RetellOutcomes(peer string, outcomes []hop.Outcome) {
	left := Span{First: max(t.Count(retoldFirst(peer)), t.ConfirmedOutcomes(peer)+1), Last: t.Count(retoldLast(peer))}
	if left.First <= left.Last {
		t.deleteOutcomes(peer, left)
	}
	t.SetCount(retoldFirst(peer), t.Count(outcomeTail(peer))+1)
	t.OweOutcomes(peer, outcomes)
	t.SetCount(retoldLast(peer), t.Count(outcomeTail(peer)))
}

// OwesOutcomes reports whether unconfirmed outcomes lie beyond a position.
func (r Reader) OwesOutcomes(peer string, after uint64) bool {
	return r.Count(outcomeTail(peer)) > max(after, r.Count(outcomeConfirmed(peer)))
}

// Outcomes returns whole rows of unconfirmed outcomes beyond a position: one, and more up to maxBytes.
func (r Reader) Outcomes(peer string, after uint64, maxBytes int) (outcomes []hop.Outcome, through uint64) {
	through = after
	for number, row := range r.records(tableOutcomes.key().name(peer), max(after, r.Count(outcomeConfirmed(peer)))+1) {
		if maxBytes -= len(row); maxBytes < 0 && len(outcomes) > 0 {
			break
		}
		for through = number; len(row) > 0; {
			var outcome *hop.Outcome
			outcome, row = unpack[hop.Outcome](r, row)
			outcomes = append(outcomes, *outcome)
		}
	}
	return outcomes, through
}

// ConfirmedOutcomes returns the position up to which outcomes are deleted.
func (r Reader) ConfirmedOutcomes(peer string) uint64 { return r.Count(outcomeConfirmed(peer)) }

// ConfirmOutcomes deletes the outcomes up to a position.
func (t Tx) ConfirmOutcomes(peer string, through uint64) {
	span := Span{First: t.Count(outcomeConfirmed(peer)) + 1, Last: min(through, t.Count(outcomeTail(peer)))}
	if span.First <= span.Last {
		t.deleteOutcomes(peer, span)
		t.SetCount(outcomeConfirmed(peer), span.Last)
	}
}

func (t Tx) deleteOutcomes(peer string, rows Span) {
	t.SetCount(OwedBytes(peer), t.owedWithout(peer, rows))
	t.deleteSpan(tableOutcomes.key().name(peer), rows)
}

// owedWithout returns what OwedBytes would be without some rows.
func (r Reader) owedWithout(peer string, rows Span) uint64 {
	if rows.First == r.ConfirmedOutcomes(peer)+1 && rows.Last == r.Count(outcomeTail(peer)) {
		return 0
	}
	owed := r.Count(OwedBytes(peer))
	for number, row := range r.records(tableOutcomes.key().name(peer), rows.First) {
		if number > rows.Last {
			break
		}
		owed -= min(owed, uint64(len(row)))
	}
	return owed
}
