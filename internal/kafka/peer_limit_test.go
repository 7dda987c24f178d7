package kafka

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// hideSettings answers as a broker does to a user without DescribeConfigs.
func (k *testCluster) hideSettings() {
	k.fake.ControlKey(int16(kmsg.DescribeConfigs), func(request kmsg.Request) (kmsg.Response, error, bool) {
		k.fake.KeepControl()
		response := request.ResponseKind().(*kmsg.DescribeConfigsResponse)
		for _, asked := range request.(*kmsg.DescribeConfigsRequest).Resources {
			response.Resources = append(response.Resources, kmsg.DescribeConfigsResponseResource{
				ResourceType: asked.ResourceType, ResourceName: asked.ResourceName, ErrorCode: kerr.TopicAuthorizationFailed.Code,
			})
		}
		return response, nil, true
	})
}

func TestPeerFindsTheLimitOfATopicThatItMayNotDescribe(t *testing.T) {
	for _, limit := range []string{"600000", "131072"} {
		t.Run(limit, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				edge, hub := k.pair()
				edge.peer.Send = k.topic(4, "max.message.bytes", limit)
				hub.peer.Receive = edge.peer.Send
				k.hideSettings()
				edge.start().cross(hub.start(), "first")

				big := large("big", 5<<20)
				edge.offerSpooled(big)
				hub.expectPayload(big)
				var many []link.Submission
				for _, id := range numbered("m", 50) {
					many = append(many, large(id, 20_000))
				}
				must(t, edge.offer(many...))
				hub.pull(len(many))
				edge.awaitLink(engine.PeerLink, engine.Up, "")
			})
		})
	}
}

func TestPeerSaysThatAHiddenLimitIsTooLowAndGoesOnOnceItIsRaised(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		edge, hub := k.pair()
		edge.peer.Send = k.topic(4, "max.message.bytes", "20000")
		hub.peer.Receive = edge.peer.Send
		k.hideSettings()
		edge.start().cross(hub.start(), "first")
		big := large("big", 2<<20)
		edge.offerSpooled(big)
		edge.awaitLink(engine.PeerLink, engine.Down, "needs at least")
		k.setLimit(edge.peer.Send, "131072")
		hub.expectPayload(big)
	})
}

func TestPeerKeepsItsBatchesWithinTheTopicsSegments(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		edge, hub := k.pair()
		edge.peer.Send = k.topic(4, "max.message.bytes", "8388608", "segment.bytes", "1048576")
		hub.peer.Receive = edge.peer.Send
		k.refuseBatches(kerr.RecordListTooLarge, func(batch []byte) bool { return len(batch) > 1<<20 })
		edge.start().cross(hub.start(), "first")
		big := large("big", 12<<20)
		edge.offerSpooled(big)
		hub.expectPayload(big)
		if log := edge.log.String(); strings.Contains(log, kerr.RecordListTooLarge.Message) {
			t.Error("the topic refused a batch")
		}
	})
}
