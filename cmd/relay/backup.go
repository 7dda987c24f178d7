package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/backup"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/remote"
)

func backupCommand() *cobra.Command {
	var node connection
	var out format
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy a running node's messages and state into a file",
		Long: `Backup copies one synced state of a running node, with its payloads. The node goes on working.
FILE is replaced only once the new backup is whole, checked and synced. With - it goes to standard output.

A backup holds payloads and subscriptions' secrets in the clear. It does not hold the configuration.`,
		Example: `  relay backup --admin http://127.0.0.1:8081 edge.backup
  relay backup - | zstd > edge.backup.zst`,
		Args: arguments(1, 1, "name one file to write, as in: relay backup edge.backup"),
		RunE: node.run(func(command *cobra.Command, client *remote.Client, args []string) (err error) {
			var m *backup.Manifest
			var kept string
			switch stdout := command.OutOrStdout(); {
			case args[0] != "-":
				err = replaceFile(command.Context(), args[0], func(to io.Writer) (err error) {
					m, err = downloadBackup(command, client, to)
					if err == nil && m.MissingFiles > 0 {
						kept, err = keepEarlier(args[0])
					}
					return err
				})
			case isTerminal(stdout):
				return usagef("a backup is not for a terminal; name a file, or pipe it")
			default:
				command.SetOut(command.ErrOrStderr())
				m, err = downloadBackup(command, client, stdout)
			}
			if err == nil {
				err = out.print(command, m, "Backed up node %q as of %s: %s.", m.Node, timestamp(m.Taken), humanize.IBytes(uint64(m.Bytes)))
			}
			if err == nil && m.MissingFiles > 0 {
				return troubleError{fmt.Errorf("the backup is written, but %d payload(s) were missing or damaged on the node%s%s", m.MissingFiles, kept, listDamaged(m))}
			}
			return err
		}),
	}
	node.register(command, adminListener)
	out.register(command, "what the backup holds as JSON")
	return command
}

// keepEarlier sets aside the backup at path, which may have the only good copy of a damaged payload. One that is
// already set aside stays, since those after it have had the damage too. It returns a remark for the operator.
func keepEarlier(path string) (remark string, err error) {
	earlier := path + ".earlier"
	if _, err = os.Lstat(earlier); errors.Is(err, os.ErrNotExist) {
		err = os.Rename(path, earlier)
	}
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	return fmt.Sprintf(" (%q may have them; move it away once you have dealt with these)", earlier), err
}

// listDamaged returns a line for each message that the backup names, to follow the count.
func listDamaged(m *backup.Manifest) string {
	var lines strings.Builder
	for _, message := range m.Damaged {
		fmt.Fprintf(&lines, "\n%12s%q from %q", "", message.ID, message.From)
	}
	return lines.String()
}

func downloadBackup(command *cobra.Command, client *remote.Client, to io.Writer) (*backup.Manifest, error) {
	response, err := client.Open(command.Context(), remote.Request{Method: http.MethodPost, Path: "/v1/admin/backup"})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	bar := newProgress(command.ErrOrStderr(), "backup", 0)
	defer bar.end()
	return backup.Verify(command.Context(), io.TeeReader(response.Body, io.MultiWriter(to, bar)))
}

// replaceFile leaves path as it was, or with all that write gave and synced. Only its owner can read it.
func replaceFile(ctx context.Context, path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return usagef("%q is not a file; for standard output give -", path)
	}
	dir := filepath.Dir(path)
	file, err := os.CreateTemp(dir, ".relay-*.part")
	if err != nil {
		return fmt.Errorf("no file can be made in %q: %w", dir, errors.Unwrap(err))
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return host.From(ctx).SyncDir(dir)
}
