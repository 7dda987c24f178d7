package peer_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestNoPayloadGoesAheadForAFlowThatIsHeldBack(t *testing.T) {
	testkit.Bulky(t)
	const count, size = 6, 4 << 20
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		k := l.Kafka(kfake.SeedTopics(4, "out", "back"))
		common := fmt.Sprintf("parties: {acme: {token: %s, may_send_to: erp}, erp: {token: %s}}\nkafka: {brokers: ['%s']}\n",
			lab.Token("acme"), lab.Token("erp"), lab.KafkaAddress)
		first := l.Start("first", common+"routes: [{to: erp, peer: last}]\npeers: {last: {kafka: {send: out, receive: back}, "+anyone+"}}")
		last := l.Start("last", common+"routes: [{to: erp, mailbox: {}}]\npeers: {first: {kafka: {send: back, receive: out}, "+anyone+", quota: 1MiB}}")
		acme := first.As("acme")
		acme.Send("erp", "met", "met")
		expectIDs(t, last.As("erp"), "met")
		time.Sleep(time.Minute)
		last.Stop()
		first.Throttle(1_000_000)
		for i := range count {
			acme.Send("erp", strconv.Itoa(i), string(noise(byte(i), size)), "Relay-Group", strconv.Itoa(i))
		}
		time.Sleep(5 * time.Minute)
		var written int64
		for _, partition := range k.PartitionInfos("out") {
			written += partition.NumBytes
		}
		if written > 3*size {
			t.Errorf("%d bytes were written for a peer that is away", written)
		}
		awaitDown(l, first, "last", "has no room for messages")

		first.Throttle(0)
		last.Start()
		if got := last.As("erp").Collect(count); len(got) != count {
			t.Errorf("%v arrived", idsOf(got))
		}
	})
}
