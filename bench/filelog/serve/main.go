// Serve puts a file log behind net/http, until it is killed.
package main

import (
	"flag"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/relay/relay/bench/filelog"
)

const maxPayload = 1 << 20

func main() {
	address := flag.String("listen", "127.0.0.1:0", "where to listen")
	path := flag.String("file", "", "the log to create")
	flag.Parse()

	messages, err := filelog.Create(*path)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Print("ready on ", listener.Addr())
	log.Fatal(http.Serve(listener, accept(messages)))
}

func accept(messages *filelog.Log) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength < 0 || r.ContentLength > maxPayload {
			http.Error(w, "want a Content-Length of at most 1 MiB", http.StatusBadRequest)
			return
		}
		record := filelog.Record{
			ID:      r.Header.Get("Idempotency-Key"),
			Group:   r.Header.Get("Relay-Group"),
			Payload: make([]byte, r.ContentLength),
		}
		if _, err := io.ReadFull(r.Body, record.Payload); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if err := messages.Append(record); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	}
}
