package main

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/hop/client"
)

// Each client is a peer of its own.
func clientName(connection int) string  { return fmt.Sprintf("client-%d", connection) }
func clientToken(connection int) string { return "token-of-the-benchmark-" + clientName(connection) }

func clientPeers(connections int) string {
	var config strings.Builder
	config.WriteString("peers:\n")
	for i := range connections {
		fmt.Fprintf(&config, "  %s: {token: %s, may_send_as: [%s], may_send_to: [%s]}\n", clientName(i), clientToken(i), senderName, recipient)
	}
	return config.String()
}

// pushBatches sends over the hop protocol.
func pushBatches(n *node) dialler {
	return func(ctx context.Context, connection int) (sender, error) {
		c, err := client.Open(ctx, client.Config{URL: n.URL, Node: n.name, Name: clientName(connection), Token: clientToken(connection)})
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, c.Close)
		var messages []client.Message
		return func(batch []message) error {
			messages = messages[:0]
			for _, m := range batch {
				envelope := hop.Envelope{ID: m.ID, From: senderName, To: recipient, Group: m.Group}
				messages = append(messages, client.Message{Envelope: envelope, Payload: bytes.NewReader(m.Payload)})
			}
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			return c.Push(ctx, messages...)
		}, nil
	}
}
