package sim

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/testkit/workload"
	"github.com/relay/relay/relay"
)

// An exchangePattern is how an AS4 message and its receipt travel.
type exchangePattern string

const (
	pushWithResponse exchangePattern = "push"
	pushWithCallback exchangePattern = "push with callbacks"
	pull             exchangePattern = "pull"
)

// gateways is a flow whose last node hands it to another by AS4. That one's mailbox shows what has crossed.
// With a key, messages are signed and encrypted.
func gateways(pattern exchangePattern, key *relay.AS4Key) topology {
	return func(w *world, random *rand.Rand) {
		w.schedule.everyRound = []strike{{lost, afterCall}, {powerCut, afterCall}}
		// AS4 has no way to tell of a lost or copied disk, and a signed pull request is good only near its time.
		w.schedule.spared = []kind{restored, wiped, paused}
		if pattern == pull && key != nil {
			w.schedule.spared = append(w.schedule.spared, clockJump)
		}
		path := []*machine{w.addMachine()}
		path[0].config.Retention = new(time.Second)
		if random.IntN(2) == 0 {
			path = append(path, w.addMachine())
			w.join(path[0], path[1], joints[random.IntN(2)], relay.PeerLimits{})
		}
		w.addFlow(path, &overHTTP{}, &overAS4{pattern: pattern, key: key, gateway: w.addMachine()})
		w.excludeOwnSenders()
	}
}

type overAS4 struct {
	pattern exchangePattern
	key     *relay.AS4Key
	gateway *machine
}

func (o *overAS4) String() string { return "AS4 " + string(o.pattern) }

func (o *overAS4) configure(f *flow, route *relay.Route) {
	near, far := f.last(), o.gateway
	toFar, toNear := o.agree(near, far), o.agree(far, near)
	route.AS4 = &relay.AS4Link{Party: far.name()}
	route.Retry = relay.Retry{Interval: 200 * time.Millisecond, MaxInterval: time.Second, Probe: 2 * time.Second}
	switch o.pattern {
	case pushWithCallback:
		toFar.Receipt, toNear.Receipt = "callback", "callback"
		toFar.ResendAfter = leaseTime
	case pull:
		toFar.ResendAfter, route.Retry.Probe = leaseTime, 0
		route.AS4.Channel, toNear.Pull = "urn:channel", []relay.AS4Pull{{Channel: "urn:channel", Every: 500 * time.Millisecond}}
	case pushWithResponse:
	}
	near.config.Parties[far.name()] = relay.Party{AS4: toFar, Tokens: []relay.Secret{token(far.name())}}
	// AS4 has no groups. One for all keeps the order in which the messages came.
	far.config.Parties[near.name()] = relay.Party{
		AS4: toNear, Tokens: []relay.Secret{token(near.name())}, MaySendTo: []string{f.recipient}, Terms: relay.Terms{Group: new("all")},
	}
	far.config.Parties[f.recipient] = relay.Party{Tokens: []relay.Secret{token(f.recipient)}}
	far.config.Retention = new(time.Second)
	f.world.schedule.offer(beforeCall, afterCall, afterLease, beforeAck, afterAck)
}

// agree makes a node a gateway, and returns its agreement with another.
func (o *overAS4) agree(own, other *machine) *relay.AS4Agreement {
	own.config.AS4 = &relay.AS4{ID: relay.AS4Value{Value: own.name()}}
	agreement := &relay.AS4Agreement{
		ID: relay.AS4Value{Value: other.name()}, URL: relay.Secret("http://" + other.config.Listen + "/as4"), Proxy: "none",
		Timeout: callTimeout,
	}
	if o.key != nil {
		own.config.AS4.Keys, agreement.Certificates = []relay.AS4Key{*o.key}, []string{o.key.Cert}
		return agreement
	}
	agreement.Sign, agreement.Encrypt = new(false), new(false)
	agreement.Headers = map[string]relay.Secret{"Authorization": "Bearer " + token(own.name())}
	return agreement
}

func (o *overAS4) receive(f *flow) { readMailbox(f, o.gateway) }

// restore gives a message the id and the group that it had before AS4.
func (f *flow) restore(m workload.Message) workload.Message {
	if _, crossed := f.out.(*overAS4); !crossed {
		return m
	}
	id, _, _ := strings.Cut(strings.TrimPrefix(m.ID, f.sender+"."), "@")
	sent := f.messages()
	if i := slices.IndexFunc(sent, func(s workload.Message) bool { return s.ID == id }); i >= 0 {
		m.ID, m.Group = id, sent[i].Group
	}
	return m
}
