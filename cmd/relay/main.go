// Relay runs and operates a store-and-forward node. See "relay --help".
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/relay/relay/internal/remote"
)

// Exit codes, besides 0.
const (
	exitFailure = 1 // the command could not do its work
	exitUsage   = 2 // the command line is wrong
	exitAgain   = 3 // the node gave no answer, or asked for patience
	exitTrouble = 4 // the command did its work, and the news is bad
)

func main() { os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) }

func newRoot(stdout, stderr io.Writer) *cobra.Command {
	root := &cobra.Command{
		Use:   "relay",
		Short: "Store messages, and forward each once and in order",
		Long: `Relay puts a message on disk before it acknowledges it, forwards it once and in its
group's order, and tells the sender what became of it.

Start with "relay serve", which needs no configuration.`,
		Example: `  relay serve
  relay send erp invoice.xml
  relay pull erp inbox
  relay status`,
		Version:       thisBuild().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(sendCommand(), pullCommand(), traceCommand(), statusCommand(), deadCommand(), replayCommand())
	root.AddCommand(initCommand(), partyCommand(), doctorCommand(), versionCommand())
	root.AddCommand(serveCommand(), checkCommand(), reloadCommand(), journalCommand(), as4Command())
	root.AddCommand(backupCommand(), restoreCommand(), clusterCommand())
	root.SetOut(stdout)
	root.SetErr(stderr)
	addCompletion(root)
	return root
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRoot(stdout, stderr)
	root.SetArgs(args)

	// Cobra has accepted the command line by the time that it calls this.
	understood := false
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		understood = true
		if err := errors.Join(command.ValidateRequiredFlags(), command.ValidateFlagGroups()); err != nil {
			return usageError{err}
		}
		return refuseEmpty(command.Flags())
	}

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	sayLines(stderr, err.Error())
	switch {
	case !understood || errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "See \"%s --help\".\n", command.CommandPath())
		return exitUsage
	case errors.As(err, new(troubleError)):
		return exitTrouble
	case remote.Retryable(err):
		return exitAgain
	}
	return exitFailure
}

// A usageError is a fault in the command line that cobra cannot see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A troubleError is bad news from a command that worked.
type troubleError struct{ error }

// refuseEmpty keeps an unset shell variable from standing for a default, such as an open node or every sender.
func refuseEmpty(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		if value := flag.Value.String(); value == "" || value == "[]" {
			err = usagef("--%s is empty", flag.Name)
		}
	})
	return err
}

// interruptible has Ctrl-C, SIGTERM and a hang-up end the command's context, so that it can tidy up.
// A second signal ends the process.
func interruptible(command *cobra.Command) (stop func()) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// Asking for a hang-up would undo nohup.
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(command.Context(), signals...)
	context.AfterFunc(ctx, stop)
	command.SetContext(ctx)
	return stop
}
