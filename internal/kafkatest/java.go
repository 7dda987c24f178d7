package kafkatest

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/relay/relay/internal/testkit"
)

//go:embed ReadCommitted.java
var readCommittedSource []byte

// A Record is a record as Kafka's own Java consumer saw it.
type Record struct {
	Key, Value []byte
	Headers    map[string]string
	Partition  int32
	// JavaPartition is where Kafka's Java producer would have put Key; -1 with no key.
	JavaPartition int32
}

// ReadCommitted reads a topic of a plaintext cluster with Kafka's Java consumer,
// which shares no code with Relay, and calls visit with each committed record, in
// its partition's order. It waits for the end of any transaction that is open now.
func (c *Cluster) ReadCommitted(ctx context.Context, topic string, visit func(Record)) error {
	classpath, err := Classpath(ctx)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "relay-consumer-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	source := filepath.Join(dir, "ReadCommitted.java")
	if err := os.WriteFile(source, readCommittedSource, 0o600); err != nil {
		return err
	}
	records, err := os.Create(filepath.Join(dir, "records"))
	if err != nil {
		return err
	}
	defer records.Close()

	consumer := exec.CommandContext(ctx, "java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
		"-Djava.io.tmpdir="+dir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", classpath, source, strings.Join(c.Addrs, ","), topic)
	consumer.Stdout = records
	if err := testkit.Run(consumer); err != nil {
		return fmt.Errorf("read %s: %w", topic, errors.Join(err, context.Cause(ctx)))
	}
	if _, err := records.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return decodeRecords(bufio.NewReader(records), visit)
}

func decodeRecords(in *bufio.Reader, visit func(Record)) error {
	d := decoder{in: in}
	for {
		if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		record := Record{Partition: d.int32(), JavaPartition: d.int32(), Headers: map[string]string{}}
		headers := d.int32()
		record.Key, record.Value = d.bytes(), d.bytes()
		for range headers {
			name, value := d.bytes(), d.bytes()
			record.Headers[string(name)] = string(value)
		}
		if d.err != nil {
			return fmt.Errorf("the Java consumer's output: %w", d.err)
		}
		visit(record)
	}
}

// A decoder reads what a Java DataOutputStream wrote, and keeps the first error.
type decoder struct {
	in  io.Reader
	err error
}

func (d *decoder) int32() (n int32) {
	if d.err == nil {
		d.err = binary.Read(d.in, binary.BigEndian, &n)
	}
	return n
}

func (d *decoder) bytes() []byte {
	size := d.int32()
	if size < 0 || d.err != nil {
		return nil
	}
	b := make([]byte, size)
	_, d.err = io.ReadFull(d.in, b)
	return b
}
