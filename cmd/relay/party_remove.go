package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/textfile"
	"github.com/relay/relay/relay"
)

func (f *partyFlags) removeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "remove NAME",
		Short: "Delete a party's token and configuration",
		Long: `Remove deletes the party's file in parties.d, and the token that "relay party add" made for it.
If the rest of the configuration would not load without them, nothing is deleted.

At the node's next reload or start the party's credentials stop working, the messages that wait for it
become dead letters that their senders see, and its subscriptions end.`,
		Example: `  relay party remove acme
  relay party remove acme --config /etc/relay/relay.yaml --reload`,
		Args:              arguments(1, 1, "name one party, as in: relay party remove acme"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.remove,
	}
	f.register(command, "look in this `FOLDER` in place of parties.d")
	return command
}

func (f *partyFlags) remove(command *cobra.Command, args []string) error {
	if err := f.prepare(command); err != nil {
		return err
	}
	name := args[0]
	if err := f.tryWithout(name); err != nil {
		return err
	}
	files, err := f.filesOf(name)
	if err != nil {
		return err
	}
	if err := f.deleteUnlessNeeded(command, name, files); err != nil {
		return err
	}
	result := map[string]string{"party": name, "config": files[0]}
	if len(files) > 1 {
		result["token_file"] = files[1]
	}
	if err := f.print(command, result, "Deleted %s.", strings.Join(files, " and ")); err != nil {
		return err
	}
	say(command.ErrOrStderr(), `Once the node knows, messages that wait for %s become dead letters, which their senders and "relay dead list" see, and its subscriptions end.`, name)
	return f.tellNode(command, "removed")
}

// tryWithout checks the configuration as it would be without the party.
func (f *partyFlags) tryWithout(name string) error {
	var read, found, last bool
	_, err := relay.LoadConfig(f.config, func(c *relay.Config) {
		_, found = c.Parties[name]
		delete(c.Parties, name)
		read, last = true, isOpen(*c)
	})
	switch {
	case read && !found:
		return fmt.Errorf("%s has no party %q", f.config, name)
	case last:
		return fmt.Errorf("%q is the last party, and a node without any asks for no credentials: add the next one first, "+
			"or delete its files by hand and set open: true", name)
	case err != nil:
		return f.errNeeded(name, err)
	}
	return nil
}

func (f *partyFlags) errNeeded(name string, cause error) error {
	return fmt.Errorf("%s would not load without %q, so nothing was removed:\n%w", f.config, name, cause)
}

// filesOf returns the file that holds the party and nothing else, and then its token's, if add made that.
func (f *partyFlags) filesOf(name string) ([]string, error) {
	entries, err := os.ReadDir(f.dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		path := filepath.Join(f.dir, entry.Name())
		if ending := filepath.Ext(path); ending != ".yaml" && ending != ".yml" || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		var file struct {
			Parties map[string]struct{ Token any }
			Others  map[string]any `yaml:",inline"`
		}
		text, err := textfile.Read(path)
		if err != nil || yaml.Unmarshal(text, &file) != nil {
			continue // the configuration loads, so it does not include this file
		}
		party, found := file.Parties[name]
		token := fileStem(name) + ".token"
		switch {
		case !found:
		case len(file.Parties) > 1 || len(file.Others) > 0:
			return nil, fmt.Errorf("%s holds more than %q, so take the party out of it by hand, and reload", path, name)
		case party.Token == "${file:"+token+"}":
			return []string{path, filepath.Join(f.dir, token)}, nil
		default:
			return []string{path}, nil
		}
	}
	return nil, fmt.Errorf("no file in %s holds %q; name its folder with --dir, or take it out of %s by hand, and reload", f.dir, name, f.config)
}

// deleteUnlessNeeded first hides the files, which an include passes over, to see whether the rest loads.
func (f *partyFlags) deleteUnlessNeeded(command *cobra.Command, name string, files []string) (err error) {
	var hidden []string
	for _, path := range files {
		aside := filepath.Join(f.dir, "."+filepath.Base(path)+".removed")
		err = os.Rename(path, aside)
		if err != nil {
			break
		}
		hidden = append(hidden, aside)
	}
	if err == nil {
		err = f.checkGone(name)
	}
	needed := err != nil
	for i, aside := range hidden {
		if needed {
			err = errors.Join(err, os.Rename(aside, files[i]))
		} else {
			err = errors.Join(err, os.Remove(aside))
		}
	}
	return errors.Join(err, host.From(command.Context()).SyncDir(f.dir))
}

func (f *partyFlags) checkGone(name string) error {
	config, err := relay.LoadConfig(f.config)
	if err != nil {
		return f.errNeeded(name, err)
	}
	if _, found := config.Parties[name]; found {
		return fmt.Errorf("%s has %q from a file outside %s, so nothing was removed", f.config, name, f.dir)
	}
	return nil
}
