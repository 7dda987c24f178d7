package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/backup"
)

type restoreFlags struct {
	data   string
	verify bool
	format
}

// restored is what restore prints. A backup that was only verified has no new store.
type restored struct {
	*backup.Manifest
	NewStoreID string `json:"new_store_id,omitempty"`
}

func restoreCommand() *cobra.Command {
	var f restoreFlags
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a data directory of a backup",
		Long: `Restore makes a data directory of a backup, or of standard input if FILE is -, and says what may repeat
or be missing. A backup that is cut off or damaged is refused, and leaves nothing behind.

Stop the old node for good first. The restored one has a new store id, so that its peers recover by themselves,
and starts with its last-hop links and sources paused, since deliveries may repeat.`,
		Example: `  relay restore edge.backup --data /var/lib/relay
  zstd -dc edge.backup.zst | relay restore - --verify`,
		Args: arguments(1, 1, "name one backup, as in: relay restore edge.backup --data /var/lib/relay"),
		RunE: f.run,
	}
	command.Flags().StringVar(&f.data, "data", "", "the data `DIR` to make, which must be empty or missing")
	command.Flags().BoolVar(&f.verify, "verify", false, "only check that the backup is whole, and say what it holds")
	command.MarkFlagsOneRequired("data", "verify")
	command.MarkFlagsMutuallyExclusive("data", "verify")
	f.register(command, "what the backup holds as JSON")
	return command
}

func (f *restoreFlags) run(command *cobra.Command, args []string) (err error) {
	if !f.verify && f.data == "" {
		return usagef("restore needs --data DIR, a new directory")
	}
	defer interruptible(command)()
	in, size := command.InOrStdin(), int64(0)
	if args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil {
			size = info.Size()
		}
		in = file
	}
	var result restored
	bar := newProgress(command.ErrOrStderr(), args[0], size)
	if in = io.TeeReader(in, bar); f.verify {
		result.Manifest, err = backup.Verify(command.Context(), in)
	} else {
		result.Manifest, result.NewStoreID, err = backup.Restore(command.Context(), in, f.data)
	}
	bar.end()
	switch {
	case err != nil:
		return err
	case f.json:
		return printJSON(command.OutOrStdout(), result)
	}
	result.print(command.OutOrStdout(), f.data)
	return nil
}

func (r restored) print(out io.Writer, dir string) {
	say(out, "The backup is whole. It holds node %q, store %s, as of %s:", r.Node, r.StoreID, timestamp(r.Taken))
	for _, link := range slices.Sorted(maps.Keys(r.Queued)) {
		say(out, "%10d unsettled in %s", r.Queued[link], link)
	}
	say(out, "%10d dead letters", r.DeadLetters)
	if r.MissingFiles > 0 {
		sayLines(out, fmt.Sprintf("%10d payloads that were missing or damaged on the node%s", r.MissingFiles, listDamaged(r.Manifest)))
	}
	if r.NewStoreID == "" {
		return
	}
	say(out, "It is restored in %q, as store %s.", dir, r.NewStoreID)
	fmt.Fprintf(out, `
May repeat:
  - Whatever was unsettled then, if the old node went on to deliver it.
  - What a source has read since, and what a party or a peer sends again of what it has sent since.
May be missing:
  - What parties sent after %s, unless the old node passed it on, and its trail in any case.
    Ask them to send it again with the same ids.
  - What operators have done since.

Start the node on the new directory, and never again on the old one. Peers recover by themselves.
Mailboxes, webhooks, Kafka routes and sources stay paused until you resume them; see docs/operations.md.
`, timestamp(r.Taken))
}
