package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// A choice is a flag that takes one of some words, in any letter case. The first is the default.
type choice struct {
	value string
	words []string
}

func (c *choice) register(command *cobra.Command, name, usage string, words ...string) {
	c.value, c.words = words[0], words
	command.Flags().Var(c, name, usage+": "+strings.Join(words, ", "))
	_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(text string) error {
	if c.value = strings.ToLower(text); !slices.Contains(c.words, c.value) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.words, ", "))
	}
	return nil
}

// A natural is a flag that takes a decimal number from 1 on. Those of pflag would read 010 as eight.
type natural uint64

func (n *natural) String() string { return strconv.FormatUint(uint64(*n), 10) }
func (n *natural) Type() string   { return "uint" }

func (n *natural) Set(text string) error {
	value, err := strconv.ParseUint(text, 10, 63)
	if *n = natural(value); err != nil || value == 0 {
		return errors.New("it must be a whole number, at least 1")
	}
	return nil
}

// arguments takes from least to most arguments, none of them empty. A most of -1 sets no limit.
func arguments(least, most int, hint string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if slices.Contains(args, "") {
			return errors.New("an argument is empty")
		}
		if len(args) < least || most >= 0 && len(args) > most {
			return errors.New(hint)
		}
		return nil
	}
}

// group returns a command that only holds others. A word that is none of them is an error.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	var examples []string
	for _, sub := range commands {
		first, _, _ := strings.Cut(sub.Example, "\n")
		examples = append(examples, first)
	}
	command.Example = strings.Join(examples, "\n")
	command.AddCommand(commands...)
	return command
}
