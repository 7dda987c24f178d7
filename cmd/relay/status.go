package main

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/remote"
)

type statusFlags struct {
	connection
	format
}

func statusCommand() *cobra.Command {
	var f statusFlags
	command := &cobra.Command{
		Use:   "status",
		Short: "Show a node's links, and what is stuck",
		Long: `Status lists every link and source with its health and backlog, and counts dead letters, held
groups and gaps. It names the messages that keep failing, and lists the subscriptions that are not active,
and those whose filter has failed on a message.

It exits with 4 if the node refuses messages, a link is down or stopped, a subscription is full or
revoked, a certificate has expired, or there is a dead letter.
A pause, a backlog, a group that waits, and a filter that has failed are shown, but are no fault.`,
		Example: `  relay status
  relay status --config relay.yaml
  relay status --admin https://relay.example:8081 --token-file admin.token --json`,
		Args: cobra.NoArgs,
		RunE: f.run(f.status),
	}
	f.connection.register(command, adminListener)
	f.format.register(command, "one JSON object")
	return command
}

type nodeStatus struct {
	api.Summary
	Links []engine.LinkStatus `json:"links"`
	// Inactive are the subscriptions whose copies wait or are missed, which no link shows.
	Inactive []engine.SubscriptionStatus `json:"inactive_subscriptions"`
	// FailedFilters are the subscriptions that have missed a message because their filter failed on it.
	FailedFilters []engine.SubscriptionStatus `json:"subscriptions_with_filter_failures,omitempty"`
}

func (f *statusFlags) status(command *cobra.Command, client *remote.Client, _ []string) error {
	ctx, s := command.Context(), nodeStatus{Links: []engine.LinkStatus{}, Inactive: []engine.SubscriptionStatus{}}
	err := client.Call(ctx, remote.Request{Path: adminAPI + "/summary"}, &s.Summary)
	if err != nil {
		return err
	}
	err = remote.Each(ctx, client, adminAPI+"/links", nil, func(link engine.LinkStatus) bool {
		s.Links = append(s.Links, link)
		return true
	})
	if err != nil {
		return err
	}
	err = remote.Each(ctx, client, adminAPI+"/subscriptions", url.Values{"limit": {"1000"}}, func(one engine.SubscriptionStatus) bool {
		if one.State != engine.SubscriptionActive {
			s.Inactive = append(s.Inactive, one)
		}
		if one.FilterFailures.Last != nil {
			s.FailedFilters = append(s.FailedFilters, one)
		}
		return true
	})
	if err != nil {
		return err
	}
	if f.json {
		err = printJSON(command.OutOrStdout(), s)
	} else {
		err = s.print(command.OutOrStdout())
	}
	if troubles := s.troubles(); err == nil && len(troubles) > 0 {
		return troubleError{errors.New(inert("Needs attention: " + strings.Join(troubles, "; ") + "."))}
	}
	return err
}

func (s *nodeStatus) print(out io.Writer) error {
	atLeast := ""
	if s.Partial {
		atLeast = "at least "
	}
	say(out, "Node %s has %s of room, %s, %s%s and %s%s.", s.Node, humanize.IBytes(uint64(max(s.Headroom, 0))),
		count(int(s.DeadLetters), "dead letter", "dead letters"),
		atLeast, count(s.HeldGroups, "held group", "held groups"), atLeast, count(s.Gaps, "gap", "gaps"))
	for _, one := range s.InvalidCertificates {
		if one.Replaced {
			say(out, "The certificate at %s %s, and another of its list is used.", one.Setting, one.Fault)
		}
	}
	t := newTable(out)
	t.row()
	t.row("LINK", "HEALTH", "BACKLOG", "OLDEST", "CAUSE")
	for _, link := range s.Links {
		oldest, cause := "-", ""
		if !link.Oldest.IsZero() {
			oldest = max(s.Time.Sub(link.Oldest), 0).Round(time.Second).String()
		}
		if link.Health != engine.Up {
			cause = link.LastError
		}
		t.row(link.Name, string(link.Health), strconv.FormatUint(link.Backlog, 10), oldest, cause)
	}
	s.printDeferred(t)
	for i, m := range s.MostTried {
		if i == 0 {
			t.row()
			t.row("FAILING MESSAGE", "LINK", "ATTEMPTS", "TO", "CAUSE")
		}
		t.row(m.From+"/"+m.ID, m.Link, strconv.Itoa(m.Attempts), m.To, m.Error)
	}
	if more := s.Failing - len(s.MostTried); more > 0 {
		t.row(fmt.Sprintf("and %s%d more", atLeast, more))
	}
	for i, one := range s.Inactive {
		if i == 0 {
			t.row()
			t.row("SUBSCRIPTION", "STATE", "BACKLOG", "MISSED", "CAUSE")
		}
		t.row(one.Party+"/"+one.Name, string(one.State), fmt.Sprint(one.Backlog), fmt.Sprint(one.OverQuota.Count+one.FilterFailures.Count), one.Reason)
	}
	s.printFailedFilters(t)
	return t.Flush()
}

func (s *nodeStatus) printFailedFilters(t table) {
	for i, one := range s.FailedFilters {
		if i == 0 {
			t.row()
			t.row("FILTER OF", "FAILURES", "LAST MISSED", "AT", "CAUSE")
		}
		last := one.FilterFailures.Last
		t.row(one.Party+"/"+one.Name, fmt.Sprint(one.FilterFailures.Count), last.From+"/"+last.ID, last.At.Format(time.RFC3339), last.Reason)
	}
}

func (s *nodeStatus) printDeferred(t table) {
	headed := false
	for _, link := range s.Links {
		for _, d := range link.Deferred {
			if !headed {
				t.row()
				t.row("LEFT IN KAFKA BY", "FOR", "RECORDS", "OLDEST", "EXPIRES")
				headed = true
			}
			expires := "never"
			if !d.Expires.IsZero() {
				expires = d.Expires.Format(time.RFC3339)
			}
			t.row(link.Name, d.To, strconv.FormatInt(d.Records, 10), max(s.Time.Sub(d.Oldest), 0).Round(time.Second).String(), expires)
		}
	}
}

func (s *nodeStatus) troubles() (troubles []string) {
	if s.Problem != "" {
		troubles = append(troubles, fmt.Sprintf("the node refuses messages (%s)", s.Problem))
	}
	for _, link := range s.Links {
		if link.Health == engine.Down || link.Health == engine.Stopped {
			troubles = append(troubles, fmt.Sprintf("%s is %s", link.Name, link.Health))
		}
		if len(link.Deferred) > 0 {
			troubles = append(troubles, fmt.Sprintf("%s has left records in Kafka for %s without room", link.Name, count(len(link.Deferred), "recipient", "recipients")))
		}
	}
	for _, one := range s.Inactive {
		if one.State == engine.SubscriptionFull || one.State == engine.SubscriptionRevoked || one.State == engine.SubscriptionFailing {
			troubles = append(troubles, fmt.Sprintf("the subscription %s/%s is %s", one.Party, one.Name, one.State))
		}
	}
	for _, one := range s.InvalidCertificates {
		if !one.Replaced {
			troubles = append(troubles, fmt.Sprintf("the certificate at %s %s", one.Setting, one.Fault))
		}
	}
	if s.DeadLetters > 0 {
		troubles = append(troubles, count(int(s.DeadLetters), "dead letter", "dead letters")+`, which "relay dead list" shows`)
	}
	return troubles
}
