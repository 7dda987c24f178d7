// Relay runs and operates a store-and-forward node. See "relay --help".
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
)

// Exit codes, besides 0.
const (
	exitFailure = 1 // the command could not do its work
	exitUsage   = 2 // the command line is wrong
)

func main() { os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "relay",
		Short: "Store messages, and forward each once and in order",
		Long: `Relay puts a message on disk before it acknowledges it, forwards it once and in its
group's order, and tells the sender what became of it.

Start with "relay serve", which needs no configuration.`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(serveCommand(), checkCommand(), journalCommand())
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	// Cobra has accepted the command line by the time that it calls this.
	understood := false
	root.PersistentPreRun = func(*cobra.Command, []string) { understood = true }

	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case !understood || errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "%v\nSee \"%s --help\".\n", err, command.CommandPath())
		return exitUsage
	}
	fmt.Fprintln(stderr, err)
	return exitFailure
}

// A usageError is a fault in the command line that cobra cannot see.
type usageError struct{ error }
