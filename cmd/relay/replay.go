package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/remote"
)

type replayFlags struct {
	connection
	format
	sender, to, since, until, key string
}

func replayCommand() *cobra.Command {
	var f replayFlags
	command := &cobra.Command{
		Use:   "replay {ID... | --to RECIPIENT --since TIME}",
		Short: "Deliver settled messages once more",
		Long: `Replay sends messages that are still retained to their recipient again, each as a new message
that names the old one. It takes them by id, or by recipient and by when this node stored them.

Each run replays anew. Runs with the same --key replay no message twice, and one that breaks off
says which key it had.`,
		Example: `  relay replay invoice-4711
  relay replay --to erp --since 2h
  relay replay --to erp --since 2030-01-31T00:00:00Z --until 2030-02-01T00:00:00Z --key restore-1`,
		Args:              arguments(0, -1, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.run(f.replay),
	}
	flags := command.Flags()
	flags.StringVar(&f.sender, "from", "", "only this `SENDER`'s")
	flags.StringVar(&f.to, "to", "", "replay this `RECIPIENT`'s messages")
	flags.StringVar(&f.since, "since", "", "from `TIME` on: 2030-01-31T12:00:00Z, or how long ago, as in 90m")
	flags.StringVar(&f.until, "until", "", "up to but not including `TIME` (default now)")
	flags.StringVar(&f.key, "key", "", "call this replay `NAME`, so that it can be repeated safely")
	command.MarkFlagsRequiredTogether("to", "since")
	f.connection.register(command, adminListener)
	f.format.register(command, "what was done as JSON")
	return command
}

func (f *replayFlags) replay(command *cobra.Command, client *remote.Client, ids []string) (err error) {
	if (len(ids) > 0) == (f.to != "") || len(ids) > 0 && f.until != "" {
		return usagef("give either ids, or --to and --since")
	}
	key := cmp.Or(f.key, rand.Text())
	if len(ids) == 0 {
		err = f.replayRange(command, client, key)
	} else {
		var refs []engine.Ref
		if refs, err = findAll(command, client, f.sender, ids, func(*engine.Detail) error { return nil }); err != nil {
			return err
		}
		err = replaying.apply(command, client, &f.format, engine.Bulk{Messages: refs, Key: key})
	}
	if remote.Retryable(err) {
		return fmt.Errorf("%w\nTo replay nothing twice, run it again with --key %s", err, shellWord(key))
	}
	return err
}

func (f *replayFlags) replayRange(command *cobra.Command, client *remote.Client, key string) (err error) {
	now := time.Now()
	selection := engine.ReplayRange{To: f.to, From: f.sender, Key: key}
	if selection.Since, err = parsePast("--since", f.since, now); err != nil {
		return err
	}
	if selection.Until, err = parsePast("--until", cmp.Or(f.until, "0s"), now); err != nil {
		return err
	}
	var answer struct {
		Replayed int `json:"replayed"`
	}
	if err := client.Post(command.Context(), adminAPI+"/replay", selection, &answer); err != nil {
		return err
	}
	result := engine.BulkResult{Done: answer.Replayed, Refused: []engine.BulkRefusal{}}
	return f.print(command, result, "%s %s.", replaying.done, count(result.Done, "message", "messages"))
}

// parsePast refuses a time without a zone, which the operator and the node could read differently.
func parsePast(flag, text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if ago, err := time.ParseDuration(strings.ToLower(text)); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1))
	if err != nil {
		return at, usagef("%s %q must be a time with its zone, as in 2030-01-31T12:00:00Z, or how long ago, as in 90m or 48h", flag, text)
	}
	return at, nil
}
