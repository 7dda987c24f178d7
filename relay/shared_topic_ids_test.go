package relay_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/testkit/lab"
)

// A sharedTopic is the topic orders, which a node reads with the ids of its records.
type sharedTopic struct {
	*lab.Node
	t      *testing.T
	client *kgo.Client
}

func startSharedTopic(t *testing.T, l *lab.Lab, rest string) sharedTopic {
	l.Kafka(kfake.SeedTopics(2, "orders", "onward"))
	client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return sharedTopic{l.Start("back", fmt.Sprintf(`
kafka: {brokers: %q}
parties: {erp: {token: %s}}
sources:
  - {kafka: {topic: orders}, from: partners, to: {header: relay-to}, may_send_to: [erp, onward], id: {header: relay-id}}
%s`, lab.KafkaAddress, lab.Token("erp"), rest)), t, client}
}

func (s sharedTopic) write(partition int32, from, to, id, payload string) {
	s.t.Helper()
	record := &kgo.Record{Topic: "orders", Partition: partition, Key: []byte("g"), Value: []byte(payload), Headers: []kgo.RecordHeader{
		{Key: "relay-id", Value: []byte(id)}, {Key: "relay-from", Value: []byte(from)}, {Key: "relay-to", Value: []byte(to)},
	}}
	if err := s.client.ProduceSync(s.t.Context(), record).FirstErr(); err != nil {
		s.t.Fatal(err)
	}
}

func (s sharedTopic) want(payloads ...string) []lab.Letter {
	s.t.Helper()
	letters := s.As("erp").Collect(len(payloads))
	var got []string
	for _, letter := range letters {
		got = append(got, string(letter.Body))
	}
	if dead := s.DeadLetters(); !slices.Equal(got, payloads) || len(dead) > 0 {
		s.t.Fatalf("erp got %q, want %q; %d dead letters", got, payloads, len(dead))
	}
	return letters
}

func TestSourceTellsTwoSendersOfOneIDApartAndDropsTheRepeatsOfEach(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		s := startSharedTopic(t, l, "")
		writeAll := func() {
			for _, from := range []string{"acme", "globex", "initech"} {
				s.write(0, from, "erp", "1", "alike")
				s.write(0, from, "erp", "2", from)
			}
		}
		writeAll()
		letters := s.want("alike", "acme", "alike", "globex", "alike", "initech")
		if letters[0].ID != "1" || letters[2].From != "partners" {
			t.Errorf("the first has the id %q, and the third is from %q", letters[0].ID, letters[2].From)
		}
		s.Restart()
		writeAll()
		s.write(0, "acme", "erp", "3", "last")
		s.want("last")
	})
}

func TestSourceRecognisesAnIDThatWasStoredWithoutItsSender(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		s := startSharedTopic(t, l, "")
		// This leaves what format 1 has for every record.
		s.write(0, "", "erp", "1", "old")
		s.write(0, "acme", "erp", "1", "old")
		s.write(0, "acme", "erp", "2", "new")
		s.want("old", "new")
	})
}

func TestAnotherSendersIDInAnotherPartitionIsADeadLetterThatARetryDelivers(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		s := startSharedTopic(t, l, "")
		s.write(0, "acme", "erp", "1", "alike")
		s.want("alike")
		s.write(1, "globex", "erp", "1", "alike")
		l.Await("a dead letter", func() bool { return len(s.DeadLetters()) == 1 })
		s.As("admin").Call("POST", "/v1/admin/messages/partners/"+s.DeadLetters()[0].ID+"/retry", "")
		s.write(1, "globex", "erp", "1", "alike")
		s.write(1, "globex", "erp", "2", "last")
		s.want("alike", "last")
	})
}

func TestMessageThatComesRoundThroughTwoSourcesIsNotTakenForAnotherSenders(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		s := startSharedTopic(t, l, "  - {kafka: {topic: onward}, from: audit, to: erp, id: {header: relay-id}}\nroutes: [{to: onward, kafka: {}}, {to: erp, mailbox: {}}]")
		s.write(0, "acme", "onward", "1", "once")
		s.want("once")
		s.write(0, "audit", "onward", "1", "once")
		s.write(0, "partners", "onward", "1", "once")
		s.write(0, "acme", "onward", "2", "last")
		s.want("last")
	})
}

func TestRecordThatIsReadAgainAfterARollbackGetsTheSameID(t *testing.T) {
	for name, secondAfter := range map[string]time.Duration{"within the first one's window": 30 * time.Minute, "after it": 65 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				s := startSharedTopic(t, l, "defaults: {duplicate_window: 1h}")
				start := time.Now()
				// A node that is stopped lets simulated time pass quickly.
				skipTo := func(since time.Duration) {
					s.Stop()
					time.Sleep(time.Until(start.Add(since)))
					s.Start()
				}
				s.write(0, "acme", "erp", "1", "first")
				s.want("first")
				skipTo(secondAfter)
				s.As("admin").Call("POST", "/v1/admin/links/source/orders/pause", "")
				backup := s.Copy()
				readOn := func() string {
					s.As("admin").Call("POST", "/v1/admin/links/source/orders/resume", "")
					return s.want("second")[0].ID
				}
				s.write(0, "globex", "erp", "1", "second")
				id := readOn()

				s.RollBack(backup)
				skipTo(80 * time.Minute)
				time.Sleep(2 * time.Minute) // for a sweep of old ids
				if again := readOn(); again != id {
					t.Errorf("the message had the id %s, and now has %s", id, again)
				}
			})
		})
	}
}
