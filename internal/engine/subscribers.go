package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// Operator is the party of the operators' own subscriptions, which no agreement limits.
const Operator = store.Operator

// subscriptionLinks begins the names of the links that subscriptions need. It is also the whole name
// of the link that stands for the mailboxes to which only copies go.
const subscriptionLinks = reservedPrefix + "subscription"

// topic is the kind of way for a recipient that has subscriptions and no route. What takes it is
// delivered by being copied, and is retained like any other message.
const topic Kind = "topic"

// A subscriber is a subscription as the rules in force have it. It does not change.
type subscriber struct {
	*store.Subscription
	filter *filter
	// quota is from its party's terms.
	quota int64
	// size is what it counts for in definitionBudget.
	size int
	// ways has one entry for each era.
	ways []way
	// queues are all that may hold its copies.
	queues []store.Queue
	// forbidden is why its party may no longer read the recipient, and revoked that or why a consumer is no longer allowed.
	forbidden, revoked error
	// forbiddenEarlier is why its party may no longer read an earlier recipient. Only the copies from then are withheld.
	forbiddenEarlier error
	// surplus says that it is revoked because older ones fill its party's max.
	surplus bool
}

// A way is how the copies of one era go.
type way struct {
	Route
	copy    store.Copy
	account string
	expiry  time.Duration
	// mailbox is the consumer, if that is one.
	mailbox string
}

// accountOf returns the part of the era's account that is charged for the copies of one sender's messages.
func (w *way) accountOf(sender string) string { return store.RecipientAccount(w.account, sender) }

func (r *rules) newSubscriber(stored *store.Subscription, filter *filter) *subscriber {
	terms := r.subscriberTerms(stored.Party)
	s := &subscriber{Subscription: stored, filter: filter, quota: terms.Quota, size: definitionSize(stored)}
	s.forbidden = r.checkReads(s.Party, s.Recipient)
	s.revoked = s.forbidden
	s.surplus = r.subscribers.surplus[s.Number]
	if s.revoked == nil && s.surplus {
		s.revoked = r.errTooManySubscriptions(s.Party)
	}
	for _, outlet := range s.Outlets {
		s.queues = append(s.queues, outlet.Queue)
		if s.revoked == nil && s.uses(outlet.Queue) {
			s.revoked = r.checkConsumer(s.Party, outlet.Consumer)
		}
	}
	s.queues = append(s.queues, store.Withheld(s.Number))
	for _, era := range s.Eras {
		w := way{copy: store.Copy{Subscription: s.Number, Era: era.Since}, expiry: time.Duration(era.Policy.Expiry)}
		w.account = w.copy.Account()
		w.fixed = era.Queue
		w.Kind, w.Name = splitQueue(era.Queue)
		w.Retry = retryOf(era.Policy.Retry, w.Kind)
		if w.Kind == Mailbox {
			mailbox := r.mailboxOf(w.Name)
			w.mailbox = w.Name
			w.Name, w.Convert = mailbox.Name, mailbox.Convert
			if era.Policy.Retry == (store.Retry{}) {
				w.Retry = mailbox.Retry
			}
		}
		var forbidden error
		if era.EarlierRecipient != "" {
			forbidden = r.checkReads(s.Party, era.EarlierRecipient)
		}
		s.forbiddenEarlier = cmp.Or(s.forbiddenEarlier, forbidden)
		if s.withholds() || forbidden != nil {
			w.fixed = store.Withheld(s.Number)
		}
		s.ways = append(s.ways, w)
	}
	return s
}

func (s *subscriber) uses(queue store.Queue) bool {
	return slices.ContainsFunc(s.Eras, func(era store.Era) bool { return era.Queue == queue })
}

func (s *subscriber) withholds() bool { return s.Paused || s.Discarding || s.revoked != nil }

func (s *subscriber) present() *way { return &s.ways[len(s.ways)-1] }

// usage is the bytes of its unsettled copies.
func (s *subscriber) usage(r store.Reader) (bytes int64) {
	for i := range s.ways {
		bytes += int64(r.Count(store.Usage(s.ways[i].copy.Account())))
	}
	return bytes
}

func (s *subscriber) isFull(r store.Reader) bool { return s.quota > 0 && s.usage(r) >= s.quota }

func retryOf(retry store.Retry, kind Kind) RetryPolicy {
	policy := DefaultRetry(kind)
	policy.NeedsProof = policy.NeedsProof && retry == store.Retry{}
	policy.Attempts, policy.Backoff = retry.Attempts, cmp.Or(retry.Backoff, policy.Backoff)
	policy.Interval = cmp.Or(time.Duration(retry.Interval), policy.Interval)
	policy.MaxInterval = cmp.Or(time.Duration(retry.MaxInterval), max(policy.MaxInterval, policy.Interval))
	if retry.For != nil {
		policy.For = time.Duration(*retry.For)
	}
	return policy
}

// withSubscribersOf takes over what other rules have from the journal, and judges the subscriptions anew.
func (r *rules) withSubscribersOf(other *rules) *rules {
	all := map[uint64]*subscriber{}
	for number, s := range other.subscribers.byNumber {
		all[number] = r.newSubscriber(s.Subscription, s.filter)
	}
	next := r.with(all)
	next.away = other.away
	return next
}

func (e *Engine) loadSubscriptions() error {
	return e.view(func(r store.Reader) {
		rules, all := e.rules(), map[uint64]*subscriber{}
		for _, stored := range r.Subscriptions("") {
			all[stored.Number] = rules.newSubscriber(stored, rules.storedFilter(stored.Filter))
		}
		rules = rules.with(all)
		rules.away = r.Away()
		e.enact(r, rules)
	})
}

// enact puts rules in force. Their links come first: a queue without one is moved without a lock.
func (e *Engine) enact(r store.Reader, rules *rules) {
	for name := range rules.subscribers.links {
		kind, _ := splitQueue(store.Queue(name))
		e.openLink(r, name, linkTerms{kind, DefaultRetry(kind)})
	}
	e.current.Store(rules)
}

// wayOf returns how a copy goes, or nil if its subscription is gone. A settled copy may have outlived its era.
func (r *rules) wayOf(tie *store.Copy) (*subscriber, *way) {
	s := r.subscribers.byNumber[tie.Subscription]
	if s == nil {
		return nil, nil
	}
	for i := range s.ways {
		if s.ways[i].copy.Era == tie.Era {
			return s, &s.ways[i]
		}
	}
	return s, s.present()
}

// mailboxOf returns the settings of a mailbox, whether or not a route leads to it.
func (r *rules) mailboxOf(name string) *Route {
	if route := r.match(name); route != nil && route.Kind == Mailbox {
		return route
	}
	return &unroutedMailbox
}

var unroutedMailbox = Route{Kind: Mailbox, Name: subscriptionLinks, Lease: DefaultLease, Retry: DefaultRetry(Mailbox)}

func (r *rules) subscriberTerms(party string) SubscriberTerms {
	if agreed, known := r.Parties[party]; known {
		return agreed.Subscriptions
	}
	return r.Subscribing.Defaults
}

func (r *rules) checkReads(party, recipient string) error {
	if party != Operator && !r.mayRead(party, recipient) {
		return hop.Errorf(hop.Forbidden, "party %q may not read what is sent to %.200q", party, recipient)
	}
	return nil
}

func (r *rules) checkConsumer(party string, consumer link.Consumer) error {
	name := consumer.Mailbox
	if name == "" {
		return r.Subscribing.Check(party, consumer)
	}
	if !r.hasReader(name) {
		return hop.Errorf(hop.Forbidden, "no party may read the mailbox %.200q", name)
	}
	// Copies bear their senders' names, so putting them in another party's mailbox takes an explicit right.
	allowed := name == party || r.agreements[name] == nil
	if list := r.subscriberTerms(party).Mailboxes; len(list) > 0 {
		allowed = list.Match(name)
	}
	if party != Operator && (!allowed || !r.mayRead(party, name)) {
		return hop.Errorf(hop.Forbidden, "the agreement of party %q does not allow the mailbox %.200q as a consumer", party, name)
	}
	return nil
}
