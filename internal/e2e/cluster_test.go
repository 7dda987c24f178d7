//go:build real

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/nginx"
	"github.com/relay/relay/internal/testkit/nodeproc"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

const clusterConfig = `
kafka: {brokers: [%q]}
cluster:
  token: the-token-of-the-members
  members: {a: "http://%s", b: "http://%s", c: "http://%s"}
  homes: {erp: a, shop: b, crm: c}
parties:
  acme: {token: the-token-of-acme, may_send_to: ["*"]}
  reader: {token: the-token-of-the-reader, may_read: ["*"]}
`

var recipients = []string{"erp", "shop", "crm"}

// A clusterRun is three members behind nginx, which gives each request, and so each retry, to the next.
type clusterRun struct {
	*run
	kafka        *kafkatest.Cluster
	members      map[string]*nodeproc.Node
	acme, reader *partner.Client
}

func TestClusterDeliversOnceAndInOrderThroughKillsAndMoves(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "nginx", "nginx-light")
	c := clusterRun{kafka: kafkatest.Start(t, kafkatest.Options{}), members: map[string]*nodeproc.Node{}}
	addresses := []string{testkit.Address(t), testkit.Address(t), testkit.Address(t)}
	config := fmt.Sprintf(clusterConfig, c.kafka.Addrs[0], addresses[0], addresses[1], addresses[2])
	var urls []string
	for i, name := range []string{"a", "b", "c"} {
		c.members[name] = nodeproc.Start(t, nodeproc.Options{Config: config, Address: addresses[i], Args: []string{"--node", name}})
		urls = append(urls, c.members[name].URL)
	}
	balancer, err := nginx.Balance(t.Context(), t.TempDir(), urls...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(balancer.Kill)
	c.acme, c.reader = partner.New(balancer.URL, "the-token-of-acme"), partner.New(balancer.URL, "the-token-of-the-reader")

	for i, part := range []struct {
		name string
		test func(clusterRun)
	}{{"many messages", clusterRun.manyMessages}, {"a member is down", clusterRun.memberDown}, {"Kafka is down", clusterRun.kafkaDown}} {
		if !t.Run(part.name, func(t *testing.T) {
			c.run = newRun(t)
			c.plan.Seed += uint64(i)
			part.test(c)
		}) {
			return
		}
	}
}

func (c clusterRun) read() {
	for _, name := range recipients {
		mailbox := partner.Mailbox{Client: c.reader, Name: name, Max: pullSize(), Lease: 3 * time.Second}
		c.background(func() error { return mailbox.Read(c.ctx, c.history) })
	}
}

func (c clusterRun) manyMessages() {
	count := 2 * messages
	c.read()
	faults := []func(){
		func() { c.kill("a") },
		func() { c.move("erp", "b", "") },
		func() { c.kill("b") },
		func() { c.kill("c") },
		func() { c.move("shop", "c", "b") },
		func() { c.kill("a") },
		func() { c.move("erp", "a", "a") },
		func() { c.kill("c") },
	}
	perRound := count / len(faults)
	for round, fault := range faults {
		span := workload.Span{From: round * perRound, To: (round + 1) * perRound}
		wait := c.background(func() error { return c.send(span) })
		c.must(testkit.Await(c.ctx, func() bool { return c.acknowledged() >= span.From+perRound/4 }))
		fault()
		wait()
	}
	c.finish(count)
	if delivered := c.awaitCount("delivered", count); delivered != count {
		c.t.Errorf("the cluster lists %d messages as delivered", delivered)
	}
	if c.t.Logf("senders repeated %d requests", c.acme.Retries()); c.acme.Retries() == 0 {
		c.t.Error("no kill met a sender")
	}
}

// send gives each group a client. A quarter of them send singly, and the others in batches, half of those with numbers.
// Every eleventh request is made again, as if its answer had been lost. At either volume that meets each kind of client.
func (c clusterRun) send(span workload.Span) error {
	clients, ctx := errgroup.WithContext(c.ctx)
	for group := range groups {
		clients.Go(func() error {
			size, numbered := []int{1, 5, 25, 25}[group%4], group%4 == 3
			var batch []workload.Message
			for number, requests := span.From+group, group; number < span.To; number += groups {
				m := c.plan.Message(number)
				if numbered {
					m.Sequence = uint64(number/groups + 1)
				}
				if batch = append(batch, m); len(batch) < size && number+groups < span.To {
					continue
				}
				if err := c.post(ctx, recipients[group%len(recipients)], requests%11 == 0, batch...); err != nil {
					return err
				}
				batch, requests = nil, requests+1
			}
			return nil
		})
	}
	return clients.Wait()
}

func (c clusterRun) post(ctx context.Context, to string, twice bool, messages ...workload.Message) error {
	send := func() error { return c.acme.SendBatch(ctx, to, messages) }
	if len(messages) == 1 {
		send = func() error { return c.acme.To(to)(ctx, messages[0]) }
	}
	for _, m := range messages {
		c.history.Sent(m)
	}
	if err := send(); err != nil {
		return err
	}
	for _, m := range messages {
		c.history.Acknowledged(m.ID)
	}
	if twice {
		return send()
	}
	return nil
}

func (c clusterRun) kill(member string) {
	c.t.Helper()
	acknowledged, received := c.history.Progress()
	c.must(c.members[member].Crash(c.ctx))
	c.t.Logf("killed %s with %d acknowledged and %d received", member, acknowledged, received)
}

// move kills the victim, if there is one, once the move has begun. It then runs the command again.
func (c clusterRun) move(recipient, to, victim string) {
	c.t.Helper()
	move := func() error {
		_, err := c.command("c", "move", recipient, to)
		return err
	}
	if victim != "" {
		wait := c.background(move)
		c.must(testkit.Await(c.ctx, func() bool {
			homes := c.status("c", recipient).Homes
			return len(homes) == 1 && (homes[0].MovingTo == to || homes[0].Member == to)
		}))
		c.t.Logf("%+v", c.status("c", recipient).Homes)
		c.kill(victim)
		wait()
	}
	c.must(move())
	acknowledged, received := c.history.Progress()
	c.t.Logf("moved %s to %s with %d acknowledged and %d received", recipient, to, acknowledged, received)
}

func (c clusterRun) command(at string, args ...string) ([]byte, error) {
	binary, err := nodeproc.Binary()
	if err != nil {
		return nil, err
	}
	output, err := exec.CommandContext(c.ctx, binary, append([]string{"cluster", "--admin", c.members[at].AdminURL}, args...)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("relay cluster %q: %w: %s", args, err, exit.Stderr)
	}
	return output, err
}

type clusterStatus struct {
	Members []struct {
		Problem                   string
		Unforwarded, Lag, Backlog int
	}
	Homes []struct {
		Member   string
		MovingTo string `json:"moving_to"`
	}
}

// status is empty if the member gives none.
func (c clusterRun) status(at string, recipient ...string) (status clusterStatus) {
	output, _ := c.command(at, append([]string{"status", "--json"}, recipient...)...)
	_ = json.Unmarshal(output, &status)
	return status
}

// finish judges the run once nothing is left anywhere, so that a late repeat is seen too.
func (c clusterRun) finish(count int) {
	c.t.Helper()
	c.awaitReceived(count)
	c.must(testkit.Await(c.ctx, func() bool {
		members := c.status("a").Members
		for _, m := range members {
			if m.Problem != "" || m.Unforwarded+m.Lag+m.Backlog > 0 {
				return false
			}
		}
		return len(members) > 0
	}))
	c.judge(count)
}

func (c clusterRun) awaitCount(state string, want int) (count int) {
	c.t.Helper()
	var err error
	c.must(testkit.Await(c.ctx, func() bool {
		count, err = c.acme.Count(c.ctx, state)
		return err != nil || count >= want
	}))
	c.must(err)
	return count
}

// sendOne sends the message with a number to a recipient, as one of a group of its own or, without one, of none.
func (c clusterRun) sendOne(number int, to, group string, sequence uint64) {
	c.t.Helper()
	m := c.plan.Message(number)
	m.Group, m.Sequence = group, sequence
	c.must(c.post(c.ctx, to, false, m))
}

func (c clusterRun) memberDown() {
	c.members["a"].Kill()
	const each = 6
	for number := range each * len(recipients) {
		to := recipients[number/each]
		c.sendOne(number, to, "while a is down, to "+to, 0)
	}
	c.must(c.members["a"].Restart(c.ctx))
	c.read()
	c.finish(each * len(recipients))
}

func (c clusterRun) kafkaDown() {
	c.kafka.Stop()
	c.kill("b")
	const each = 6
	for i := range each {
		c.sendOne(2*i, recipients[i/2], "", 0)
		c.sendOne(2*i+1, "erp", "while Kafka is down", uint64(i+1))
	}
	c.must(c.kafka.Restart(c.ctx))
	c.read()
	c.finish(2 * each)
}
