package relay_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestRunOfMessagesTooLargeForTheirTopicIsNotUnpackedWhole(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "orders"))
		n := l.Start("hub", fmt.Sprintf(`
kafka: {brokers: %q}
parties: {erp: {token: %s, may_send_to: orders}}
routes: [{to: orders, kafka: {}, convert: {gunzip: true}}]`, lab.KafkaAddress, lab.Token("erp")))
		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		fmt.Fprint(zipper, strings.Repeat("x", 2<<20))
		if err := zipper.Close(); err != nil {
			t.Fatal(err)
		}
		const count = 8
		erp := n.As("erp")
		for i := range count {
			erp.Send("orders", fmt.Sprint(i), zipped.String(), "Content-Encoding", "gzip", "Relay-Group", fmt.Sprint(i))
		}
		erp.Send("orders", "small", "x")
		erp.Await("small", hop.Delivered)
		// Only a payload that was unpacked to its end has a size to name.
		measured := 0
		for i := range count {
			trail := erp.Await(fmt.Sprint(i), hop.Failed).Trail
			last := trail[len(trail)-1]
			if last.Code != hop.TooLarge {
				t.Errorf("message %d ended with %+v", i, last)
			}
			if strings.Contains(last.Reason, "the message takes") {
				measured++
			}
		}
		if measured > 2 {
			t.Errorf("%d of %d were unpacked whole", measured, count)
		}

		client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		raised := []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("4000000")}}
		if _, err := kadm.NewClient(client).AlterTopicConfigs(t.Context(), raised, "orders"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Second)
		n.As("admin").Call("POST", "/v1/admin/messages/erp/7/retry", "")
		erp.Await("7", hop.Delivered)
	})
}
