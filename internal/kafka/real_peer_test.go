//go:build real

package kafka

import (
	"os"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/kafkatest"
)

func TestRealKafkaThatIsCutBackUnreadLosesNothingBetweenPeers(t *testing.T) {
	t.Parallel()
	brokers := kafkatest.Start(t, kafkatest.Options{})
	edge, hub := realCluster(t, brokers).pair()
	edge.start().cross(hub.start(), "m1")
	hub.stop()
	segments, err := brokers.Segments(0, edge.peer.Send)
	must(t, err)
	if len(segments) == 0 {
		t.Fatal("the topic has no files")
	}
	sizes := map[string]int64{}
	for _, path := range segments {
		info, err := os.Stat(path)
		must(t, err)
		sizes[path] = info.Size()
	}

	edge.forward("m2")
	brokers.Kill()
	for path, size := range sizes {
		must(t, os.Truncate(path, size))
	}
	must(t, brokers.Restart(t.Context()))
	edge.forward("m3")
	hub.start().expectInbox("m2", "m3")
	edge.await("m2", hop.Delivered)
	hub.awaitLog("Kafka has lost records")
}
