package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
)

// keyPasswordVariable keeps a password out of the list of processes.
const keyPasswordVariable = "RELAY_KEY_PASSWORD"

func as4Command() *cobra.Command {
	return group("as4", "Look into AS4 messages and partners", as4InspectCommand(), as4PingCommand())
}

func as4InspectCommand() *cobra.Command {
	var certificate, key string
	command := &cobra.Command{
		Use:   "inspect FILE",
		Short: "Explain a captured AS4 message",
		Long: `Inspect shows a saved message's kind, ids, parties and parts, and checks each reference
of its signature. FILE is bare XML, a bare MIME body, or either after HTTP headers.

It exits with 0 if the message is well formed and any signature verifies, and otherwise
with 1 and the EBMS code. Without --cert the certificate in the message is used, which
shows that the message is intact but not who sent it. An expired certificate and a short
key are only warnings.`,
		Example: `  relay as4 inspect receipt.xml
  relay as4 inspect push.mime --cert partner.pem --key ours.p12`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			means, err := loadMeans(certificate, key)
			if err != nil {
				return err
			}
			capture, err := os.ReadFile(args[0])
			if err != nil {
				return err
			}
			message, err := ebms.ReadCapture(command.Context(), capture, ebms.Storage{})
			if err == nil {
				defer message.Close()
				inspection := message.Inspect(command.Context(), means)
				explanation{command.OutOrStdout()}.write(message, inspection)
				err = inspection.Err
			}
			if err != nil {
				return fmt.Errorf("%s: %s", args[0], inert(err.Error()))
			}
			return nil
		},
	}
	command.Flags().StringVar(&certificate, "cert", "", "demand a signature by the certificate in `FILE` (PEM or DER)")
	command.Flags().StringVar(&key, "key", "", "decrypt with the private key in `FILE` (PEM, or PKCS#12 with its password in $"+keyPasswordVariable+")")
	return command
}

func loadMeans(certificate, key string) (ebms.Means, error) {
	means := ebms.Means{Now: time.Now()}
	if certificate != "" {
		data, err := os.ReadFile(certificate)
		if err == nil {
			means.Certificate, err = wssec.ParseCertificate(data)
		}
		if err != nil {
			return means, fmt.Errorf("--cert: %w", err)
		}
	}
	if key != "" {
		data, err := os.ReadFile(key)
		if err == nil {
			means.Key, err = wssec.ParseKey(data, os.Getenv(keyPasswordVariable))
		}
		if err != nil {
			return means, fmt.Errorf("--key: %w", err)
		}
	}
	return means, nil
}
