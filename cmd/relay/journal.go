package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/salvage"
)

type journalFlags struct {
	data, into, scratch string
	json                bool
}

func journalCommand() *cobra.Command {
	var f journalFlags
	verify := &cobra.Command{
		Use:   "verify",
		Short: "Say what a stopped node's journal holds, and what is damaged",
		Long: `Verify reads every key and payload of a stopped node's journal, and changes nothing.
It exits with 0 if the journal is sound, and with 1 if not.

It works on a temporary copy, so it needs as much free space as the journal takes without its large payloads.`,
		Example: "  relay journal verify --data /var/lib/relay",
		Args:    cobra.NoArgs,
		RunE:    f.run,
	}
	verify.Flags().StringVar(&f.scratch, "scratch", "", "put the temporary copy under `DIR` (default the data directory)")
	mend := &cobra.Command{
		Use:   "salvage",
		Short: "Make a sound journal of what is left of a damaged one",
		Long: `Salvage copies all that can be read into a new data directory, and names what is lost.
The old directory stays as it is. If anything was damaged, a node that starts on the new one has its
last-hop links and sources paused, since deliveries may repeat.`,
		Example: "  relay journal salvage --data /var/lib/relay --into /var/lib/relay-salvaged",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, args []string) error {
			if f.into == "" {
				return usagef("salvage needs --into DIR, a new directory")
			}
			return f.run(command, args)
		},
	}
	mend.Flags().StringVar(&f.into, "into", "", "write the new journal to `DIR`")

	command := group("journal", "Check or salvage a stopped node's journal", verify, mend)
	command.PersistentFlags().StringVar(&f.data, "data", "data", "the node's data `DIR`")
	command.PersistentFlags().BoolVar(&f.json, "json", false, "print a line of JSON for each finding, and one for the summary")
	return command
}

func (f *journalFlags) run(command *cobra.Command, _ []string) (err error) {
	// Ending by an error removes the unfinished copy.
	defer interruptible(command)()
	ctx, out := command.Context(), command.OutOrStdout()
	report := func(finding salvage.Finding) {
		switch {
		case f.json:
			_ = printJSON(out, finding) // the summary's error tells of a broken output
		case finding.ID == "":
			fmt.Fprintf(out, "%s: %s\n", finding.Kind, finding.Detail)
		default:
			fmt.Fprintf(out, "%s: %q from %q to %q: %s\n", finding.Kind, finding.ID, finding.From, finding.To, finding.Detail)
		}
	}
	var summary *salvage.Summary
	if f.into == "" {
		summary, err = salvage.Verify(ctx, f.data, cmp.Or(f.scratch, f.data), report)
	} else {
		summary, err = salvage.Salvage(ctx, f.data, f.into, report)
	}
	if err != nil {
		return err
	}
	if f.json {
		err = printJSON(out, summary)
	} else {
		printSummary(out, summary, f.into)
	}
	if f.into == "" && !summary.Sound() {
		return errors.New(`the journal is damaged; "relay journal salvage" makes a sound one of what is left`)
	}
	return err
}

func printSummary(out io.Writer, s *salvage.Summary, into string) {
	fmt.Fprintf(out, "Node %q holds:\n", s.Node)
	for _, queue := range slices.Sorted(maps.Keys(s.Queued)) {
		fmt.Fprintf(out, "%10d unsettled in %q\n", s.Queued[queue], queue)
	}
	fmt.Fprintf(out, "%10d parked or dead\n%10d waiting for a number\n%10d settled and retained\n%10d ids\n", s.Parked, s.Waiting, s.Retained, s.IDs)
	if s.Sound() {
		fmt.Fprintln(out, "The journal is sound.")
	} else {
		fmt.Fprintf(out, "Findings: %d unreadable, %d lost, %d spoilt, %d mended.\n",
			s.Findings[salvage.Unreadable], s.Findings[salvage.Lost], s.Findings[salvage.Spoilt], s.Findings[salvage.Mended])
	}
	if into != "" {
		fmt.Fprintf(out, "Start the node on %q, and never again on the old directory.\n", into)
	}
}
