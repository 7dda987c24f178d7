package sim

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
	"github.com/relay/relay/relay"
)

const (
	leaseTime   = 2 * time.Second
	pullWait    = 15 * time.Second
	callTimeout = 5 * time.Second
)

func (w *world) partner(of *machine, party string) *partner.Client {
	client := partner.New("http://"+of.config.Listen, string(token(party)))
	transport := &http.Transport{
		MaxIdleConnsPerHost: 16,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return w.network.dial(ctx, nil, address)
		},
	}
	client.HTTP = &http.Client{Timeout: pullWait + callTimeout, Transport: transport}
	if w.cluster != nil {
		client.HTTP.Transport = w.cluster.balance(transport)
	}
	return client
}

// overHTTP posts each message until it has a receipt.
type overHTTP struct {
	post func(context.Context, workload.Message) error
}

func (*overHTTP) String() string { return "HTTP" }
func (*overHTTP) numbers() bool  { return true }

func (o *overHTTP) configure(f *flow) {
	o.post = f.world.partner(f.first(), f.sender).To(f.recipient)
	f.world.schedule.offer(beforeIntake, beforeReceipt, afterReceipt)
}

func (o *overHTTP) send(ctx context.Context, m workload.Message) error { return o.post(ctx, m) }

// A mailbox has two readers, who take their time and let some leases run out.
type mailbox struct{}

func (mailbox) String() string { return "mailbox" }

func (mailbox) configure(f *flow, route *relay.Route) {
	route.Mailbox = &relay.MailboxLink{}
	f.last().config.Parties[f.recipient] = relay.Party{Tokens: []relay.Secret{token(f.recipient)}}
	f.world.schedule.offer(afterLease, beforeAck, afterAck)
}

func (mailbox) receive(f *flow) { readMailbox(f, f.last()) }

func readMailbox(f *flow, at *machine) {
	for _, most := range []int{2, 20} {
		box := partner.Mailbox{Client: f.world.partner(at, f.recipient), Name: f.recipient, Max: most, Lease: leaseTime}
		random := stream(f.plan.Seed, uint64(most))
		f.world.tasks.Go(func() {
			for f.world.ctx.Err() == nil {
				if err := readLease(f, box, random); err != nil {
					f.world.problem("%s cannot read its mailbox: %w", f.recipient, err)
					return
				}
			}
		})
	}
}

func readLease(f *flow, box partner.Mailbox, random *rand.Rand) error {
	offered := f.history.Pulling()
	lease, messages, err := box.Pull(f.world.ctx, pullWait)
	if err != nil || len(messages) == 0 {
		return err
	}
	var taken []workload.Message
	var refusals []partner.Refusal
	held := map[string]bool{}
	for _, m := range messages {
		switch m = f.restore(m); {
		case held[m.Group]:
			offered(m)
		case f.refuses(m.ID):
			offered(m)
			held[m.Group], refusals = m.Group != "", append(refusals, partner.Refusal{From: f.sender, ID: m.ID})
		default:
			f.world.story.detail("%s is offered under lease %s", m.ID, lease)
			taken = append(taken, m)
		}
	}
	settle := offered(taken...)
	if f.abandons && len(refusals) > 0 {
		f.abandoned.Add(1)
		return nil
	}
	if random.IntN(12) == 0 {
		return nil
	}
	f.world.sleep(between(random, 0, 300*time.Millisecond))
	settled, err := box.Ack(f.world.ctx, lease, refusals...)
	if settled {
		f.world.story.detail("lease %s is settled", lease)
		settle()
	}
	return err
}

// A webhook answers 400 to what it refuses.
type webhook struct{}

func (webhook) String() string { return "webhook" }

func (webhook) configure(f *flow, route *relay.Route) {
	route.Webhook = &relay.WebhookLink{URL: relay.Secret("http://" + f.recipient + ":80/"), Proxy: "none", Timeout: callTimeout}
	route.Retry = relay.Retry{Attempts: 2, Interval: 200 * time.Millisecond, Probe: 2 * time.Second}
	f.world.schedule.offer(beforeCall, afterCall)
}

func (webhook) receive(f *flow) {
	var handled sync.Map
	f.world.serve(f.recipient+":80", func(answer http.ResponseWriter, call *http.Request) {
		payload, err := io.ReadAll(call.Body)
		if f.badSender != nil && f.badSender.answers(answer, call) {
			return
		}
		id := call.Header.Get("Relay-Id")
		if err != nil || f.refuses(id) {
			answer.WriteHeader(http.StatusBadRequest)
			return
		}
		// The node does not answer for when a copy arrives that the network held up or made, nor for
		// a call that outlived its only record.
		_, again := handled.LoadOrStore(id, true)
		if call.Header.Get(lateHeader) == "" || !again && !f.history.IsExcused(id, workload.MayVanish) {
			f.world.story.detail("%s is called in", id)
			f.history.Called(workload.Message{ID: id, Group: call.Header.Get("Relay-Group"), Payload: payload})
		}
	})
}

// serve runs a webhook's receiver until the run ends.
func (w *world) serve(address string, handler http.HandlerFunc) {
	server, socket := &http.Server{Handler: handler}, w.network.listen(nil, address, httpProtocol{})
	context.AfterFunc(w.ctx, func() { _ = server.Close() })
	w.tasks.Go(func() {
		if err := server.Serve(socket); !errors.Is(err, http.ErrServerClosed) {
			w.problem("the webhook at %s: %w", address, err)
		}
	})
}
