package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/remote"
	"github.com/relay/relay/relay"
)

type partyFlags struct {
	connection
	format
	dir                string
	maySendTo, mayRead []string
	reload             bool
}

func partyCommand() *cobra.Command {
	var f partyFlags
	add := &cobra.Command{
		Use:   "add NAME",
		Short: "Make a party's token and configuration",
		Long: `Add writes NAME.token, which only you can read, and NAME.yaml into the folder parties.d beside the
configuration (relay.yaml, unless --config says). The configuration must include that folder, as the
one from "relay init" does; if it would not load with the new party, nothing is left behind.

The party is always a new one, and gets nothing that waits for an earlier party of its name. To give a party
another token, edit its token file instead.

The token is never printed. A running node takes the party at its next reload.`,
		Example: `  relay party add acme --may-send-to erp
  relay party add erp --may-send-to '*' --may-read orders --config /etc/relay/relay.yaml --reload`,
		Args:              arguments(1, 1, "name one party, as in: relay party add acme --may-send-to erp"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.add,
	}
	flags := add.Flags()
	flags.StringSliceVar(&f.maySendTo, "may-send-to", nil, "the `RECIPIENTS` that it may send to, as patterns (default none)")
	flags.StringSliceVar(&f.mayRead, "may-read", nil, "the `MAILBOXES` that it may read besides its own")
	f.register(add, "write to this `FOLDER` in place of parties.d")
	return group("party", "Add a party to the configuration, or remove one", add, new(partyFlags).removeCommand())
}

// register gives a command the flags that add and remove share.
func (f *partyFlags) register(command *cobra.Command, dirUsage string) {
	command.Flags().StringVar(&f.dir, "dir", "", dirUsage)
	command.Flags().BoolVar(&f.reload, "reload", false, "then have the running node reload")
	f.connection.register(command, adminListener)
	f.format.register(command, "the files' paths as JSON")
}

// prepare checks those flags, and fills in their defaults.
func (f *partyFlags) prepare(command *cobra.Command) error {
	for _, name := range []string{"admin", "token", "token-file", "ca", "cert", "key", "server-name", "timeout"} {
		if command.Flags().Changed(name) && !f.reload {
			return usagef("--%s has no effect without --reload", name)
		}
	}
	f.config = cmp.Or(f.config, configName)
	f.dir = cmp.Or(f.dir, filepath.Join(filepath.Dir(f.config), partiesName))
	if _, err := os.Stat(f.config); errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf(`there is no %s; name the configuration with --config, or make one with "relay init"`, f.config)
	}
	return nil
}

func (f *partyFlags) add(command *cobra.Command, args []string) error {
	if err := f.prepare(command); err != nil {
		return err
	}
	name, dir := args[0], f.dir
	if err := f.try(name); err != nil {
		return err
	}
	stem := filepath.Join(dir, fileStem(name))
	token := newToken(stem + ".token")
	text, err := f.settings(name, filepath.Base(token.path))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	settings := newFile{stem + ".yaml", text, 0o644}
	if err := createAll(command, token, settings); err != nil {
		return err
	}
	if err := f.checkIncluded(name, dir); err != nil {
		return errors.Join(err, os.Remove(settings.path), os.Remove(token.path))
	}
	result := map[string]string{"party": name, "config": settings.path, "token_file": token.path}
	if err := f.print(command, result, "Wrote %s. Give %s the token in %s.", settings.path, name, token.path); err != nil {
		return err
	}
	if len(f.maySendTo) == 0 {
		say(command.ErrOrStderr(), "Without may_send_to, it can read its mailbox but send to nobody.")
	}
	return f.tellNode(command, "written")
}

// tellNode has the node reload, if that was asked for. done is what has happened to the party's files.
func (f *partyFlags) tellNode(command *cobra.Command, done string) error {
	if !f.reload {
		say(command.ErrOrStderr(), `A running node follows at its next reload, as by "relay reload".`)
		return nil
	}
	return f.run(func(command *cobra.Command, client *remote.Client, _ []string) error {
		if _, err := askToReload(command.Context(), client); err != nil {
			return fmt.Errorf("the party is %s, but the node has not reloaded: %w", done, err)
		}
		say(command.ErrOrStderr(), "The node has reloaded.")
		return nil
	})(command, nil)
}

// try checks the configuration as it would be with the party. Without one, it may not be valid yet.
func (f *partyFlags) try(name string) error {
	for _, list := range [][]string{f.maySendTo, f.mayRead} {
		for i := range list {
			list[i] = strings.TrimSpace(list[i])
		}
	}
	taken := false
	_, err := relay.LoadConfig(f.config, func(c *relay.Config) {
		if _, taken = c.Parties[name]; c.Parties == nil {
			c.Parties = map[string]relay.Party{}
		}
		c.Parties[name] = relay.Party{MaySendTo: f.maySendTo, MayRead: f.mayRead}
	})
	if taken {
		return fmt.Errorf("%s already has the party %q", f.config, name)
	}
	return err
}

func (f *partyFlags) settings(name, tokenFile string) (string, error) {
	type party struct {
		Token      string   `yaml:"token"`
		Generation int      `yaml:"generation"`
		MaySendTo  []string `yaml:"may_send_to,flow"`
		MayRead    []string `yaml:"may_read,flow,omitempty"`
	}
	literal := func(patterns []string) (escaped []string) {
		for _, pattern := range patterns {
			escaped = append(escaped, strings.ReplaceAll(pattern, "${", "$${"))
		}
		return escaped
	}
	// Nothing here shows who has had the name before, in the node's journal or in a backup. So no two parties get the same generation.
	generation := 1 + rand.IntN(1_000_000_000)
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(map[string]map[string]party{"parties": {name: {"${file:" + tokenFile + "}", generation, literal(f.maySendTo), literal(f.mayRead)}}})
	return text.String(), errors.Join(err, encoder.Close())
}

func (f *partyFlags) checkIncluded(name, dir string) error {
	found := false
	_, err := relay.LoadConfig(f.config, func(c *relay.Config) { _, found = c.Parties[name] })
	if found {
		return err
	}
	if relative, err := filepath.Rel(filepath.Dir(f.config), dir); err == nil {
		dir = relative
	}
	return fmt.Errorf("%s would not read the party, so nothing was written. Add this line to it:\n  include: [%q]", f.config, filepath.ToSlash(dir)+"/*.yaml")
}

var (
	unfitForFileName = regexp.MustCompile(`[^a-z0-9_-]+`)
	windowsDevice    = regexp.MustCompile(`^(con|prn|aux|nul|com\d|lpt\d)$`)
)

// fileStem is the party's name where every system takes that for a file's, and for no other party's.
func fileStem(name string) string {
	stem := strings.Trim(unfitForFileName.ReplaceAllString(strings.ToLower(name), "-"), "-")
	if stem = stem[:min(len(stem), 64)]; stem == name && !windowsDevice.MatchString(stem) {
		return stem
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", cmp.Or(stem, "party"), sum[:4])
}
