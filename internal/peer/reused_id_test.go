package peer_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

// A path leads from acme at its first node to erp at its last.
type path struct {
	first, last *lab.Node
}

func (p path) acme() lab.Party { return p.first.As("acme") }
func (p path) erp() lab.Party  { return p.last.As("erp") }

// deliver sends a message, and has erp take it and no other.
func (p path) deliver(t *testing.T, id string) {
	t.Helper()
	equal(t, "duplicate", p.acme().Send("erp", id, payloadOf(id)).Duplicate, false)
	expect(t, p.erp(), []string{id})
}

// retry sends a message that the first node has lost, and which erp must not get again.
func (p path) retry(t *testing.T, id string) {
	t.Helper()
	p.acme().Send("erp", id, payloadOf(id))
	p.acme().Await(id, hop.Delivered)
	expect(t, p.erp(), nil)
}

// eachPath runs a test over HTTP, over Kafka, and over three hops. terms are acme's, at the first node alone.
func eachPath(t *testing.T, terms string, test func(*testing.T, *lab.Lab, path)) {
	t.Helper()
	for way, names := range map[string][]string{"HTTP": {"edge", "hub"}, "Kafka": {"edge", "hub"}, "three hops": {"edge", "middle", "hub"}} {
		t.Run(way, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) { test(t, l, startPath(l, names, way == "Kafka", terms)) })
		})
	}
}

func startPath(l *lab.Lab, names []string, overKafka bool, terms string) path {
	common := ""
	if overKafka {
		l.Kafka()
		common = "kafka: {brokers: ['" + lab.KafkaAddress + "']}\n"
	}
	var nodes []*lab.Node
	for i, name := range names {
		entry := func(peer, overHTTP string) string {
			if overKafka {
				return fmt.Sprintf("%s: {kafka: {send: to.%[1]s, receive: to.%s}, %s}, ", peer, name, anyone)
			}
			return fmt.Sprintf("%s: {%s, %s}, ", peer, overHTTP, anyone)
		}
		var party, peers string
		route := "mailbox: {}"
		if i == 0 {
			party = fmt.Sprintf("acme: {token: %s, may_send_to: ['*'], %s}", lab.Token("acme"), terms)
		} else {
			party = "erp: {token: " + lab.Token("erp") + "}"
			peers = entry(names[i-1], "token: "+lab.Token(name))
		}
		if i < len(names)-1 {
			next := names[i+1]
			peers += entry(next, "url: 'http://"+next+"', token: "+lab.Token(next))
			route = "peer: " + next
		}
		routes := "routes: [{to: erp, " + route + "}"
		if i == 0 {
			routes += ", {to: acme, mailbox: {}}"
		}
		nodes = append(nodes, l.Start(name, common+"parties: {"+party+"}\npeers: {"+peers+"}\n"+routes+"]"))
	}
	return path{nodes[0], nodes[len(nodes)-1]}
}

func TestIDThatTheFirstHopHasForgottenIsNewAtEveryHop(t *testing.T) {
	for _, terms := range []string{"duplicate_window: 30s", "duplicate_count: 1", "overrides: [{to: erp, duplicate_window: 30s}]"} {
		t.Run(terms, func(t *testing.T) {
			eachPath(t, terms, func(t *testing.T, _ *lab.Lab, p path) {
				p.deliver(t, "1")
				p.deliver(t, "2")
				p.first.Restart()
				p.deliver(t, "1")
				p.acme().Send("erp", "2", "another payload")
				equal(t, "messages with another payload", len(p.erp().Collect(1)), 1)
			})
		})
	}
}

func TestRetryAtAFirstHopThatLostItsDataIsNotDoubled(t *testing.T) {
	eachPath(t, "duplicate_window: 1h, overrides: [{to: acme, duplicate_window: 1s}]", func(t *testing.T, _ *lab.Lab, p path) {
		backup := p.first.Copy()
		p.deliver(t, "1")
		p.first.RollBack(backup)
		// What is forgotten under another window says nothing of this one.
		p.acme().Send("acme", "note", "")
		p.acme().Collect(1)
		p.retry(t, "1")
		p.first.Wipe()
		p.retry(t, "1")
	})
}

func TestRetryOfAnIDsSecondUseIsNotDoubledAfterARestore(t *testing.T) {
	eachPath(t, "duplicate_window: 30s", func(t *testing.T, _ *lab.Lab, p path) {
		p.deliver(t, "1")
		backup := p.first.Copy()
		p.deliver(t, "1")
		p.first.RollBack(backup)
		p.retry(t, "1")
		p.deliver(t, "1")
	})
}

func TestJumpsOfTheFirstHopsClockNeitherLoseNorDouble(t *testing.T) {
	eachPath(t, "duplicate_window: 30s", func(t *testing.T, _ *lab.Lab, p path) {
		p.first.Ahead = time.Hour
		p.first.Restart()
		p.deliver(t, "1")
		p.first.Ahead = 0
		p.first.Restart()
		backup := p.first.Copy()
		p.deliver(t, "1")
		p.first.RollBack(backup)
		p.retry(t, "1")
		p.first.Ahead = 2 * time.Hour
		p.first.Wipe()
		p.retry(t, "1")
	})
}

func TestNewUseOfAnIDWaitsAsADeadLetterWhileARestoredHopHoldsTheEarlierOne(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge := l.Start("edge", "defaults: {duplicate_window: 2m}\n"+parties+edgeRoutes+"peers: {hub: {url: 'http://hub', "+trusted+"}}")
		hub := l.Start("hub", parties+hubRoutes+"peers: {edge: {"+trusted+"}}")
		acme, erp := edge.As("acme"), hub.As("erp")
		acme.Send("erp", "1", payloadOf("1"))
		acme.Await("1", hop.Forwarded)
		backup := hub.Copy()
		expect(t, erp, []string{"1"})
		time.Sleep(time.Minute)
		hub.RollBack(backup)
		acme.Send("erp", "1", payloadOf("1"))
		acme.Await("1", hop.Failed)

		// The restored hub delivers the earlier message again, and that outcome is not the new one's.
		expect(t, erp, []string{"1"})
		equal(t, "the state of the new message", acme.Status("1").State, hop.Failed)
	})
}

func TestSourceThatReadsAgainAfterItsWindowIsNotDoubled(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Kafka(kfake.SeedTopics(1, "events"))
		client, err := kgo.NewClient(kgo.SeedBrokers(lab.KafkaAddress), kgo.Dialer(l.Dial), kgo.DisableClientMetrics())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "events"}).FirstErr(); err != nil {
			t.Fatal(err)
		}
		edge := l.Start("edge", "defaults: {duplicate_window: 30s}\n"+parties+edgeRoutes+"peers: {hub: {url: 'http://hub', "+trusted+"}}\n"+
			"kafka: {brokers: ['"+lab.KafkaAddress+"']}\nsources: [{kafka: {topic: events}, from: acme, to: erp}]")
		erp := l.Start("hub", parties+hubRoutes+"peers: {edge: {"+trusted+"}}").As("erp")
		equal(t, "messages at first", len(erp.Collect(1)), 1)

		// The new disk has forgotten a later message by the time that the source reads.
		sources := edge.Config.Sources
		edge.Config.Sources = nil
		edge.Wipe()
		edge.As("acme").Send("erp", "1", payloadOf("1"))
		expect(t, erp, []string{"1"})
		edge.Config.Sources = sources
		edge.Restart()
		expect(t, erp, nil)
	})
}

// changeEdge starts the first node again with other terms for acme, and with or without its peer.
func (p *path) changeEdge(l *lab.Lab, terms string, hasPeer bool) {
	config := fmt.Sprintf("parties: {erp: {token: %s}, acme: {token: %s, may_send_to: ['*'], %s}}\n", lab.Token("erp"), lab.Token("acme"), terms)
	if hasPeer {
		config += "peers: {hub: {url: 'http://hub', token: " + lab.Token("hub") + ", may_send_to: ['*']}}\nroutes: [{to: erp, peer: hub}, {to: acme, mailbox: {}}]"
	}
	p.first.Stop()
	p.first = l.StartOn(p.first.Disk, "edge", config)
}

func TestIDIsNewAgainThoughItWasUsedOrForgottenWhileTheFirstHopHadNoPeer(t *testing.T) {
	const terms = "duplicate_window: 30s"
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		p := startPath(l, []string{"edge", "hub"}, false, terms)
		p.changeEdge(l, terms, false)
		for range 2 {
			p.acme().Send("erp", "1", payloadOf("1"))
			p.changeEdge(l, terms, true)
			expect(t, p.erp(), []string{"1"})
			p.changeEdge(l, terms, false)
			time.Sleep(time.Minute)
		}
		p.changeEdge(l, terms, true)
		p.deliver(t, "1")
	})
}

func TestBacklogFromBeforeThePeerIsNotDoubledAfterARestore(t *testing.T) {
	const terms = "duplicate_window: 1h"
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		p := startPath(l, []string{"edge", "hub"}, false, terms)
		p.changeEdge(l, terms, false)
		p.acme().Send("erp", "kept", payloadOf("kept"))
		backup := p.first.Copy()
		time.Sleep(30 * time.Minute)
		p.acme().Send("erp", "lost", payloadOf("lost"))
		p.changeEdge(l, terms, true)
		expect(t, p.erp(), []string{"kept", "lost"})
		p.first.RollBack(backup)
		// The first id is forgotten by then, and the second would still be remembered.
		time.Sleep(50 * time.Minute)
		p.retry(t, "lost")
	})
}

func TestIDStaysForgottenWhenOverridesChange(t *testing.T) {
	const short, long = "duplicate_window: 30s", "duplicate_window: 1h"
	for name, terms := range map[string][2]string{
		"moved to the party":    {"overrides: [{to: erp, " + short + "}]", short},
		"removed":               {"overrides: [{to: 'e*', " + short + "}]", long},
		"given another pattern": {"overrides: [{to: 'e*', " + short + "}]", "overrides: [{to: erp, " + short + "}]"},
		"another one removed":   {short + ", overrides: [{to: acme, " + long + "}]", short},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				p := startPath(l, []string{"edge", "hub"}, false, terms[0])
				p.deliver(t, "1")
				time.Sleep(time.Minute)
				p.changeEdge(l, terms[1], true)
				p.deliver(t, "1")
			})
		})
	}
}

func TestWhatWasForgottenForOtherRecipientsMakesNoRetryNewWhenOverridesChange(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		p := startPath(l, []string{"edge", "hub"}, false, "duplicate_window: 1s, overrides: [{to: erp, duplicate_window: 1h}]")
		backup := p.first.Copy()
		p.deliver(t, "1")
		p.first.RollBack(backup)
		p.acme().Send("acme", "note", "")
		p.acme().Collect(1)
		time.Sleep(time.Minute)
		p.changeEdge(l, "duplicate_window: 1h", true)
		p.retry(t, "1")
	})
}
