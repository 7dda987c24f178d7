// Serve runs Kafka until it is interrupted, for trying Relay by hand. It is
// what make kafka runs. The data is deleted at the end.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/relay/relay/internal/kafkatest"
)

func main() {
	var options kafkatest.Options
	flag.StringVar(&options.Address, "listen", "127.0.0.1:9092", "address of the first broker")
	flag.IntVar(&options.Brokers, "brokers", 1, "how many brokers to start")
	flag.Parse()
	if err := serve(options); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(options kafkatest.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println("Starting Kafka, which needs Java and Maven. The first run downloads its jars.")
	cluster, err := kafkatest.Launch(ctx, options)
	if err != nil {
		return err
	}
	defer cluster.Close()
	// The README's first message is for erp, and a sender cannot create its topic.
	if err := cluster.CreateTopic(ctx, "erp", 12); err != nil {
		return err
	}
	fmt.Printf("Kafka is ready, with the topic erp. Ctrl-C stops it and deletes its data. In another terminal:\n\n"+
		"    go run ./cmd/relay serve --kafka %s\n\n", strings.Join(cluster.Addrs, ","))
	<-ctx.Done()
	return nil
}
