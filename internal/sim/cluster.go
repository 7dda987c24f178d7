package sim

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/relay"
)

// A membership makes all machines of a world the members of one cluster.
type membership struct {
	world *world
	// turn is the load balancer's. moved counts the recipients that were last seen at a home that a move gave them.
	turn, moved atomic.Int64
}

// members is three nodes behind a load balancer, between which an operator keeps moving the recipients.
func members(w *world, random *rand.Rand) {
	c := &membership{world: w}
	w.cluster = c
	w.schedule.everyRound = []strike{{powerCut, oneOf(random, beforeHop, afterHop)}}
	// A rebuilt home has limits of its own, which package cluster tests.
	w.schedule.spared = []kind{restored, wiped}
	settings := &relay.Cluster{Members: map[string]string{}, Tokens: []relay.Secret{token("cluster")}, Partitions: partitions}
	for range 3 {
		m := w.addMachine()
		settings.Members[m.name()] = "http://" + m.config.Listen
		w.useKafka(m, "relay.to."+m.name())
	}
	w.schedule.offer(beforeHop, afterHop, beforeProduce, afterProduce, beforeCommit, afterCommit, afterFencing, afterFetch)

	model := w.machines[0]
	model.config.Cluster, model.config.Retention = settings, new(oneOf(random, time.Second, time.Hour))
	for range 2 + random.IntN(2) {
		in, out := oneOf[wayIn](random, &overHTTP{}, &overHTTP{}, &fromTopic{}), oneOf[wayOut](random, mailbox{}, webhook{}, toTopic{})
		w.addFlow(w.machines[:1], in, out).vary(random)
	}
	for _, m := range w.machines[1:] {
		own := m.config
		m.config = model.config
		m.config.Node, m.config.Listen, m.config.Admin = own.Node, own.Listen, own.Admin
	}
	w.tasks.Go(func() { c.keepMoving(random) })
}

// balance sends each request, and so each retry, to the next member.
func (c *membership) balance(next http.RoundTripper) http.RoundTripper { return balancer{c, next} }

type balancer struct {
	*membership
	next http.RoundTripper
}

// RoundTrip implements http.RoundTripper.
func (b balancer) RoundTrip(r *http.Request) (*http.Response, error) {
	machines := b.world.machines
	r = r.Clone(r.Context())
	r.URL.Host = machines[int(b.turn.Add(1))%len(machines)].config.Listen
	return b.next.RoundTrip(r)
}

func (c *membership) keepMoving(random *rand.Rand) {
	w := c.world
	for w.sleep(between(random, 500*time.Millisecond, 8*time.Second)) && !w.calmed.Load() {
		asked, recipient, to := oneOf(random, w.machines...), oneOf(random, w.flows...).recipient, oneOf(random, w.machines...)
		if node := asked.node(); node != nil {
			asked.act(node, "/v1/admin/cluster/move", map[string]string{"recipient": recipient, "member": to.name()})
		}
	}
}

// backlog names the moves that have not ended, and whatever else a member complains of.
func (c *membership) backlog() (items []string) {
	node := c.world.machines[0].node()
	if node == nil {
		return nil
	}
	var status cluster.Status
	ask(node.AdminHandler(), "", http.MethodGet, "/v1/admin/cluster", nil, &status)
	for _, member := range status.Members {
		if member.Problem != "" || member.Unforwarded > 0 {
			items = append(items, fmt.Sprintf("%s has %d unforwarded: %s", member.Name, member.Unforwarded, member.Problem))
		}
	}
	moved := int64(0)
	for _, home := range status.Homes {
		if home.MovingTo != "" {
			items = append(items, fmt.Sprintf("%s is moving to %s: %s", home.Recipient, home.MovingTo, home.WaitingFor))
		} else if home.Reason == cluster.ByMove {
			moved++
		}
	}
	c.moved.Store(moved)
	return items
}
