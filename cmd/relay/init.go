package main

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/relay"
)

const (
	configName     = "relay.yaml"
	partiesName    = "parties.d"
	adminTokenName = "admin.token"
)

const firstConfig = `# After a change: "relay reload --config relay.yaml". Paths are relative to this file.

# The journal remembers this name, so it cannot change later. Give each node its own.
node: %q
data: data

# For partners. Beyond loopback it needs parties, and should have tls.
listen: 127.0.0.1:8080
# tls: {cert: relay.pem, key: relay.key}

# For operators.
admin:
  listen: 127.0.0.1:8081
  token: "${file:` + adminTokenName + `}"

# "relay party add" writes here. Until there is a party, the node asks for no credentials.
include: ["` + partiesName + `/*.yaml"]

# The first route that matches the recipient takes the message.
routes:
  # - {to: globex, webhook: {url: "https://globex.example/in"}}
  - {to: "*", mailbox: {}}
`

func initCommand() *cobra.Command {
	var f format
	var node string
	command := &cobra.Command{
		Use:   "init [FOLDER]",
		Short: "Write a first configuration",
		Long: `Init writes a commented relay.yaml and an admin token that only you can read, into the
folder or the present one. It overwrites nothing.`,
		Example: "  relay init\n  relay init /etc/relay --node edge",
		Args:    arguments(0, 1, "name one folder at most"),
		RunE: func(command *cobra.Command, args []string) error {
			if err := (relay.Config{Node: node}).Validate(); err != nil {
				return usageError{err}
			}
			return initialize(command, &f, append(args, ".")[0], node)
		},
	}
	command.Flags().StringVar(&node, "node", "relay", "call the node `NAME`")
	f.register(command, "the files' paths as JSON")
	return command
}

func initialize(command *cobra.Command, f *format, dir, node string) error {
	config, token := filepath.Join(dir, configName), filepath.Join(dir, adminTokenName)
	if err := os.MkdirAll(filepath.Join(dir, partiesName), 0o755); err != nil {
		return err
	}
	if err := createAll(command, newFile{config, fmt.Sprintf(firstConfig, node), 0o644}, newToken(token)); err != nil {
		return err
	}
	if f.json {
		return printJSON(command.OutOrStdout(), map[string]string{"config": config, "admin_token_file": token})
	}
	sayLines(command.OutOrStdout(), fmt.Sprintf(`Wrote %s and %s. Next:
  relay party add erp --config %[3]s
  relay party add acme --may-send-to erp --config %[3]s
  relay serve --config %[3]s
  relay status --config %[3]s`, config, token, shellWord(config)))
	return nil
}

type newFile struct {
	path, text string
	mode       fs.FileMode
}

func newToken(path string) newFile {
	secret := make([]byte, 24)
	_, _ = rand.Read(secret) // it never fails
	return newFile{path, hex.EncodeToString(secret) + "\n", 0o600}
}

// createAll writes all of the files durably, or none. It never replaces one.
func createAll(command *cobra.Command, files ...newFile) (err error) {
	for _, file := range files {
		out, openErr := os.OpenFile(file.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, file.mode)
		if errors.Is(openErr, fs.ErrExist) {
			return fmt.Errorf("%s already exists, so nothing was written", file.path)
		} else if openErr != nil {
			return openErr
		}
		defer func() {
			if err != nil {
				_ = os.Remove(file.path) // the first error says more
			}
		}()
		_, err = out.WriteString(file.text)
		if err = errors.Join(err, out.Sync(), out.Close(), host.From(command.Context()).SyncDir(filepath.Dir(file.path))); err != nil {
			return err
		}
	}
	return nil
}
