package client_test

import (
	"context"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/hop/client"
	"github.com/relay/relay/relay"
)

// ledger stands in for the program's database, where Save would be one transaction.
type ledger struct {
	state    []byte
	invoices []string
	outcomes []hop.Outcome
}

func (l *ledger) Load(context.Context) ([]byte, error) { return l.state, nil }

func (l *ledger) Save(_ context.Context, state []byte, pulled client.Batch) error {
	invoices := l.invoices
	for _, m := range pulled.Messages {
		text, err := io.ReadAll(io.NewSectionReader(m.Payload, 0, m.Size))
		if err != nil {
			return err
		}
		invoices = append(invoices, string(text))
	}
	l.state, l.invoices, l.outcomes = state, invoices, append(l.outcomes, pulled.Outcomes...)
	return nil
}

// The node of this example routes the program's messages back to it.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	url, stop := startNode(ctx)
	defer stop()

	books := &ledger{}
	c, err := client.Open(ctx, client.Config{URL: url, Node: "hub", Name: "billing", Token: token, Store: books})
	check(err)
	defer c.Close()

	invoice := client.Message{
		Envelope: hop.Envelope{ID: "invoice-4711", From: "sales", To: "accounts"},
		Payload:  strings.NewReader("120 EUR"),
	}
	check(c.Push(ctx, invoice))
	// A program that crashed before it noted the push simply pushes again.
	check(c.Push(ctx, invoice))

	for len(books.outcomes) == 0 {
		check(c.Pull(ctx, 10*time.Second))
	}
	fmt.Println("pulled:", books.invoices)
	fmt.Println(books.outcomes[0].ID, "is", books.outcomes[0].State)
	// Output:
	// pulled: [120 EUR]
	// invoice-4711 is delivered
}

const token = "a-long-random-token-0123456789"

func startNode(ctx context.Context) (url string, stop func()) {
	dir, err := os.MkdirTemp("", "relay")
	check(err)
	node, err := relay.Open(ctx, relay.Config{
		Node: "hub", Data: dir, Log: relay.Log{Level: "off"},
		Peers:  map[string]relay.Peer{"billing": {Tokens: []relay.Secret{token}, MaySendAs: []string{"sales"}, MaySendTo: []string{"accounts"}}},
		Routes: []relay.Route{{To: "accounts", Peer: "billing"}},
	})
	check(err)
	server := httptest.NewServer(node.HopHandler())
	return server.URL, func() {
		server.Close()
		check(node.Close())
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
