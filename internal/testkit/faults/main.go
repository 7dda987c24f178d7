// Faults sends messages both ways through real nodes and three real Kafka brokers on loopback,
// breaks one thing after another, and judges what arrives. It is what make faults runs.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit/chain"
	"github.com/relay/relay/internal/testkit/nodeproc"
)

type options struct {
	seed             uint64
	messages, faults int
	timeout, stall   time.Duration
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "fixes the messages and the schedule of faults")
	flag.IntVar(&o.messages, "messages", 1_000_000, "how many to send, half in each direction")
	flag.IntVar(&o.faults, "faults", 100, "how many kills, pauses and cuts")
	flag.DurationVar(&o.timeout, "timeout", 30*time.Minute, "fail if the run takes longer")
	flag.DurationVar(&o.stall, "stall", 2*time.Minute, "fail if no message arrives for so long")
	flag.Parse()
	if err := o.check(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	if err := prove(o); err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
}

func (o options) check() error {
	switch least := (o.faults + 1) * 2 * groups; {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case o.faults < 0 || o.timeout <= 0 || o.stall <= 0:
		return errors.New("-faults cannot be negative, and -timeout and -stall must be positive")
	case o.messages < least:
		return fmt.Errorf("%d faults need -messages %d or more, so that each meets every group", o.faults, least)
	}
	return nil
}

func prove(o options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, o.timeout, fmt.Errorf("the run took longer than %v", o.timeout))
	defer cancel()
	defer nodeproc.RemoveBinary()
	dir, err := os.MkdirTemp("", "relay-faults-")
	if err != nil {
		return err
	}

	fmt.Printf("Seed %d. Starting %d brokers and 4 nodes, which needs Java, Maven and nginx.\n", o.seed, brokers)
	c, err := chain.Launch(ctx, dir, o.seed, kafkatest.Options{Brokers: brokers, Properties: map[string]string{
		// Without these, a broker that had been away would have no work left for its next fault to disturb.
		"leader.imbalance.check.interval.seconds": "10",
		"transaction.state.log.num.partitions":    strconv.Itoa(brokers),
	}})
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	r := newRun(o, c)
	err = r.work(ctx)
	kept := c.Kafka.Keep(filepath.Join(dir, "kafka"))
	c.Close()
	if err != nil {
		err = fmt.Errorf("%w; what had not arrived by then counts as lost", err)
	}
	if err = errors.Join(err, r.report(), kept); err != nil {
		return fmt.Errorf("%w\nThe logs and data of nodes and brokers are left in %s", err, dir)
	}
	return os.RemoveAll(dir)
}
