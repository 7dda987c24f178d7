package kafka

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// refuseBatches has the broker answer with fault to each batch that isBad picks.
func (k *testCluster) refuseBatches(fault *kerr.Error, isBad func(batch []byte) bool) {
	k.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		k.fake.KeepControl()
		response, bad := request.ResponseKind().(*kmsg.ProduceResponse), false
		for _, topic := range request.(*kmsg.ProduceRequest).Topics {
			answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
			for _, p := range topic.Partitions {
				bad = bad || isBad(p.Records)
				answer.Partitions = append(answer.Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: fault.Code})
			}
			response.Topics = append(response.Topics, answer)
		}
		if !bad {
			return nil, nil, false
		}
		return response, nil, true
	})
}

func TestKeylessRunForATopicWithHiddenSettingsIsRefusedTogether(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		good, compacted := k.topic(1), k.topic(1, "cleanup.policy", "compact")
		k.hideSettings()
		k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: compacted, Err: kerr.InvalidRecord, Count: -1})
		producers := k.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Observe: true, Count: -1})
		n := k.node("").start()
		ids := numbered("m", 200)
		var messages []link.Submission
		for _, id := range ids {
			messages = append(messages, message(compacted, "", id))
		}
		must(t, n.offer(append(messages, message(good, "", "good"))...))
		n.await("good", hop.Delivered)
		if producers.Hits() > 50 {
			t.Errorf("it took %d producers", producers.Hits())
		}
		for _, id := range ids {
			n.awaitFailure(id, hop.Refused)
		}
	})
}

func TestInvalidKeylessRecordsAmongValidOnesAreRefusedAlone(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.hideSettings()
		k.refuseBatches(kerr.InvalidRecord, func(batch []byte) bool { return bytes.Contains(batch, []byte("invalid")) })
		n := k.node(topic).start()
		var messages []link.Submission
		for _, id := range []string{"invalid 1", "a", "invalid 2", "b"} {
			messages = append(messages, message("orders", "", id))
		}
		must(t, n.offer(messages...))
		n.await("b", hop.Delivered)
		k.expect(topic, "a", "b")
	})
}
