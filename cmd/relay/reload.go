package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/remote"
	"github.com/relay/relay/internal/wake"
	"github.com/relay/relay/relay"
)

// After a signal, the node is asked this often, with this pause before each time.
const (
	triesAfterSignal = 8
	pauseAfterSignal = 500 * time.Millisecond
)

type reloadFlags struct {
	connection
	format
	pid natural
}

func reloadCommand() *cobra.Command {
	var f reloadFlags
	command := &cobra.Command{
		Use:   "reload",
		Short: "Have a running node read its configuration again",
		Long: `Reload has the node apply its configuration whole, and says what has changed. Unlike SIGHUP,
it exits with 1 if the node refuses, and gives the cause.

A node does not know a new admin token or certificate until it has reloaded. With --pid it is
then sent SIGHUP, and asked again.`,
		Example: "  relay reload --config relay.yaml\n  relay reload --config /etc/relay/relay.yaml --pid 1",
		Args:    cobra.NoArgs,
		RunE:    f.run(f.reload),
	}
	command.Flags().Var(&f.pid, "pid", "the node's process `ID`, to signal it if it cannot be asked")
	f.connection.register(command, adminListener)
	f.format.register(command, "what has changed as JSON")
	return command
}

func (f *reloadFlags) reload(command *cobra.Command, client *remote.Client, _ []string) error {
	changes, err := askToReload(command.Context(), client)
	if f.pid != 0 && isUnheard(err) {
		say(command.ErrOrStderr(), "%v; sending SIGHUP. The node's log says what that changed.", err)
		changes, err = f.signalAndAsk(command.Context(), client)
	}
	if err != nil {
		return fmt.Errorf("the node has not reloaded: %w", err)
	}
	for _, warning := range changes.Warnings {
		say(command.ErrOrStderr(), "warning: %s", warning)
	}
	return f.print(command, changes, "The node has reloaded.%s%s%s",
		sentence("Added", changes.Added), sentence("Changed", changes.Changed), sentence("Removed", changes.Removed))
}

func askToReload(ctx context.Context, client *remote.Client) (changes relay.Changes, err error) {
	err = client.Post(ctx, adminAPI+"/reload", nil, &changes)
	return changes, err
}

// isUnheard reports whether the request failed before the node looked at its configuration.
func isUnheard(err error) bool {
	return err != nil && (hop.CodeOf(err) == "" || hop.CodeOf(err) == hop.Unauthenticated)
}

// signalAndAsk asks too, because a signal has no answer.
func (f *reloadFlags) signalAndAsk(ctx context.Context, client *remote.Client) (changes relay.Changes, err error) {
	node, err := os.FindProcess(int(f.pid))
	if err == nil {
		err = node.Signal(syscall.SIGHUP)
	}
	if err != nil {
		return changes, fmt.Errorf("--pid %d: %w", f.pid, err)
	}
	for range triesAfterSignal {
		wake.Sleep(ctx, pauseAfterSignal, nil)
		changes, err = askToReload(ctx, client)
		if !isUnheard(err) {
			return changes, err
		}
	}
	return changes, fmt.Errorf("it cannot be asked even after SIGHUP, and its log says why: %w", err)
}

func sentence(verb string, keys []string) string {
	if len(keys) == 0 {
		return ""
	}
	return " " + verb + ": " + strings.Join(keys, ", ") + "."
}
