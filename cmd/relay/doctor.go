package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relay/relay/relay"
)

type doctorFlags struct {
	format
	serve  serveFlags
	strict bool
}

func doctorCommand() *cobra.Command {
	var f doctorFlags
	command := &cobra.Command{
		Use:   "doctor [FILE]",
		Short: "Check a configuration against its disk, certificates, peers and Kafka",
		Long: `Doctor checks what a node with this configuration (relay.yaml, unless one is named) depends on,
and says how to mend each fault. Run it on the node's machine, as its user and with its environment.

It is safe beside the running node: it opens no journal, sends no message, creates no topic and takes no
transactional id. To try the disk, it writes a few small files and removes them.

It exits with 1 if a check fails.`,
		Example: "  relay doctor\n  relay doctor /etc/relay/relay.yaml --data /var/lib/relay --json",
		Args:    arguments(0, 1, "name one configuration at most"),
		RunE:    f.examine,
	}
	flags := command.Flags()
	flags.StringVarP(&f.serve.config, "config", "c", "", "the `FILE`, named as for serve")
	flags.StringVar(&f.serve.data, "data", "", "the data `DIR`, if serve is given one")
	flags.StringVar(&f.serve.node, "node", "", "the node's `NAME`, if serve is given one")
	flags.StringSliceVar(&f.serve.brokers, "kafka", nil, "the `BROKERS`, if serve is given them")
	flags.BoolVar(&f.strict, "strict", false, "exit with 1 on warnings too")
	f.register(command, "a line of JSON for each finding")
	return command
}

func (f *doctorFlags) examine(command *cobra.Command, args []string) (err error) {
	if len(args) == 1 && f.serve.config != "" {
		return usagef("name the configuration once")
	}
	defer interruptible(command)()
	path := cmp.Or(f.serve.config, append(args, configName)[0])
	var findings []relay.Finding
	if config, err := relay.LoadConfig(path, f.serve.override); err == nil {
		findings = config.Examine(command.Context())
	} else {
		const mend = "correct that, and run doctor again; nothing else was checked"
		for problem := range strings.Lines(err.Error()) {
			findings = append(findings, relay.Finding{Level: relay.FindingFailure, Subject: "configuration", Detail: strings.TrimSpace(problem), Mend: mend})
		}
	}
	if err := context.Cause(command.Context()); err != nil {
		return err
	}
	levels := map[relay.FindingLevel]int{}
	for _, finding := range findings {
		levels[finding.Level]++
		if err := f.print(command, finding, "%-7s  %s: %s", finding.Level, finding.Subject, finding.Detail); err != nil {
			return err
		}
		if finding.Mend != "" && !f.json {
			say(command.OutOrStdout(), "%9sTo mend: %s", "", finding.Mend)
		}
	}
	summary := fmt.Sprintf("%s, %s.", count(levels[relay.FindingFailure], "failure", "failures"), count(levels[relay.FindingWarning], "warning", "warnings"))
	if levels[relay.FindingFailure] > 0 || f.strict && levels[relay.FindingWarning] > 0 {
		return errors.New(summary)
	}
	say(command.ErrOrStderr(), "%s", summary)
	return nil
}
