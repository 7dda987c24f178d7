package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

// A member of a cluster is two engines. Its front accepts for every recipient, and its home serves some.
type role string

const (
	alone role = ""
	front role = "front"
	home  role = "home"
)

const (
	// Cluster is the peer that stands for all homes at a front, and for all fronts at a home. A home
	// also has a source of that name, which is its reading of Kafka.
	Cluster = reservedPrefix + "cluster"
	// OwnFront is the webhook link by which a home gives the replies that it makes to its member's front.
	OwnFront = reservedPrefix + "front"

	// frontRetention serves the repeat of a request that waited for a reply. Replays are the home's.
	frontRetention = time.Minute
	// orderPatience is how long a sender is kept waiting for its message to be in Kafka.
	orderPatience = 5 * time.Second
)

// Front returns the configuration of a member's front. admit is its one route's.
func (c Config) Front(admit func(*hop.Envelope) error) Config {
	route := Route{To: "*", Kind: PeerLink, Name: Cluster, Retention: frontRetention, Retry: DefaultRetry(PeerLink), Admit: admit}
	for _, own := range c.Routes {
		route.Retention = min(route.Retention, own.Retention)
	}
	c.Routes = []Route{route}
	return c.as(front, Peer{})
}

// Home returns the configuration of a member's home. The fronts have checked the senders' rights.
func (c Config) Home() Config {
	c.Sources = map[string]pattern.List{Cluster: nil}
	return c.as(home, Peer{MaySendAs: pattern.List{"*"}, MaySendTo: pattern.List{"*"}})
}

func (c Config) as(role role, cluster Peer) Config {
	cluster.Retry = DefaultRetry(PeerLink)
	peers := map[string]Peer{Cluster: cluster}
	maps.Copy(peers, c.Peers)
	c.role, c.Peers = role, peers
	return c
}

func (c *Config) isOpen() bool {
	_, clustered := c.Peers[Cluster]
	return len(c.Parties) == 0 && (len(c.Peers) == 0 || len(c.Peers) == 1 && clustered)
}

// Behind names one of the nodes that a peer stands for, wherever outcomes are owed.
func Behind(peer, node string) string { return peer + "/" + node }

// peerOf undoes Behind, and leaves a plain peer's name as it is.
func peerOf(via string) string {
	peer, _, _ := strings.Cut(via, "/")
	return peer
}

// OwedBehind returns, for each node behind a peer, the position of the last outcome that it was owed,
// and a channel that is closed when any may be owed more.
func (e *Engine) OwedBehind(peer string) (last map[string]uint64, more <-chan struct{}, err error) {
	more = e.links.get(linkName(PeerLink, peer)).owed.Wait()
	err = e.view(func(r store.Reader) { last = r.LastOwed(Behind(peer, "")) })
	return last, more, err
}

// OldestLot returns the lowest link.Request.Lot of which anything is unsettled, or zero.
func (e *Engine) OldestLot() (lot uint64, err error) {
	err = e.view(func(r store.Reader) { lot = r.OldestLot() })
	return lot, err
}

// IsUsed reports whether the store has ever held a message or a subscription.
func (e *Engine) IsUsed() (used bool, err error) {
	err = e.view(func(r store.Reader) { used = r.Count(store.Positions) > 0 })
	return used, err
}

// Audiences returns the recipients that have subscriptions, and the mailboxes that their copies go to.
func (e *Engine) Audiences() (recipients, mailboxes []string) {
	s := e.rules().subscribers
	return slices.Sorted(maps.Keys(s.byRecipient)), slices.Sorted(maps.Keys(s.mailboxes))
}

// NamedRecipients returns, in no order, the names that parties, routes and subscriptions spell out.
func (e *Engine) NamedRecipients() []string {
	rules := e.rules()
	recipients, mailboxes := e.Audiences()
	return slices.Concat(slices.Collect(maps.Keys(rules.Parties)), slices.Collect(maps.Keys(rules.exact)), recipients, mailboxes)
}

// Routable reports why this engine's routes would refuse a message. It waits for nothing.
func (e *Engine) Routable(envelope *hop.Envelope) error {
	route, err := e.rules().destination(&store.Record{Envelope: hop.Envelope{To: envelope.To}})
	if err != nil {
		return err
	}
	return route.admit(envelope)
}

// awaitOrder holds back a front's receipts for unnumbered messages of a group until Kafka has them.
// The sender's next one may go to another member, and only Kafka can put the two in order.
func (e *Engine) awaitOrder(ctx context.Context, arrivals []arrival, receipts []hop.Receipt) error {
	patience := orderPatience
	if e.links.get(linkName(PeerLink, Cluster)).status().Health != Up {
		patience = 0
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for i := range slices.Backward(arrivals) {
		record, receipt := &arrivals[i].record, &receipts[i]
		if record.Envelope.Group == "" || record.Envelope.Sequence != 0 || receipt.State != hop.Stored {
			continue
		}
		status, err := e.Await(ctx, Ref{From: receipt.From, ID: receipt.ID}, WaitForwarded)
		if err != nil {
			return err
		}
		if receipt.State = status.State; status.State == hop.Stored {
			return &link.MessageError{Index: i, Err: hop.Errorf(hop.Unavailable,
				"message %q is stored, but has no place in its group until Kafka has it; send it again with that id before the group's next", receipt.ID)}
		}
	}
	return nil
}

// answerKind begins the id under which a home keeps a reply for its front. The reply may come back
// to this home, which must not take it for a repeat.
const answerKind = "answer"

// Replies returns the courier of a home's link OwnFront. e is that front.
func (e *Engine) Replies() link.Courier { return replyCourier{e} }

type replyCourier struct{ front *Engine }

func (r replyCourier) Carry(ctx context.Context, m *link.Message) link.Result {
	switch err := r.front.takeReply(ctx, m); {
	case err == nil:
		return link.Result{Verdict: link.Done}
	case hop.CodeOf(err) == hop.Damaged:
		return link.Result{Verdict: link.Refuse, Code: hop.Damaged, Reason: asError(err).Detail}
	default:
		return link.Result{Verdict: link.Down, Reason: err.Error()}
	}
}

func (e *Engine) takeReply(ctx context.Context, m *link.Message) error {
	source, err := m.Payload.Open(0)
	if err != nil {
		return err
	}
	defer source.Close()
	payload, release, err := e.Spool(ctx, source, m.Payload.Size())
	if err != nil {
		return fmt.Errorf("copying a reply: %w", err)
	}
	defer release()
	record := store.Record{Envelope: m.Envelope}
	record.Envelope.ID = replyKind + strings.TrimPrefix(m.ID, answerKind)
	if err := attach(&record, payload); err != nil {
		return err
	}
	return e.update(ctx, func(c *change) error {
		if terms := c.rules.terms(m.To, m.From); terms.Quota > 0 {
			record.Account = terms.accountOf(m.To)
		}
		c.create(record)
		return nil
	})
}
