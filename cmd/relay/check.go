package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/relay/relay/relay"
)

func checkCommand() *cobra.Command {
	var path string
	var strict bool
	command := &cobra.Command{
		Use:   "check FILE",
		Short: "Check a configuration file",
		Long: `Check reads a configuration as serve would, with its included files, variables and
certificates, and lists every problem with its file and line. It touches neither the
data directory nor the network, so it is safe beside a running node.

It exits with 0 if serve would accept the file, and with 1 if not.`,
		Example: "  relay check relay.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if (len(args) == 1) == (path != "") {
				return usagef("name one file to check, as in: relay check relay.yaml")
			}
			if len(args) == 1 {
				path = args[0]
			}
			return check(command, path, strict)
		},
	}
	command.Flags().StringVarP(&path, "config", "c", "", "the `FILE`, named as for serve")
	command.Flags().BoolVar(&strict, "strict", false, "exit with 1 on warnings too")
	return command
}

func check(command *cobra.Command, path string, strict bool) error {
	config, err := relay.LoadConfig(path)
	if err != nil {
		return err
	}
	warnings := config.Warnings()
	for _, warning := range warnings {
		fmt.Fprintf(command.ErrOrStderr(), "%s: warning: %s\n", path, warning)
	}
	if strict && len(warnings) > 0 {
		return fmt.Errorf("%s has warnings, and --strict is set", path)
	}
	parties, routes := count(len(config.Parties), "party", "parties"), "a mailbox for every recipient"
	if isOpen(config) {
		parties = "no parties (an open node)"
	}
	if len(config.Routes) > 0 {
		routes = count(len(config.Routes), "route", "routes")
	}
	fmt.Fprintf(command.OutOrStdout(), "%s is valid: %s, %s\n", path, parties, routes)
	return nil
}

// isOpen reports whether a node asks for no credentials.
func isOpen(config relay.Config) bool { return len(config.Parties)+len(config.Peers) == 0 }
