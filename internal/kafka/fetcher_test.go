package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
	"github.com/relay/relay/internal/testkit"
)

// A tally stands in for the journal behind a source. It keeps the groups of what it is given, and no payloads.
type tally struct {
	*engine.Engine
	// admit can delay or refuse a request.
	admit func(context.Context) error

	mu     sync.Mutex
	groups []string
}

func (y *tally) Accept(ctx context.Context, request link.Request) ([]hop.Receipt, error) {
	if err := y.admit(ctx); err != nil {
		return nil, err
	}
	if err := y.Save(ctx, request.Checkpoints...); err != nil {
		return nil, err
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	for i := range request.Messages {
		y.groups = append(y.groups, request.Messages[i].Group)
	}
	return nil, nil
}

func (y *tally) taken() []string {
	y.mu.Lock()
	defer y.mu.Unlock()
	return slices.Clone(y.groups)
}

func admitAll(context.Context) error { return nil }

// A bareControl runs a source that the engine does not know of.
type bareControl struct{ link.Control }

func (bareControl) Up()                      {}
func (bareControl) Down(error)               {}
func (bareControl) Position() *link.Position { return nil }

func (bareControl) Run(ctx context.Context, session func(context.Context) error) {
	for sleep(ctx, time.Second) == nil {
		_ = session(ctx)
	}
}

// tally adds a source of a topic to a running node.
func (n *node) tally(topic, name string, admit func(context.Context) error) *tally {
	y := &tally{Engine: n.engine, admit: admit}
	source := &Source{Cluster: n.cluster(), Name: name, Topic: topic, From: sender, To: inbox}
	ctx, cancel := context.WithCancel(host.With(n.t.Context(), host.Host{Dial: n.kafka.dial}))
	var running sync.WaitGroup
	running.Go(func() { source.Run(ctx, bareControl{}, y, y) })
	n.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return y
}

// produceBatches writes a batch to a partition for each key, with one record of so many zeros.
func (k *testCluster) produceBatches(topic string, partition int32, codec kgo.CompressionCodec, size int, keys ...string) {
	k.t.Helper()
	client := k.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(90<<20), kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(0))
	defer client.Close()
	value := make([]byte, size)
	for _, key := range keys {
		must(k.t, client.ProduceSync(k.t.Context(), &kgo.Record{Topic: topic, Partition: partition, Key: []byte(key), Value: value}).FirstErr())
	}
}

func liveMiB() int64 {
	// The second collection empties what the first has left in pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc >> 20)
}

func TestManySourcesHoldNoMoreThanTheNodesBudgetAndLoseNothing(t *testing.T) {
	testkit.Bulky(t)
	withFake(t, func(t *testing.T, k *testCluster) {
		topic, keys := k.topic(1), numbered("k", 8)
		k.produceBatches(topic, 0, kgo.ZstdCompression(), 1<<20, keys...)
		n := k.node("").start()
		before, diskIsBack := liveMiB(), make(chan struct{})
		stalled := func(ctx context.Context) error {
			select {
			case <-diskIsBack:
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		var tallies []*tally
		for _, name := range numbered("source", 12) {
			tallies = append(tallies, n.tally(topic, name, stalled))
		}
		time.Sleep(time.Minute)
		if held := liveMiB() - before; held > 40 {
			t.Errorf("the sources hold %d MiB", held)
		}
		close(diskIsBack)
		for _, y := range tallies {
			k.eventually("all records, once and in order", func() bool { return slices.Equal(y.taken(), keys) })
		}
	})
}

func TestSourcesWithoutRoomHoldNoMemoryAndStopNoOther(t *testing.T) {
	testkit.Bulky(t)
	for name, size := range map[string]int{"small records": 32 << 10, "large records": 2 << 20} {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				topic, keys := k.topic(1), numbered("k", 8<<20/size)
				k.produceBatches(topic, 0, kgo.ZstdCompression(), size, keys...)
				n := k.node("").start()
				before, roomAt := liveMiB(), time.Now().Add(20*time.Second)
				full := func(context.Context) error {
					if time.Now().Before(roomAt) {
						return hop.Errorf(hop.QuotaExceeded, "no room")
					}
					return nil
				}
				var tallies []*tally
				for _, name := range numbered("source", 4) {
					tallies = append(tallies, n.tally(topic, name, full))
				}
				time.Sleep(10 * time.Second)
				other := n.tally(topic, "other", admitAll)
				k.eventually("the other source's records", func() bool { return slices.Equal(other.taken(), keys) })
				if held := liveMiB() - before; held > 12 || time.Now().After(roomAt) {
					t.Errorf("the sources hold %d MiB, and the other was done %v before they had room", held, time.Until(roomAt))
				}
				for _, y := range tallies {
					k.eventually("all records, once and in order", func() bool { return slices.Equal(y.taken(), keys) })
				}
			})
		})
	}
}

func TestBatchesThatUnpackToAGreatSizeComeAFewAtATime(t *testing.T) {
	testkit.Bulky(t)
	withFake(t, func(t *testing.T, k *testCluster) {
		const partitions = 4
		topic := k.topic(partitions)
		for p := range int32(partitions) {
			k.produceBatches(topic, p, kgo.ZstdCompression(), 7<<20, numbered(fmt.Sprint(p, "-"), 3)...)
		}
		n := k.node("").start()
		before := liveMiB()
		y := n.tally(topic, "source", func(context.Context) error {
			if held := liveMiB() - before; held > 40 {
				t.Errorf("the source holds %d MiB", held)
			}
			return nil
		})
		k.eventually("all records", func() bool { return len(y.taken()) >= 3*partitions })
		got := y.taken()
		for p := range partitions {
			ofPartition := slices.DeleteFunc(slices.Clone(got), func(key string) bool { return key[:1] != strconv.Itoa(p) })
			if want := numbered(fmt.Sprint(p, "-"), 3); !slices.Equal(ofPartition, want) {
				t.Errorf("partition %d gave %q, want %q", p, ofPartition, want)
			}
		}
	}, kfake.Ports(9092, 9093))
}

func TestBatchThatUnpacksToMoreThanALinkEverWritesIsStillRead(t *testing.T) {
	testkit.Bulky(t)
	withFake(t, func(t *testing.T, k *testCluster) {
		const size = 70 << 20
		topic := k.topic(1)
		k.produceBatches(topic, 0, kgo.ZstdCompression(), size, "large")
		n := k.node("")
		n.source = &Source{Topic: topic, To: inbox}
		lease, err := n.start().engine.Pull(t.Context(), inbox, inbox, engine.Pull{Max: 1, Wait: k.patience})
		must(t, err)
		if len(lease.Messages) != 1 || lease.Messages[0].Size != size {
			t.Fatal("the record did not arrive whole")
		}
	})
}

func TestBatchOfTooManyRecordsIsNotUnpackedAndShows(t *testing.T) {
	testkit.Bulky(t)
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		// Each header takes two bytes in the batch, and forty once it is decoded.
		client := k.client(kgo.ProducerBatchMaxBytes(8<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
		must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Headers: make([]kgo.RecordHeader, 2_800_000)}).FirstErr())
		k.produce(records(topic, "next")...)
		n := k.node("")
		n.source = &Source{Topic: topic, To: inbox}
		n.start().awaitLink(engine.Source, engine.Down, "once it is unpacked")
		must(t, n.engine.Pause(t.Context(), "operator", n.linkName(engine.Source)))
		n.resume(engine.Source, &link.Position{Offsets: map[int32]int64{0: 1}})
		n.expectInbox("next")
	})
}

func TestEveryCompressionUnpacksWithinItsRoom(t *testing.T) {
	var plain []byte
	for i := range 20_000 {
		plain = strconv.AppendInt(plain, int64(i), 10)
	}
	packings := map[string]func() ([]byte, kgo.CompressionCodecType){}
	for name, codec := range map[string]kgo.CompressionCodec{
		"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		packings[name] = func() ([]byte, kgo.CompressionCodecType) {
			compressor, err := kgo.DefaultCompressor(codec)
			must(t, err)
			return compressor.Compress(new(bytes.Buffer), plain)
		}
	}
	packings["Java's snappy"] = func() ([]byte, kgo.CompressionCodecType) { return xerial.Encode(nil, plain), kgo.CodecSnappy }
	// A stream does not say its size, and asks for a window that is larger than the room.
	packings["Java's zstd"] = func() ([]byte, kgo.CompressionCodecType) {
		var packed bytes.Buffer
		w, err := zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1))
		must(t, err)
		for part := range slices.Chunk(plain, 16<<10) {
			_, err = w.Write(part)
			must(t, errors.Join(err, w.Flush()))
		}
		must(t, w.Close())
		return packed.Bytes(), kgo.CodecZstd
	}
	var u unpacker
	for name, pack := range packings {
		packed, codec := pack()
		size := int64(len(plain))
		for _, room := range []int64{leastUnpackRoom, size - 1} {
			if _, err := u.unpack(packed, codec, room); !errors.Is(err, errDoesNotFit) {
				t.Errorf("%s with room for %d bytes: %v", name, room, err)
			}
		}
		if got, err := u.unpack(packed, codec, size); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("%s gave %d of %d bytes: %v", name, len(got), size, err)
		}
		if _, err := u.unpack(packed[:len(packed)/2], codec, size); err == nil {
			t.Errorf("%s unpacked half a batch", name)
		}
	}
}

// A source that took the wait for the end of a partition would miss a cut there.
func TestWaitForMemoryIsNoTimeOut(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.produce(records(topic, "a")...)
		budget := memory.NewBudget()
		for _, name := range numbered("other", 100) {
			claim := budget.Fetches.Empty(name)
			for size := int64(64 << 10); size <= memory.FetchShare && claim.Resize(size); {
				size += 64 << 10
			}
			time.AfterFunc(time.Minute, claim.Release)
		}
		ctx, began := host.With(t.Context(), host.Host{Dial: k.dial}), time.Now()
		f, err := k.cluster().openFetcher(ctx, &budget, "reader", kgo.ConsumeTopics(topic))
		must(t, err)
		defer f.close()
		fetches := f.pollWithin(ctx, time.Second)
		if fetches.NumRecords() != 1 || time.Since(began) < time.Minute {
			t.Errorf("%d records came after %v: %v", fetches.NumRecords(), time.Since(began), fetches.Err())
		}
		if err := f.pollWithin(ctx, time.Second).Err(); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("at the end of the partition: %v", err)
		}
	})
}

// In the journal's own log, and whenever it is read again, a payload takes several times its size in memory.
func TestLargeRecordIsKeptInAFile(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		const size = link.MaxInline + 1
		topic := k.topic(1)
		k.produceBatches(topic, 0, kgo.SnappyCompression(), size, "large")
		n := k.node("")
		n.source = &Source{Topic: topic, To: inbox}
		lease, err := n.start().engine.Pull(t.Context(), inbox, inbox, engine.Pull{Max: 1, Wait: k.patience})
		must(t, err)
		payload := lease.Messages[0].Payload
		if _, inMemory := payload.Bytes(); inMemory {
			t.Error("the payload is whole in memory")
		}
		body, err := link.ReadAll(payload)
		if err != nil || !bytes.Equal(body, make([]byte, size)) {
			t.Errorf("%d bytes came: %v", len(body), err)
		}
	})
}

func TestHeadersOfUncompressedRecordsCountAgainstTheBudget(t *testing.T) {
	testkit.Bulky(t)
	withFake(t, func(t *testing.T, k *testCluster) {
		topic, keys := k.topic(1), numbered("k", 2)
		client := k.client(kgo.ProducerBatchCompression(kgo.NoCompression()))
		for _, key := range keys {
			// Each takes 400 KB on the line, and 8 MB once it is decoded.
			record := &kgo.Record{Topic: topic, Key: []byte(key), Headers: make([]kgo.RecordHeader, 200_000)}
			must(t, client.ProduceSync(t.Context(), record).FirstErr())
		}
		n := k.node("").start()
		before, diskIsBack := liveMiB(), make(chan struct{})
		stalled := func(ctx context.Context) error {
			select {
			case <-diskIsBack:
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		var tallies []*tally
		for _, name := range numbered("source", 6) {
			tallies = append(tallies, n.tally(topic, name, stalled))
		}
		time.Sleep(time.Minute)
		if held := liveMiB() - before; held > 40 {
			t.Errorf("the sources hold %d MiB", held)
		}
		close(diskIsBack)
		for _, y := range tallies {
			k.eventually("all records, once and in order", func() bool { return slices.Equal(y.taken(), keys) })
		}
	})
}
