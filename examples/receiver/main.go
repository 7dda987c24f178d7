// Receiver is a sample webhook. It checks each call's signature with $SIGNING_SECRET, and prints each message once.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

const (
	maxPayload = 16 << 20
	remembered = 10_000
)

func main() {
	address := flag.String("listen", "127.0.0.1:9000", "listen on `HOST:PORT`")
	flag.Parse()
	secret := os.Getenv("SIGNING_SECRET")
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil || secret == "" {
		log.Fatal("SIGNING_SECRET must be the route's signing_secret")
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening on %s", listener.Addr())
	server := &http.Server{Handler: &receiver{verifier: verifier, handled: map[string]bool{}}, ReadTimeout: time.Minute}
	log.Fatal(server.Serve(listener))
}

type receiver struct {
	verifier *standardwebhooks.Webhook

	mu sync.Mutex
	// A real receiver stores the id in the same transaction as the message's effect.
	handled map[string]bool
	oldest  []string
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, call *http.Request) {
	payload, err := io.ReadAll(http.MaxBytesReader(w, call.Body, maxPayload))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if err := r.verifier.Verify(payload, call.Header); err != nil {
		// To the node, 401 means that the link is down, so no message fails for a wrong secret.
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A call whose answer was lost comes again with the same id.
	if id := call.Header.Get("Webhook-Id"); !r.handled[id] {
		fmt.Printf("group %q, %d bytes: %.200q\n", call.Header.Get("Relay-Group"), len(payload), payload)
		r.remember(id)
	}
	w.WriteHeader(http.StatusNoContent)
}

func (r *receiver) remember(id string) {
	r.handled[id], r.oldest = true, append(r.oldest, id)
	if len(r.oldest) > remembered {
		delete(r.handled, r.oldest[0])
		r.oldest = r.oldest[1:]
	}
}
