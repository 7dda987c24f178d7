package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

func (k *testCluster) readingLatest(topic string) *node {
	n := k.reading(topic)
	n.source.Start = link.Latest
	return n
}

func TestLatestTakesAllOfATopicThatIsCreatedLater(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n := k.readingLatest("later").start()
		n.awaitLink(engine.Source, engine.Down, "UNKNOWN_TOPIC")
		n.disk = n.snapshot()
		n.stop()
		must(t, k.fake.CreateTopic("later", 1, nil))
		k.produce(&kgo.Record{Topic: "later", Value: []byte("dated back"), Timestamp: time.Now().Add(-time.Hour)})
		k.produce(records("later", "a")...)
		n.start().expectInbox("dated back", "a")
	})
}

func TestLatestTakesWhatWasWrittenBeforeKafkaFirstAnswered(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.produce(records(topic, "too early")...)
		k.away.Store(true)
		n := k.readingLatest(topic).start()
		n.awaitLink(engine.Source, engine.Down, "connecting")
		time.Sleep(time.Second) // The simulated clock may not have moved since the start.
		_, err := k.admin().UpdatePartitions(t.Context(), 2, topic)
		must(t, err)
		k.produce(records(topic, "meanwhile")...)
		k.produce(&kgo.Record{Topic: topic, Partition: 1, Value: []byte("meanwhile")})
		n.crash()
		k.away.Store(false)
		n.expectInbox("meanwhile", "meanwhile")
	})
}

func TestLatestSkipsAnEarlierRecordThatIsDatedAhead(t *testing.T) {
	withFake(t, func(_ *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.produce(&kgo.Record{Topic: topic, Value: []byte("too early"), Timestamp: time.Now().Add(time.Hour)})
		n := k.readingLatest(topic).start()
		time.Sleep(time.Second)
		k.produce(records(topic, "a")...)
		n.expectInbox("a")
	})
}

func TestResumeAtLatestTakesWhatIsWrittenBeforeKafkaAnswers(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		topic := k.topic(1)
		k.produce(&kgo.Record{Topic: topic, Value: []byte("read")})
		n := k.reading(topic).start()
		n.expectInbox("read")
		must(t, n.engine.Pause(t.Context(), "operator", n.linkName(engine.Source)))
		k.produce(records(topic, "skipped")...)
		k.away.Store(true)
		n.resume(engine.Source, &link.Position{Edge: link.Latest})
		n.awaitLink(engine.Source, engine.Down, "connecting")
		time.Sleep(time.Second)
		k.produce(records(topic, "meanwhile")...)
		n.crash()
		k.away.Store(false)
		n.expectInbox("meanwhile")
	})
}

func TestResumeAtLatestAmongRecordsThatAreDatedAhead(t *testing.T) {
	for name, c := range map[string]struct {
		late bool
		want []string
	}{"at once": {false, []string{"after"}}, "late": {true, []string{"before", "after"}}} {
		t.Run(name, func(t *testing.T) {
			withFake(t, func(t *testing.T, k *testCluster) {
				topic := k.topic(1)
				produce := func(value string) {
					k.produce(&kgo.Record{Topic: topic, Value: []byte(value), Timestamp: time.Now().Add(time.Hour)})
				}
				produce("read")
				n := k.reading(topic).start()
				n.expectInbox("read")
				must(t, n.engine.Pause(t.Context(), "operator", n.linkName(engine.Source)))
				// With other ids, the duplicate check cannot hide a record that is read again.
				n.stop()
				n.source.From = "another"
				n.start()
				produce("before")
				time.Sleep(time.Second)
				k.away.Store(c.late)
				n.resume(engine.Source, &link.Position{Edge: link.Latest})
				time.Sleep(10 * time.Second)
				produce("after")
				k.away.Store(false)
				n.expectInbox(c.want...)
			})
		})
	}
}
