package kafka

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// reading returns a node, not yet started, whose source takes topic to the inbox.
func (k *testCluster) reading(topic string) *node {
	n := k.node("")
	n.source = &Source{Topic: topic, To: inbox}
	return n
}

// withHeaders returns a record whose headers are names and values in turn.
func withHeaders(topic, value string, headers ...string) *kgo.Record {
	r := records(topic, value)[0]
	for i := 0; i < len(headers); i += 2 {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: headers[i], Value: []byte(headers[i+1])})
	}
	return r
}

func (k *testCluster) offsetID(topic string, offset int) string {
	return fmt.Sprintf("kafka:%s:0:%d", topicID(k.fake.TopicInfo(topic).TopicID), offset)
}

func TestSourceTakesCommittedRecordsOnceAcrossAPowerCut(t *testing.T) {
	withFake(t, func(_ *testing.T, k *testCluster) { takesCommittedRecordsOnce(k) })
}

func takesCommittedRecordsOnce(k *testCluster) {
	topic := k.topic(2)
	k.produce(records(topic, "a")...)
	k.begin(records(topic, "aborted")...)(kgo.TryAbort)
	k.begin(records(topic, "b", "c")...)(kgo.TryCommit)
	end := k.begin(records(topic, "d")...)
	n := k.reading(topic).start()
	n.expectInbox("a", "b", "c")

	// With other ids, the duplicate check cannot make up for a lost offset.
	n.disk = n.snapshot()
	n.stop()
	n.source.From = "another"
	n.start()
	end(kgo.TryCommit)
	k.produce(records(topic, "e")...)
	n.expectInbox("d", "e")
}

func TestSourceReadsHeadersButNotTheSender(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1, "max.message.bytes", "4000000")
		const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		binary := []byte{0, 0xff, 1}
		k.produce(
			withHeaders(topic, "a", "relay-from", "forged", "relay-to", "elsewhere", "relay-id", "forged", "Content-Type", "text/xml", "relay-type", "invoice",
				"relay-conversation", "c", "relay-in-reply-to", "q", "ce_id", "e", "relay-property-x", "y", "traceparent", trace),
			withHeaders(topic, "b", "traceparent", "\x00broken"),
			&kgo.Record{Topic: topic, Key: binary},
			&kgo.Record{Topic: topic, Key: binary, Value: []byte{}},
			&kgo.Record{Topic: topic, Key: []byte(strings.Repeat("k", 256)), Value: make([]byte, 3*link.MaxInline)},
		)
		got := map[string]link.Message{}
		for _, m := range k.reading(topic).start().pull(5) {
			got[m.ID] = m
		}
		at := func(offset int) link.Message { return got[k.offsetID(topic, offset)] }
		if m := at(0); m.From != sender || m.To != inbox || m.Group != "k" || m.ContentType != "text/xml" || m.Type != "invoice" || m.Conversation != "c" ||
			m.InReplyTo != "q" || m.TraceParent != trace || m.CloudEvent["id"] != "e" || !maps.Equal(m.Properties, map[string]string{"x": "y"}) {
			t.Errorf("the envelope is %+v", m.Envelope)
		}
		if m := at(1); m.Size != 1 || m.TraceParent != "" {
			t.Errorf("with a broken trace: %+v", m.Envelope)
		}
		if at(2).Group == "" || at(2).Group != at(3).Group || at(4).Group == "" || at(4).Group == at(2).Group {
			t.Errorf("keys that are no text became groups %q, %q and %q", at(2).Group, at(3).Group, at(4).Group)
		}
		if at(2).Properties["kafka-tombstone"] != "true" || len(at(3).Properties) > 0 {
			t.Errorf("a null value has properties %v, an empty one %v", at(2).Properties, at(3).Properties)
		}
		if size := at(4).Payload.Size(); size != 3*link.MaxInline {
			t.Errorf("the large record has %d bytes", size)
		}
	})
}

func TestSourceKeepsWhatItCannotRouteAndGoesOn(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		n := k.reading(topic)
		n.source = &Source{Topic: topic, ToHeader: "to", IDHeader: "id", GroupHeader: "group"}
		k.produce(
			withHeaders(topic, "no recipient"),
			withHeaders(topic, "binary recipient", "to", "\xff"),
			withHeaders(topic, "binary id", "to", inbox, "id", "\x00"),
			withHeaders(topic, "no topic's name", "to", "a b"),
			withHeaders(topic, "good", "to", inbox, "id", "7", "group", "g"),
			withHeaders(topic, "good", "to", inbox, "id", "7", "group", "g"),
			withHeaders(topic, "last", "to", inbox, "group", "g"),
		)
		if m := n.start().pull(2); m[0].ID != "7" || m[0].Group != "g" || m[1].ID != k.offsetID(topic, 6) {
			t.Errorf("the inbox held %+v", m)
		}
		for offset := range 4 {
			n.await(k.offsetID(topic, offset), hop.Failed)
		}
	})
}

func TestSourceWaitsOutAFullQuota(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		values := numbered("m", maxPollRecords+100)
		k.produce(records(topic, values...)...)
		n := k.reading(topic)
		terms := engine.DefaultTerms()
		terms.Quota = 10_000
		n.parties = map[string]engine.Party{sender: {Terms: terms}, inbox: {Terms: terms}}
		n.start()
		n.awaitLink(engine.Source, engine.Down, string(hop.QuotaExceeded))
		n.expectInbox(values...)
	})
}

func TestSourceFindsAddedPartitions(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.produce(records(topic, "too early")...)
		n := k.reading(topic)
		n.source.Start = link.Latest
		n.start()
		time.Sleep(time.Second)
		n.stop()
		k.produce(records(topic, "while stopped")...)
		n.start().expectInbox("while stopped")

		_, err := k.admin().UpdatePartitions(t.Context(), 2, topic)
		must(t, err)
		k.produce(&kgo.Record{Topic: topic, Partition: 1, Value: []byte("in the new one")})
		n.expectInbox("in the new one")
	})
}

func (n *node) expectResumeNeedsPosition() {
	n.t.Helper()
	if err := n.engine.Resume(n.t.Context(), "operator", n.linkName(engine.Source), nil); hop.CodeOf(err) != hop.Conflict {
		n.t.Fatalf("a resume without a position gave %v, want a conflict", err)
	}
}

func TestRecreatedTopicStopsTheSource(t *testing.T) {
	for name, running := range map[string]bool{"while running": true, "while stopped": false} {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				topic := k.topic(1)
				k.produce(records(topic, "a", "b")...)
				n := k.reading(topic).start()
				n.expectInbox("a", "b")
				if !running {
					n.stop()
				}
				must(t, k.fake.DeleteTopic(topic))
				must(t, k.fake.CreateTopic(topic, 1, nil))
				k.produce(records(topic, "c", "d", "e")...)
				if !running {
					n.start()
				}
				n.awaitStopped(engine.Source, "created anew")
				n.expectResumeNeedsPosition()
				n.resume(engine.Source, &link.Position{Edge: link.Earliest})
				n.expectInbox("c", "d", "e")
			})
		})
	}
}

func TestVanishedOffsetStopsTheSource(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.produce(records(topic, "a")...)
		n := k.reading(topic).start()
		n.expectInbox("a")
		n.stop()
		k.produce(records(topic, "expired", "passed over", "b")...)
		must(t, k.fake.DeleteRecords(topic, 0, 2))
		n.start().awaitStopped(engine.Source, "offset 1 of "+topic+"/0 has vanished")
		n.start().expectResumeNeedsPosition()
		n.resume(engine.Source, &link.Position{Offsets: map[int32]int64{0: 99}})
		n.awaitStopped(engine.Source, "offset 99")
		n.resume(engine.Source, &link.Position{Offsets: map[int32]int64{0: 3}})
		n.expectInbox("b")
	})
}

func TestExpiryOfWhatWasReadDoesNotStopTheSource(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.begin(records(topic, "a")...)(kgo.TryCommit)
		k.begin(records(topic, "aborted")...)(kgo.TryAbort)
		n := k.reading(topic).start()
		n.expectInbox("a")
		time.Sleep(time.Second)
		n.stop()
		must(t, k.fake.DeleteRecords(topic, 0, 4))
		k.produce(records(topic, "b")...)
		n.start().expectInbox("b")
	})
}

func TestTruncatedPartitionStopsTheSource(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.produce(records(topic, "a", "b")...)
		n := k.reading(topic).start()
		n.expectInbox("a", "b")
		n.stop()
		k.produce(records(topic, "c")...)
		// The partition is long enough again, but a new leader says that the old epoch ended at offset 1.
		k.fake.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			k.fake.KeepControl()
			response := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
			response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 1}}}}
			return response, nil, true
		})
		n.start().awaitStopped(engine.Source, "cut back to offset 1")
	})
}

func TestInvalidRecordHoldsItsKeyAndIsRetriedWithItsSoundHeaders(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.produce(
			withHeaders(topic, "1"),
			withHeaders(topic, "2", "relay-property-x", "\x00\xff", "relay-property-y", "sound", "content-type", "text/xml"),
			withHeaders(topic, "3"),
			&kgo.Record{Topic: topic, Key: []byte("another"), Value: []byte("4")},
		)
		n := k.reading(topic).start()
		n.expectInbox("1", "4")
		must(t, n.engine.Retry(t.Context(), "operator", engine.Ref{From: sender, ID: k.offsetID(topic, 1)}))
		m := n.pull(2)
		if m[0].ID != k.offsetID(topic, 1) || m[0].ContentType != "text/xml" || !maps.Equal(m[0].Properties, map[string]string{"y": "sound"}) {
			t.Errorf("after the retry came %+v", m)
		}
	})
}

func TestKeylessRecordsOfAPartitionStayInOnePartitionWithoutAKey(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		in, out := k.topic(1), k.topic(4)
		values := numbered("m", 8)
		for _, value := range values {
			k.produce(&kgo.Record{Topic: in, Value: []byte(value)})
		}
		n := k.node(out)
		n.source, n.mailbox = &Source{Topic: in, To: inbox}, "nobody"
		n.start()
		k.eventually("all records", func() bool { return len(k.committed(out)) == len(values) })
		written := k.committed(out)
		for i, r := range written {
			if string(r.Value) != values[i] || r.Partition != written[0].Partition || r.Key != nil || header(r, "relay-group") != nil {
				t.Errorf("record %d is %+v", i, r)
			}
		}
	})
}

func TestRepeatsOfARecordWithAnInvalidHeaderAreDeliveredOnce(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		n := k.reading(topic)
		n.source.IDHeader = headerID
		invalid := func(value, id string) *kgo.Record {
			return withHeaders(topic, value, headerID, id, headerFrom, "erp", headerType, "\x00")
		}
		retry := func(offset int) {
			t.Helper()
			must(t, n.engine.Retry(t.Context(), "operator", engine.Ref{From: sender, ID: k.offsetID(topic, offset)}))
		}
		k.produce(invalid("a", "1"), invalid("a", "1"), withHeaders(topic, "b"))
		n.start()
		time.Sleep(time.Second)
		retry(0)
		retry(1)
		n.expectAll(inbox, "a", "b")

		// A late repeat holds nothing up.
		k.produce(invalid("a", "1"), withHeaders(topic, "c"))
		n.expectAll(inbox, "c")

		// A dead letter does not take its id from a corrected record, or from another sender's.
		k.produce(invalid("d", "2"), invalid("e", "3"))
		k.produce(withHeaders(topic, "d", headerID, "2", headerFrom, "erp"), withHeaders(topic, "e", headerID, "3", headerFrom, "crm"))
		time.Sleep(time.Second)
		must(t, n.engine.Discard(t.Context(), "operator", engine.Ref{From: sender, ID: k.offsetID(topic, 5)}))
		retry(6)
		n.expectAll(inbox, "e", "d", "e")
		n.expectNoDeadLetter()
	})
}
