package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/relay"
)

func as4PingCommand() *cobra.Command {
	var path string
	command := &cobra.Command{
		Use:   "ping PARTY",
		Short: "Send a party the AS4 test message",
		Long: `Ping sends the test message of ebMS to a party's gateway, signed and encrypted as its
agreement says, and checks the receipt. The partner delivers it to nobody. Ping does not
touch the data directory, so it is safe beside a running node.

It exits with 0 on a valid receipt, or if the partner takes the message and has agreed to
answer by callback. Otherwise it exits with 1, and says why.`,
		Example: "  relay as4 ping globex --config relay.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if path == "" {
				return usagef("name the node's configuration, as in: relay as4 ping globex --config relay.yaml")
			}
			config, err := relay.LoadConfig(path)
			if err != nil {
				return err
			}
			ping, err := config.PingAS4(command.Context(), args[0])
			if err != nil {
				return fmt.Errorf("%s: %s", args[0], inert(err.Error()))
			}
			outcome := "answered with a valid receipt"
			if !ping.Receipted {
				outcome = "took the message; its receipt goes to the node by callback, and was not checked"
			}
			fmt.Fprintf(command.OutOrStdout(), "%s %s (%s, %s)\n", args[0], outcome, ping.MessageID, ping.Took.Round(time.Millisecond))
			return nil
		},
	}
	command.Flags().StringVarP(&path, "config", "c", "", "the node's configuration `FILE`")
	return command
}
