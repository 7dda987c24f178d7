package main

import (
	"bufio"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/remote"
)

// A table is aligned in memory, so a long one is printed in parts.
const tableRows = 1000

type deadFlags struct {
	connection
	format
	sender, to string
	all, yes   bool
}

func deadCommand() *cobra.Command {
	var f deadFlags
	list := &cobra.Command{
		Use:     "list",
		Short:   "List the dead letters, with why each failed",
		Example: "  relay dead list\n  relay dead list --from acme --to erp --json",
		Args:    cobra.NoArgs,
		RunE:    f.run(f.list),
	}
	retry := &cobra.Command{
		Use:     "retry {ID... | --all}",
		Short:   "Give dead letters a fresh start",
		Long:    "Retry queues dead letters again, with a fresh retry policy and no expiry time.\nIt exits with 1 if the node refuses any.",
		Example: "  relay dead retry invoice-4711\n  relay dead retry --all --to erp",
		RunE: f.run(func(command *cobra.Command, client *remote.Client, ids []string) error {
			return f.act(command, client, ids, retrying)
		}),
	}
	discard := &cobra.Command{
		Use:   "discard {ID... | --all}",
		Short: "Delete dead letters for good",
		Long: `Discard deletes dead letters. Each stays failed, its id stays taken, and its group goes on without it.
It asks first, unless --yes is given, and exits with 1 if the node refuses any.`,
		Example: "  relay dead discard invoice-4711\n  relay dead discard --all --from acme --yes",
		RunE: f.run(func(command *cobra.Command, client *remote.Client, ids []string) error {
			return f.act(command, client, ids, discarding)
		}),
	}
	discard.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	for _, command := range []*cobra.Command{retry, discard} {
		command.Args, command.ValidArgsFunction = arguments(0, -1, ""), cobra.NoFileCompletions
		command.Flags().BoolVar(&f.all, "all", false, "take every dead letter that --from and --to select")
	}
	command := group("dead", "List, retry or discard dead letters", list, retry, discard)
	command.PersistentFlags().StringVar(&f.sender, "from", "", "only this `SENDER`'s")
	command.PersistentFlags().StringVar(&f.to, "to", "", "only those for this `RECIPIENT`")
	f.connection.register(command, adminListener)
	f.format.register(command, "JSON: a line for each dead letter, or one for what was done")
	return command
}

func (f *deadFlags) each(command *cobra.Command, client *remote.Client, visit func(engine.Detail) bool) error {
	filter := url.Values{"limit": {"1000"}}
	if f.sender != "" {
		filter.Set("from", f.sender)
	}
	return remote.Each(command.Context(), client, adminAPI+"/dead-letters", filter, func(d engine.Detail) bool {
		return f.to != "" && d.To != f.to || visit(d)
	})
}

func (f *deadFlags) list(command *cobra.Command, client *remote.Client, _ []string) error {
	t, rows := newTable(command.OutOrStdout()), 0
	var printErr error
	err := f.each(command, client, func(d engine.Detail) bool {
		if rows++; f.json {
			printErr = printJSON(command.OutOrStdout(), d)
			return printErr == nil
		}
		if rows == 1 {
			t.row("FROM", "ID", "TO", "SINCE", "CAUSE")
		}
		since := "-"
		if len(d.Trail) > 0 {
			since = timestamp(d.Trail[len(d.Trail)-1].At)
		}
		if t.row(d.From, d.ID, d.To, since, lastFault(d.Trail)); rows%tableRows == 0 {
			printErr = t.Flush()
		}
		return printErr == nil
	})
	if err == nil && rows == 0 && !f.json {
		say(command.ErrOrStderr(), "There are no dead letters.")
	}
	return errors.Join(err, printErr, t.Flush())
}

func (f *deadFlags) act(command *cobra.Command, client *remote.Client, ids []string, action bulkAction) error {
	if f.all == (len(ids) > 0) {
		return usagef("give either ids or --all")
	}
	asks := action == discarding && !f.yes
	if asks && !isTerminal(command.InOrStdin()) {
		return usagef("discarding cannot be undone, and there is no terminal to ask on; add --yes")
	}
	// All are chosen first, so that none that dies meanwhile is discarded unseen.
	chosen, err := f.choose(command, client, ids)
	if err != nil {
		return err
	}
	if asks && len(chosen) > 0 && !confirm(command, fmt.Sprintf("Delete %s for good?", count(len(chosen), "dead letter", "dead letters"))) {
		return errors.New("nothing was discarded")
	}
	return action.apply(command, client, &f.format, engine.Bulk{Messages: chosen})
}

func (f *deadFlags) choose(command *cobra.Command, client *remote.Client, ids []string) ([]engine.Ref, error) {
	if f.all {
		chosen := messageSet{}
		err := f.each(command, client, func(d engine.Detail) bool {
			chosen.add(&d)
			return true
		})
		return chosen.inOrder(), err
	}
	// The node would also discard a message that is still on its way.
	return findAll(command, client, f.sender, ids, func(d *engine.Detail) error {
		if d.Standing != engine.Dead {
			return fmt.Errorf("it is no dead letter on this node: it is %s, and %s", d.State, d.Standing)
		}
		if f.to != "" && d.To != f.to {
			return fmt.Errorf("it is for %q, not %q", d.To, f.to)
		}
		return nil
	})
}

func confirm(command *cobra.Command, question string) bool {
	fmt.Fprintf(command.ErrOrStderr(), "%s [y/N] ", question)
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answered:
		return answer == "y" || answer == "yes"
	case <-command.Context().Done():
		return false
	}
}
