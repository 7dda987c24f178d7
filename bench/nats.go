package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/workload"
)

// Settings of JetStream. By default it syncs every two minutes.
const (
	syncAlways    = "sync_interval: always"
	syncByDefault = ""
)

// A group is a subject under this prefix.
const subjectPrefix = recipient + "."

// A publisher is a way to send a batch to JetStream.
type publisher func(jetstream.JetStream, []message) error

// startNATS runs a server with one stream on disk, which like Relay asks for a token and checks ids.
func startNATS(syncing string, publish publisher) starter {
	return func(ctx context.Context, t *trial) (server, error) {
		binary, err := t.build(ctx, "nats-server", "github.com/nats-io/nats-server/v2")
		if err != nil {
			return server{}, err
		}
		address, err := testkit.ReserveAddress()
		if err != nil {
			return server{}, err
		}
		path := filepath.Join(t.dir, "nats.conf")
		config := fmt.Appendf(nil, "listen: %q\nauthorization {token: %q}\njetstream {\nstore_dir: %q\n%s\n}\n", address, token, t.dir, syncing)
		if err := os.WriteFile(path, config, 0o600); err != nil {
			return server{}, err
		}
		process, err := t.start(ctx, exec.Command(binary, "-c", path), "Server is ready")
		if err != nil {
			return server{}, err
		}
		js, err := connectNATS(ctx, address)
		if err != nil {
			return server{}, err
		}
		stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
			Name: recipient, Subjects: []string{subjectPrefix + "*"}, Storage: jetstream.FileStorage, AllowAtomicPublish: true,
		})
		dial := func(ctx context.Context, _ int) (sender, error) {
			js, err := connectNATS(ctx, address)
			return func(batch []message) error { return publish(js, batch) }, err
		}
		collect := func(ctx context.Context, l *ledger) error { return readStream(ctx, stream, l) }
		return server{process: process, dial: dial, collect: collect}, err
	}
}

func connectNATS(ctx context.Context, address string) (jetstream.JetStream, error) {
	conn, err := nats.Connect(address, nats.Token(token), nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, conn.Close)
	return jetstream.New(conn, jetstream.WithPublishAsyncTimeout(patience))
}

func natsMessage(m *message) *nats.Msg {
	return &nats.Msg{Subject: subjectPrefix + m.Group, Header: nats.Header{jetstream.MsgIDHeader: {m.ID}}, Data: m.Payload}
}

func publishSingle(js jetstream.JetStream, batch []message) error {
	return requestAck(js.Conn(), natsMessage(&batch[0]))
}

// publishAtomically has the batch stored whole and acknowledged once, which is fastest when every write is synced.
func publishAtomically(js jetstream.JetStream, batch []message) error {
	part := func(i int) *nats.Msg {
		m := natsMessage(&batch[i])
		m.Header.Set("Nats-Batch-Id", batch[0].ID)
		m.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		return m
	}
	for i := range len(batch) - 1 {
		if err := js.Conn().PublishMsg(part(i)); err != nil {
			return err
		}
	}
	last := part(len(batch) - 1)
	last.Header.Set("Nats-Batch-Commit", "1")
	return requestAck(js.Conn(), last)
}

// publishPipelined sends all of the batch, and then waits for each acknowledgement.
func publishPipelined(js jetstream.JetStream, batch []message) (err error) {
	acks := make([]jetstream.PubAckFuture, len(batch))
	for i := range batch {
		if acks[i], err = js.PublishMsgAsync(natsMessage(&batch[i])); err != nil {
			return err
		}
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		}
	}
	return nil
}

func requestAck(conn *nats.Conn, m *nats.Msg) error {
	answer, err := conn.RequestMsg(m, patience)
	if err != nil {
		return err
	}
	var ack jetstream.PubAck
	if err := json.Unmarshal(answer.Data, &ack); err != nil || ack.Sequence == 0 {
		return fmt.Errorf("NATS answered %.300s", answer.Data)
	}
	return nil
}

func readStream(ctx context.Context, stream jetstream.Stream, l *ledger) error {
	info, err := stream.Info(ctx)
	if err != nil {
		return err
	}
	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(4000))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for range info.State.Msgs {
		m, err := messages.Next(jetstream.NextMaxWait(patience))
		if err != nil {
			return err
		}
		group := strings.TrimPrefix(m.Subject(), subjectPrefix)
		if err := l.receive(workload.Message{ID: m.Headers().Get(jetstream.MsgIDHeader), Group: group, Payload: m.Data()}); err != nil {
			return err
		}
	}
	return nil
}
