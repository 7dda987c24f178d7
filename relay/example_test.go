package relay_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/relay"
)

// A program hands its messages to a node of its own, and may safely send one again.
func Example() {
	dir, err := os.MkdirTemp("", "relay")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	ctx := context.Background()
	node, err := relay.Open(ctx, relay.Config{Data: dir, Log: relay.Log{Level: "warn"}})
	if err != nil {
		log.Panic(err)
	}
	defer node.Close()

	invoice := hop.Envelope{From: "billing", To: "acme", ID: "invoice-4711", Group: "order-17"}
	for range 2 {
		receipt, err := node.Send(ctx, invoice, strings.NewReader(`{"total": 100}`))
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(receipt.ID, receipt.State, "duplicate:", receipt.Duplicate)
	}
	// Output:
	// invoice-4711 stored duplicate: false
	// invoice-4711 stored duplicate: true
}

// This is all that "relay serve" does.
func ExampleNode_Listen() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	config, err := relay.LoadConfig("relay.yaml")
	if err != nil {
		log.Panic(err)
	}
	node, err := relay.Open(ctx, config)
	if err != nil {
		log.Panic(err)
	}
	if _, err := node.Listen(); err != nil {
		log.Print(err)
		stop()
	}
	select {
	case <-ctx.Done():
	case <-node.Done():
	}
	if err := node.Close(); err != nil {
		log.Panic(err)
	}
}

// The partners' API can stand beside a program's own routes.
func ExampleNode_Handler() {
	node, err := relay.Open(context.Background(), relay.Config{
		Parties: map[string]relay.Party{
			"acme": {Tokens: []relay.Secret{relay.Secret(os.Getenv("ACME_TOKEN"))}, MaySendTo: []string{"orders"}},
		},
		Routes: []relay.Route{{To: "orders", Webhook: &relay.WebhookLink{URL: "http://127.0.0.1:9000/orders"}}},
	})
	if err != nil {
		log.Panic(err)
	}
	defer node.Close()

	mux := http.NewServeMux()
	mux.Handle("/relay/", http.StripPrefix("/relay", node.Handler()))
	log.Print(http.ListenAndServe("127.0.0.1:8080", mux))
}

func ExampleConfig_Examine() {
	config := relay.Config{Listen: "nowhere"}
	for _, finding := range config.Examine(context.Background()) {
		if finding.Level == relay.FindingFailure {
			fmt.Println(finding.Detail)
		}
	}
	// Output: listen: "nowhere" is not a host and port, such as 127.0.0.1:8080
}
