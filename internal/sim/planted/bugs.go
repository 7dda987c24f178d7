package main

// A bug is a mistake that is put into a copy of the code, and the breach that the simulator must then report.
type bug struct {
	name, breach string
	edits        []edit
}

// An edit replaces some text in a function, wherever in the shipped code that function is. It may add
// declarations to the same file. In the new text, PLANTED is true only while this bug is the one on trial.
type edit struct {
	function, old, new, declarations string
	// uses names the packages that the new code needs. The file need not import them already.
	uses []string
}

// before puts a statement ahead of some text, to be run while the bug is on trial.
func before(function, text, statement string, uses ...string) edit {
	return edit{function: function, old: text, new: "if PLANTED {\n" + statement + "\n}\n" + text, uses: uses}
}

var bugs = []bug{
	{"a receipt before the sync", "lost", []edit{{
		function: "admitAll",
		uses:     []string{"context", "link"},
		old:      "err = e.updateForCaller(ctx,",
		new:      "err = e.updateHastily(PLANTED && request.Way == link.FromParty, ctx,",
		declarations: `func (e *Engine) updateHastily(hasty bool, ctx context.Context, decide func(*change) error) error {
			if !hasty {
				return e.updateForCaller(ctx, decide)
			}
			decided := make(chan error, 2)
			go func() {
				decided <- e.updateForCaller(ctx, func(c *change) error {
					err := decide(c)
					decided <- err
					return err
				})
			}()
			return <-decided
		}`,
	}}},

	// The link notices that Kafka is ahead of the journal, and stops.
	{"forwarding above the durable mark", "stuck", []edit{before("commit", "synced := w.synced", `
		w.mark.swap(w.mark.capture(w.db)).release()
		for _, wake := range w.syncing.onSync {
			wake()
		}
		w.syncing.onSync = nil`,
	), {
		function: "offer",
		uses:     []string{"context"},
		old:      "s.move(ctx, next,",
		new:      "s.moveHastily(PLANTED && len(b.diverted) == 0, ctx, next,",
		declarations: `func (s *stream) moveHastily(hasty bool, ctx context.Context, next marks, decide func(*change)) error {
			if !hasty {
				return s.move(ctx, next, decide)
			}
			s.marks = next
			go s.engine.update(ctx, func(c *change) error {
				c.SetCount(s.queue.Offered(), next.offered)
				return nil
			})
			return nil
		}`,
	}}},

	{"a commit after a failed record", "lost", []edit{
		before("transact", "complete, err := written ==", "written, refused, failed = len(records)+1, nil, nil"),
	}},

	{"a mark read only to the last stable offset", "doubled", []edit{
		before("scan", "fetches := client.pollWithin(ctx, scanTimeout)", `
			stable := client.pollWithin(ctx, time.Second)
			for r := range stable.RecordsAll() {
				if r.Offset >= barrier.Offset {
					return found, nil
				}
				_ = l.note(&found, r)
			}
			if stable.Err() != nil {
				return found, ctx.Err()
			}
			continue`, "time"),
	}},

	{"a lease that ignores groups", "reordered", []edit{
		before("lane", "l := w.groups[string(key)]", "key = nil"),
	}},

	{"a repeat taken for a new message", "doubled", []edit{
		{function: "store", old: "if !a.fresh {", new: "if !a.fresh && !PLANTED {"},
	}},

	{"a commit in doubt taken for failed", "doubled", []edit{
		before("recover", "err = s.stream.Resume(ctx, mark)", "mark, _ = s.stream.Marks()"),
	}},

	{"a number that does not wait for its turn", "reordered", []edit{
		before("sequence", "g, turn, err := c.arrive(m.Record)", "m.Sequenced = true\nc.enqueue(m, route)\nreturn nil"),
	}},

	{"a source that reads aborted records", "never sent", []edit{
		before("connectAt", "return r.cluster.openFetcher(", "options = append(options, kgo.FetchIsolationLevel(kgo.ReadUncommitted()))", "kgo"),
	}},

	{"a failure that is not reported back", "misreported", []edit{
		before("owe", "c.outcomes[peer] = append(", "if outcome.State == hop.Failed {\nreturn\n}", "hop"),
	}},

	{"a payload that loses a final zero", "altered", []edit{
		before("records", "records = append(records, r)", "if n := len(r.Value); n > 0 && r.Value[n-1] == 0 {\nr.Value = r.Value[:n-1]\n}"),
	}},
}
