package main

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/remote"
)

const adminAPI = "/v1/admin"

type traceFlags struct {
	connection
	format
	partnerURL string
}

func traceCommand() *cobra.Command {
	var f traceFlags
	command := &cobra.Command{
		Use:   "trace ID",
		Short: "Say where a message is, and what each hop did with it",
		Long: `Trace asks the admin listener. With --url it asks the partner listener instead, where a sender
sees its own messages with its own token.

It exits with 4 if the message has failed, and with 1 if the node does not know it.`,
		Example: `  relay trace invoice-4711
  relay trace invoice-4711 --from acme --json
  relay trace invoice-4711 --url https://relay.example:8443 --token-file acme.token`,
		Args:              arguments(1, 1, "name one id, as in: relay trace invoice-4711"),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRun: func(*cobra.Command, []string) {
			if f.partnerURL != "" {
				f.listener, f.url = partnerListener, f.partnerURL
			}
		},
		RunE: f.run(f.trace),
	}
	command.Flags().StringVar(&f.from, "from", "", "the `SENDER`, if several have used the id")
	command.Flags().StringVar(&f.partnerURL, "url", "", "ask as the sender, at the partner listener's `URL`, with $RELAY_TOKEN")
	f.connection.register(command, adminListener)
	command.MarkFlagsMutuallyExclusive("url", "admin")
	command.MarkFlagsMutuallyExclusive("url", "config")
	f.format.register(command, "the message's status as JSON")
	return command
}

func (f *traceFlags) trace(command *cobra.Command, client *remote.Client, args []string) (err error) {
	var detail engine.Detail
	var shown any = &detail
	if f.listener == partnerListener {
		shown = &detail.Status
		err = client.Call(command.Context(), remote.Request{Path: remote.Path("/v1/messages", args[0])}, shown)
	} else {
		detail, err = inspect(command.Context(), client, f.from, args[0])
	}
	if err != nil {
		return err
	}
	if f.json {
		err = printJSON(command.OutOrStdout(), shown)
	} else {
		err = printTrace(command.OutOrStdout(), &detail)
	}
	if err == nil && detail.State == hop.Failed {
		return troubleError{fmt.Errorf("%q has failed", detail.ID)}
	}
	return err
}

// inspect finds a message for an operator. Without a sender, only one may have used the id.
func inspect(ctx context.Context, client *remote.Client, from, id string) (detail engine.Detail, err error) {
	if from == "" {
		const shown = 10
		var senders []string
		// To a search, a * in the id is a pattern.
		err = remote.Each(ctx, client, adminAPI+"/messages", url.Values{"id": {id}}, func(found hop.Receipt) bool {
			if found.ID == id {
				senders = append(senders, found.From)
			}
			return len(senders) < shown
		})
		switch {
		case err != nil:
			return detail, err
		case len(senders) == 0:
			return detail, hop.Errorf(hop.NotFound, "the node knows no message with the id %q; it forgets one after the duplicate window", id)
		case len(senders) > 1:
			return detail, usagef("several senders have used the id %q; choose among %q with --from", id, senders)
		}
		from = senders[0]
	}
	err = client.Call(ctx, remote.Request{Path: remote.Path(adminAPI+"/messages", from, id)}, &detail)
	return detail, err
}

func printTrace(out io.Writer, d *engine.Detail) error {
	t := newTable(out)
	field := func(name, value string) {
		if value != "" {
			t.row(name, value)
		}
	}
	state := string(d.State)
	if d.Standing != "" && d.Standing != engine.Settled {
		state += ", " + string(d.Standing)
	}
	if d.Overdue {
		state += ", overdue"
	}
	field("Id", d.ID)
	field("From", d.From)
	field("To", d.To)
	field("State", state)
	field("Group", d.Group)
	if d.Sequence != 0 {
		field("Sequence", strconv.FormatUint(d.Sequence, 10))
	}
	if e := d.Envelope; e != nil {
		field("Payload", strings.TrimSpace(humanize.IBytes(uint64(e.Size))+" "+e.ContentType))
		field("Original", e.Original)
	}
	field("Reply", d.Reply)
	if !d.NextAttempt.IsZero() {
		field("Next attempt", timestamp(d.NextAttempt))
	}
	t.row()
	t.row("TIME", "NODE", "EVENT", "CAUSE")
	for _, event := range d.Trail {
		t.row(timestamp(event.At), event.Node, event.Event, fault(event))
	}
	return t.Flush()
}

func fault(event hop.Event) string {
	if event.Code == "" || event.Reason == "" {
		return string(event.Code) + event.Reason
	}
	return string(event.Code) + ": " + event.Reason
}

func lastFault(trail []hop.Event) string {
	for _, event := range slices.Backward(trail) {
		if event.Code != "" {
			return fault(event)
		}
	}
	return ""
}
