package sim

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/relay/relay/relay"
)

// A topology adds machines and flows to a world, and tells its schedule which boundaries they have.
type topology func(*world, *rand.Rand)

var topologies = []topology{chain(1), chain(2), chain(2), chain(3)}

// A joint makes two nodes each other's peers, given what every peer entry has.
type joint struct {
	name string
	join func(w *world, a, b *machine, ofA, ofB *relay.Peer)
}

var joints = []joint{
	{"dials", func(w *world, _, b *machine, _, ofB *relay.Peer) { dialling(w, b, ofB) }},
	{"is dialled by", func(w *world, a, _ *machine, ofA, _ *relay.Peer) { dialling(w, a, ofA) }},
	{"dials and is dialled by", func(w *world, a, b *machine, ofA, ofB *relay.Peer) {
		dialling(w, a, ofA)
		dialling(w, b, ofB)
	}},
	{"shares two topics with", func(w *world, a, b *machine, ofA, ofB *relay.Peer) {
		throughKafka(w, a, b, ofB)
		throughKafka(w, b, a, ofA)
	}},
}

func dialling(w *world, far *machine, entry *relay.Peer) {
	entry.URL, entry.Proxy = "http://"+far.config.Listen, "none"
	w.schedule.offer(beforeHop, afterHop)
}

func throughKafka(w *world, near, far *machine, entry *relay.Peer) {
	entry.Kafka = &relay.KafkaPeer{Send: near.name() + ".to." + far.name(), Receive: far.name() + ".to." + near.name()}
	entry.Tokens, entry.Limits = nil, relay.PeerLimits{}
	b := w.useKafka(near, entry.Kafka.Send)
	b.peerTopics = append(b.peerTopics, peerTopic{entry.Kafka.Send, far})
	w.schedule.offer(beforeProduce, afterProduce, beforeCommit, afterCommit, afterFencing, afterFetch)
}

// chain is a line of nodes, with flows along it in either direction. The first flow goes from end to end.
func chain(length int) topology {
	return func(w *world, random *rand.Rand) {
		for range length {
			w.addMachine().config.Retention = new(oneOf(random, 0, 3*time.Second, time.Hour, time.Hour))
		}
		w.machines[0].config.Retention = new(time.Second)
		for i := 1; i < length; i++ {
			w.join(w.machines[i-1], w.machines[i], oneOf(random, joints...), relay.PeerLimits{
				Batch: oneOf(random, 2, 1000), InFlight: oneOf(random, 1, 4), Request: 128 << 10,
			})
		}
		w.limitPeers()
		for i := range 2 + random.IntN(2) {
			first, last := 0, length-1
			if i > 0 {
				first = random.IntN(length)
				last = first + random.IntN(length-first)
			}
			path := slices.Clone(w.machines[first : last+1])
			if random.IntN(2) == 0 {
				slices.Reverse(path)
			}
			f := w.addFlow(path, oneOf[wayIn](random, &overHTTP{}, &overHTTP{}, &fromTopic{}), oneOf[wayOut](random, mailbox{}, webhook{}, toTopic{}))
			f.vary(random)
			f.addBadParty()
		}
		w.excludeOwnSenders()
	}
}

// excludeOwnSenders keeps each machine's peers from speaking for its parties and sources. It follows the last flow.
func (w *world) excludeOwnSenders() {
	for _, m := range w.machines {
		others := []string{"*"}
		for _, name := range slices.Sorted(maps.Keys(m.config.Parties)) {
			others = append(others, "!"+name)
		}
		for _, source := range m.config.Sources {
			others = append(others, "!"+source.From)
		}
		for name, peer := range m.config.Peers {
			peer.MaySendAs = others
			m.config.Peers[name] = peer
		}
	}
}

func (w *world) join(a, b *machine, by joint, limits relay.PeerLimits) {
	everyone := []string{"*"}
	ofA := relay.Peer{Tokens: []relay.Secret{token(a.name() + b.name())}, MaySendAs: everyone, MaySendTo: everyone, Limits: limits}
	ofB := ofA
	by.join(w, a, b, &ofA, &ofB)
	a.config.Peers[b.name()], b.config.Peers[a.name()] = ofB, ofA
	w.story.tell("%s %s %s", a.name(), by.name, b.name())
}

func token(name string) relay.Secret { return relay.Secret("the-simulated-token-of-" + name) }
