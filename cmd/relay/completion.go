package main

import (
	"strings"

	"github.com/spf13/cobra"
)

// addCompletion adds cobra's commands for each shell.
// It belongs after all other commands, and after the output is set.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	examples := map[string]string{
		"bash":       "source <(relay completion bash)",
		"zsh":        `relay completion zsh > "${fpath[1]}/_relay"`,
		"fish":       "relay completion fish > ~/.config/fish/completions/relay.fish",
		"powershell": "relay completion powershell | Out-String | Invoke-Expression",
	}
	for _, command := range root.Commands() {
		if command.Name() != "completion" {
			continue
		}
		var all []string
		for _, shell := range command.Commands() {
			shell.Example = "  " + examples[shell.Name()]
			all = append(all, shell.Example)
		}
		command.Example = strings.Join(all, "\n")
		// Cobra would answer an unknown shell with its help, and exit with 0.
		command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	}
}
