package relay_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestSourcesThatAreTooManyTakeTurnsAndLeaveOneForARoute(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const sources = 24
		l.Kafka(kfake.SeedTopics(1, "orders"))
		config := partiesOf("a", "b") + "routes: [{to: orders, kafka: {topic: orders}}, {to: b, mailbox: {}}]\nkafka: {brokers: ['127.0.0.1:9092']}\nsources:\n"
		for i := range sources {
			config += fmt.Sprintf("- {name: s%d, kafka: {topic: orders}, from: s%[1]d, to: b}\n", i)
		}
		n := startRationed(t, l, 512, config)
		time.Sleep(10 * time.Second)
		n.call("a", http.MethodPost, "/v1/to/orders", "order")
		time.Sleep(3 * time.Minute)
		pulled := n.call("b", http.MethodPost, "/v1/mailboxes/b/pull?max=100", "")
		for i := range sources {
			if count := strings.Count(pulled, fmt.Sprintf(`"from":"s%d"`, i)); count != 1 {
				t.Errorf("source %d has brought the record %d times", i, count)
			}
		}
	})
}

func TestKafkaPeersThatAreTooManyTakeTurns(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const absent = "0123456789ABCDEFGHIJ"
		l.Kafka(kfake.SeedTopics(1, "there", "back"), kfake.SeedTopics(1, strings.Split(absent, "")...))
		const brokers = "kafka: {brokers: ['127.0.0.1:9092']}\n"
		config := "node: hub\n" + brokers + partiesOf("a") + "routes: [{to: b, peer: edge}]\npeers:\n"
		for _, name := range absent {
			config += fmt.Sprintf("  p%c: {kafka: {send: to%[1]c, receive: '%[1]c'}}\n", name)
		}
		hub := startRationed(t, l, 512, config+"  edge: {kafka: {send: there, receive: back}}\n")
		edge := startRationed(t, l, 4096, "node: edge\n"+brokers+partiesOf("b")+
			"routes: [{to: b, mailbox: {}}]\npeers: {hub: {kafka: {send: back, receive: there}, may_send_as: [a], may_send_to: [b]}}\n")
		var want []string
		for i := range 20 {
			want = append(want, fmt.Sprint("m", i))
			hub.call("a", http.MethodPost, "/v1/to/b?group=g&id="+want[i], "order")
			time.Sleep(3 * time.Second)
		}
		time.Sleep(2 * time.Minute)
		pulled := edge.call("b", http.MethodPost, "/v1/mailboxes/b/pull?max=100", "")
		if got := regexp.MustCompile(`\bm\d+\b`).FindAllString(pulled, -1); !slices.Equal(got, want) {
			t.Errorf("the edge has got %q", got)
		}
	})
}

// startCrowded starts a node that has turns for four sources, or three peers.
func startCrowded(t *testing.T, l *lab.Lab, name, config string) *lab.Node {
	t.Helper()
	var was syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &was); err != nil {
		t.Fatal(err)
	}
	limitTo := func(limit uint64) {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: was.Max}); err != nil {
			t.Fatal(err)
		}
	}
	limitTo(512)
	defer limitTo(was.Cur)
	return l.Start(name, "kafka: {brokers: ['127.0.0.1:9092']}\n"+config)
}

// crowdOfSources is too many for startCrowded's turns.
const crowdOfSources = 6

// sourcesOf configures a crowd of sources that bring their records to b.
func sourcesOf(kafka string) string {
	config := partiesOf("b", "c") + "routes: [{to: b, mailbox: {}}, {to: c, mailbox: {}}]\nsources:\n"
	for i := range crowdOfSources {
		config += fmt.Sprintf("- {name: s%d, kafka: %s, from: s%[1]d, to: b}\n", i, kafka)
	}
	return config
}

// absentPeers configures four peers that never answer. They receive on the topics 0 to 3.
func absentPeers() string {
	config := "peers:\n"
	for i := range 4 {
		config += fmt.Sprintf("  p%d: {kafka: {send: to%[1]d, receive: '%[1]d'}}\n", i)
	}
	return config
}

// delayAnswers has the broker take so long over each request, or only over those of some kinds.
func delayAnswers(t *testing.T, broker *lab.Kafka, latency time.Duration, only ...kmsg.Key) {
	// The broker hangs if it is closed while a request is delayed.
	t.Cleanup(func() { time.Sleep(time.Minute) })
	broker.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		if t.Context().Err() == nil && (len(only) == 0 || slices.Contains(only, kmsg.Key(request.Key()))) {
			broker.SleepControl(func() { time.Sleep(latency) })
		}
		return nil, nil, false
	})
}

// awaitMessages collects until a party has so many, which may take ten minutes of simulated time.
func awaitMessages(t *testing.T, party lab.Party, want int) {
	t.Helper()
	got := 0
	for began := time.Now(); got < want && time.Since(began) < 10*time.Minute; {
		time.Sleep(10 * time.Second)
		got += len(party.Collect(0))
	}
	if got != want {
		t.Fatalf("%d of %d messages have come", got, want)
	}
}

// The client first asks for the empty partition alone, and the broker lets that fetch wait.
func TestSourcesInTurnsReadBesideAnEmptyPartition(t *testing.T) {
	testkit.Bulky(t)
	for _, latency := range []time.Duration{2 * time.Millisecond, 1500 * time.Millisecond} {
		t.Run(latency.String(), func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				delayAnswers(t, l.Kafka(kfake.SeedTopics(2, "orders")), latency)
				n := startCrowded(t, l, "hub", sourcesOf("{topic: orders}"))
				for range 3 {
					produce(t, l, &kgo.Record{Topic: "orders", Value: []byte("order")})
					awaitMessages(t, n.As("b"), crowdOfSources)
				}
			})
		})
	}
}

// The greeting with which each turn begins takes longer than the reader needs.
func TestPeerInTurnsSendsAndReadsThroughASlowBroker(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		broker := l.Kafka(kfake.SeedTopics(2, "there", "back"), kfake.SeedTopics(1, "0", "1", "2", "3"))
		hub := startCrowded(t, l, "hub", partiesOf("a")+"routes: [{to: b, peer: edge}, {to: a, mailbox: {}}]\n"+absentPeers()+
			"  edge: {kafka: {send: there, receive: back}, may_send_as: [b], may_send_to: [a]}\n")
		edge := l.Start("edge", "kafka: {brokers: ['127.0.0.1:9092']}\n"+partiesOf("b")+"routes: [{to: a, peer: hub}, {to: b, mailbox: {}}]\n"+
			"peers: {hub: {kafka: {send: back, receive: there}, may_send_as: [a], may_send_to: [b]}}\n")
		delayAnswers(t, broker, 7*time.Second, kmsg.Produce)
		time.Sleep(30 * time.Second)
		hub.As("a").Send("b", "order", "order")
		edge.As("b").Send("a", "invoice", "invoice")
		awaitMessages(t, edge.As("b"), 1)
		awaitMessages(t, hub.As("a"), 1)
	})
}

func TestLatestEdgeStaysPutWhileASourceWaitsForItsTurn(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "orders"))
		n := startCrowded(t, l, "hub", sourcesOf("{topic: orders, start: latest}"))
		time.Sleep(2 * time.Second)
		produce(t, l, &kgo.Record{Topic: "orders", Value: []byte("order"), Timestamp: time.Now().Add(20 * time.Second)})
		awaitMessages(t, n.As("b"), crowdOfSources)
	})
}

func TestSourceInTurnsReadsDeferredRecordsOnASlowLine(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "orders", "idle"))
		n := startCrowded(t, l, "hub", "defaults: {quota: 2MiB}\n"+sourcesOf("{topic: idle}")+
			"- {name: t, kafka: {topic: idle}, from: t, to: c}\n"+
			"- {name: s, kafka: {topic: orders}, from: s, to: {header: relay-to}, may_send_to: [b, c]}\n")
		const count = 5
		for range count {
			value := make([]byte, 800<<10)
			_, _ = rand.Read(value)
			produce(t, l, &kgo.Record{Topic: "orders", Value: value, Headers: []kgo.RecordHeader{{Key: "relay-to", Value: []byte("b")}}})
		}
		time.Sleep(2 * time.Minute)
		n.Throttle(100_000)
		awaitMessages(t, n.As("b"), count)
	})
}

func TestAbsentPeersInTurnsShowAsDown(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "0", "1", "2", "3"))
		hub := startCrowded(t, l, "hub", partiesOf("a")+"routes: [{to: b, peer: p0}]\n"+absentPeers())
		time.Sleep(2 * time.Minute)
		for i := range 4 {
			if link := hub.Link(fmt.Sprint("p", i)); !strings.Contains(link.LastError, "has not answered") {
				t.Errorf("%s is %s: %q", link.Name, link.Health, link.LastError)
			}
		}
	})
}

func TestPartitionThatIsNeverAnsweredForIsAFaultAndEndsTheTurn(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		broker := l.Kafka(kfake.SeedTopics(1, "orders"))
		produce(t, l, &kgo.Record{Topic: "orders", Value: []byte("order")})
		mendedAt := time.Now().Add(3 * time.Minute)
		broker.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
			if time.Now().After(mendedAt) {
				return nil, nil, false
			}
			broker.KeepControl()
			broker.SleepControl(func() { time.Sleep(time.Second) })
			return request.ResponseKind(), nil, true
		})
		n := startCrowded(t, l, "hub", sourcesOf("{topic: orders}"))
		time.Sleep(time.Until(mendedAt))
		if len(n.Logged("has given none of the records")) == 0 {
			t.Error("no source has reported the fault")
		}
		awaitMessages(t, n.As("b"), crowdOfSources)
	})
}

// All that a source may read here is an aborted record, whose marker lies behind a transaction that is still open.
func TestSourcesInTurnsPassOffsetsThatGiveNoRecord(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "orders"))
		begin := func(id string) *kgo.Client {
			client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial), kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(client.Close)
			if err := client.BeginTransaction(); err != nil {
				t.Fatal(err)
			}
			if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: []byte(id)}).FirstErr(); err != nil {
				t.Fatal(err)
			}
			return client
		}
		aborted, open := begin("aborted"), begin("open")
		if err := aborted.EndTransaction(t.Context(), kgo.TryAbort); err != nil {
			t.Fatal(err)
		}
		n := startCrowded(t, l, "hub", sourcesOf("{topic: orders}"))
		time.Sleep(2 * time.Minute)
		if faults := n.Logged("has given none of the records"); len(faults) > 0 {
			t.Error(faults[0])
		}
		if err := open.EndTransaction(t.Context(), kgo.TryCommit); err != nil {
			t.Fatal(err)
		}
		awaitMessages(t, n.As("b"), crowdOfSources)
	})
}
