package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/remote"
)

const clusterAPI = adminAPI + "/cluster"

type clusterFlags struct {
	connection
	format
	wait time.Duration
}

func clusterCommand() *cobra.Command {
	var f clusterFlags
	command := group("cluster", "See a cluster's members and homes, move a recipient, or rebuild a home", f.statusCommand(), f.moveCommand(), f.rebuildCommand())
	f.connection.register(command, adminListener)
	return command
}

func (f *clusterFlags) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status [RECIPIENT]",
		Short: "Show the members, their lag, and the recipients' homes",
		Long: `Status asks every member, through any one. UNFORWARDED is what a member has accepted and Kafka
lacks, LAG the records that its home has yet to read, and BACKLOG what its home has yet to deliver.

It lists the homes of the recipients that have been named anywhere, or of the one that you name.
It exits with 4 if a member does not answer, or has a problem.`,
		Example: `  relay cluster status
  relay cluster status orders --json`,
		Args:              arguments(0, 1, "name one recipient at most"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.run(f.status),
	}
	f.format.register(command, "one JSON object")
	return command
}

func (f *clusterFlags) status(command *cobra.Command, client *remote.Client, recipients []string) error {
	var s cluster.Status
	err := client.Call(command.Context(), remote.Request{Path: clusterAPI, Query: url.Values{"recipient": recipients}}, &s)
	if err != nil {
		return err
	}
	if f.json {
		err = printJSON(command.OutOrStdout(), s)
	} else {
		err = printCluster(command.OutOrStdout(), &s)
	}
	var troubled []string
	for _, member := range s.Members {
		if member.Problem != "" {
			troubled = append(troubled, member.Name)
		}
	}
	if err == nil && len(troubled) > 0 {
		return troubleError{errors.New(inert("Needs attention: " + strings.Join(troubled, ", ") + "."))}
	}
	return err
}

func printCluster(out io.Writer, s *cluster.Status) error {
	say(out, "Cluster %s has %s.", s.Name, count(len(s.Members), "member", "members"))
	t := newTable(out)
	t.row()
	t.row("MEMBER", "FOUNDER", "UNFORWARDED", "LAG", "BACKLOG", "DEAD", "PROBLEM")
	for _, m := range s.Members {
		figure := func(n uint64) string {
			if !m.Answers {
				return "-"
			}
			return strconv.FormatUint(n, 10)
		}
		founder := "no"
		if m.Founder {
			founder = "yes"
		}
		t.row(m.Name, founder, figure(m.Unforwarded), figure(uint64(m.Lag)), figure(m.Backlog), figure(m.DeadLetters), m.Problem)
	}
	if len(s.Homes) > 0 {
		t.row()
		t.row("RECIPIENT", "HOME", "BY", "MOVING TO", "WAITING FOR")
	}
	for _, home := range s.Homes {
		t.row(home.Recipient, home.Member, string(home.Reason), cmp.Or(home.MovingTo, "-"), home.WaitingFor)
	}
	return t.Flush()
}

func (f *clusterFlags) moveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "move RECIPIENT MEMBER",
		Short: "Give a recipient another home",
		Long: `Move takes a recipient to another member, with its backlog, dead letters, ids, sequences and
subscriptions. Messages for it are accepted meanwhile, and wait in Kafka.

Once it has begun, the members finish it by themselves, after a crash too. Running it again is
harmless, and goes on waiting for the end. It exits with 4 if that has not come within --wait.`,
		Example:           `  relay cluster move orders relay-3`,
		Args:              arguments(2, 2, "name a recipient, and the member that is to be its home"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.run(f.move),
	}
	command.Flags().DurationVar(&f.wait, "wait", 10*time.Minute, "wait for the end for this `DURATION`")
	f.registerPatience(command)
	f.format.register(command, "the recipient's home as JSON")
	return command
}

func (f *clusterFlags) move(command *cobra.Command, client *remote.Client, args []string) error {
	said, deadline := "", time.Now().Add(f.wait)
	for {
		var home cluster.Home
		// The member itself waits some seconds for the end.
		err := f.retry(command, func() error {
			return client.Post(command.Context(), clusterAPI+"/move", api.MoveRequest{Recipient: args[0], Member: args[1]}, &home)
		})
		if err != nil {
			return err
		}
		if home.MovingTo == "" {
			return f.print(command, home, "The home of %s is %s.", home.Recipient, home.Member)
		}
		doing := fmt.Sprintf("%s is moving from %s to %s", home.Recipient, home.Member, home.MovingTo)
		if home.WaitingFor != "" {
			doing += ", and waits: " + home.WaitingFor
		}
		if time.Now().After(deadline) {
			return troubleError{errors.New(inert(doing + ". The members go on with it."))}
		}
		if doing != said {
			say(command.ErrOrStderr(), "%s", doing)
		}
		said = doing
	}
}

func (f *clusterFlags) rebuildCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rebuild",
		Short: "Have a member that lost its disk read again what Kafka holds",
		Long: `A member on a new or restored data directory accepts messages, but its home waits for your word.
Rebuild gives it, to the member whose admin listener you name. Make sure first that no other process
runs under its name, and create its subscriptions again.

The home then delivers all that Kafka still holds for it, which includes some that it had delivered.`,
		Example: `  relay cluster rebuild --admin http://relay-1:8081 --token-file admin.token`,
		Args:    cobra.NoArgs,
		RunE: f.run(func(command *cobra.Command, client *remote.Client, _ []string) error {
			if err := client.Post(command.Context(), clusterAPI+"/rebuild", nil, nil); err != nil {
				return err
			}
			say(command.OutOrStdout(), `The home is reading from Kafka. "relay cluster status" shows its lag.`)
			return nil
		}),
	}
}
