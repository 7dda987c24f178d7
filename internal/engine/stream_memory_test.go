package engine_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/wake"
)

func TestLinksWhoseFarEndsHangHoldBoundedMemoryAndAllArrivesLater(t *testing.T) {
	testkit.Bulky(t)
	const links, each, size = 12, 32, 100_000
	names := series("k%d", links)
	config := routed(engine.Kafka, func(c *engine.Config) {
		for _, name := range names {
			c.Routes = append(c.Routes, engine.Route{To: pattern.Pattern(name), Kind: engine.Kafka, Name: name})
		}
	})
	run(t, config, func(t *testing.T, n *node) {
		streams, unconfirmed := map[string]link.Stream{}, map[string][]link.Message{}
		take := func(name string) int {
			messages, err := streams[name].Next(t.Context(), link.Limit{Messages: 1000, Bytes: 8 << 20})
			n.check(err)
			unconfirmed[name] = append(unconfirmed[name], messages...)
			return len(messages)
		}
		held := 0
		for _, name := range names {
			request := link.Request{Way: link.FromParty}
			for i := range each {
				s := submission(fmt.Sprint(name, "-", i), carrying(strings.Repeat("x", size)))
				s.Envelope.To = name
				request.Messages = append(request.Messages, s)
			}
			_, err := n.Accept(t.Context(), request)
			n.check(err)
			streams[name] = n.Stream(engine.Kafka, name)
			n.check(streams[name].Resume(t.Context(), 0))
			for tries := 0; wake.Fired(streams[name].Ready()); tries++ {
				if tries > each {
					t.Fatalf("%s is told of messages that it does not get, and so would spin", name)
				}
				held += take(name)
				if len(unconfirmed[name]) == 0 {
					t.Fatalf("%s got nothing", name)
				}
			}
		}
		if held*size > 12<<20 {
			t.Errorf("the links hold %d MiB", held*size>>20)
		}

		n.send("other")
		n.want(n.flush(n.resume(engine.Kafka, 0)), "other")

		for _, name := range names {
			for len(unconfirmed[name]) < each {
				taken := unconfirmed[name]
				n.check(streams[name].Confirm(t.Context(), taken[len(taken)-1].Number))
				if !wake.Fired(streams[name].Ready()) || take(name) == 0 {
					t.Fatalf("%s does not go on after %d messages", name, len(taken))
				}
			}
			for i, m := range unconfirmed[name] {
				if m.ID != fmt.Sprint(name, "-", i) {
					t.Fatalf("message %d of %s is %s", i, name, m.ID)
				}
			}
		}
	})
}

func TestLinkThatIsDownGivesItsMemoryBack(t *testing.T) {
	run(t, routed(engine.Kafka), func(t *testing.T, n *node) {
		free := func() int64 {
			claim, err := n.Memory().Links.ClaimUpTo(t.Context(), "test", 1, 1<<30)
			n.check(err)
			defer claim.Release()
			return claim.Size()
		}
		stream, all := n.resume(engine.Kafka, 0), free()
		for _, id := range series("%d", 3) {
			n.send(id, carrying(strings.Repeat("x", largePayload)))
			n.next(stream, 1)
		}
		if free() == all {
			t.Error("the batches count for nothing")
		}
		stream.Down(errors.New("it broke"))
		if free() != all {
			t.Errorf("%d of %d bytes are free", free(), all)
		}
	})
}

func TestPayloadInAFileNeedsNoMemoryToBeOfferedToAPeer(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		n.Memory().Links.Empty("a slow link").Resize(12 << 20)
		n.Memory().Links.Empty("another").Resize(4 << 20)
		n.send("large", n.spool(link.MaxInline+1))
		messages, err := n.resume(engine.PeerLink, 0).Next(t.Context(), link.Limit{Messages: 10, Bytes: 1 << 20})
		n.check(err)
		n.want(ids(messages), "large")
	})
}

func TestUploadKeepsNoPayloadInMemory(t *testing.T) {
	run(t, routed(engine.PeerLink, withPeers), func(t *testing.T, n *node) {
		payload := strings.Join(series("%d", 50_000), ",")
		n.send("g/large", carrying(payload))
		s := n.resume(engine.PeerLink, 0)
		_, err := s.Next(t.Context(), link.Limit{Messages: 10, Bytes: 1 << 20, Large: 100_000})
		n.check(err)
		uploads, err := s.Uploads(1, 1<<30)
		n.check(err)
		n.want(ids(uploads), "large")
		if _, inMemory := uploads[0].Payload.Bytes(); inMemory {
			t.Error("the payload stays in memory for as long as the peer takes")
		}
		cutter := link.NewCutter(&uploads[0])
		start, err := cutter.Cut(0, 100_000)
		n.check(err)
		n.check(s.Rejoin(t.Context(), &uploads[0]))
		rest, err := cutter.Cut(100_000, 1<<20)
		n.check(err)
		if string(start)+string(rest) != payload {
			t.Error("the fragments are not the payload")
		}
	})
}
