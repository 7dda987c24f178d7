// Van runs a small value-added network on loopback:
//
//	partner -> edge -> hub -> Kafka -> inside relay -> webhook
//
// The three relays are processes of the relay command, configured by the YAML files beside this one.
// Van sends EDIFACT orders, kills the hub on the way, and prints a trail and the counts that it verified.
//
//	go run ./examples/van [-documents 1000] [-brokers HOST:PORT,...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/relay/relay/internal/testkit/nodeproc"
)

const (
	minDocuments, maxDocuments = 10, 100_000
	timeLimit                  = 10 * time.Minute
)

func main() {
	documents := flag.Int("documents", 1000, "send this many documents")
	brokers := flag.String("brokers", "", "use the plaintext Kafka cluster at `HOST:PORT,...` instead of kfake")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *documents, *brokers)
	stop()
	nodeproc.RemoveBinary()
	if err != nil {
		fmt.Fprintln(os.Stderr, "van:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, documents int, brokers string) (err error) {
	if documents < minDocuments || documents > maxDocuments {
		return fmt.Errorf("-documents is %d, and must be from %d to %d", documents, minDocuments, maxDocuments)
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()

	kafka, err := openKafka(ctx, brokers)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, kafka.close()) }()
	fmt.Fprintln(out, kafka.description)

	erp := startERP()
	defer erp.Close()
	fmt.Fprintln(out, "Building relay, and starting partner -> edge -> hub -> Kafka -> inside -> webhook.")
	n, err := startNetwork(ctx, kafka, erp.URL)
	if err != nil {
		return err
	}
	defer n.stop()
	if err := trade(ctx, out, n, erp, documents); err != nil {
		return fmt.Errorf("%w%s", err, n.logs())
	}
	return nil
}
