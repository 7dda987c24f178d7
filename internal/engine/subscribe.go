package engine

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// Bounds on what is kept in memory, and on what one message can cost.
const (
	maxSubscriptions = 10_000
	maxAudience      = 1000
)

// handoverPatience is how long a change waits for its copies to move. The rest move in the background.
const handoverPatience = 2 * time.Second

// A SubscriptionRef names a subscription. Names are per party.
type SubscriptionRef struct{ Party, Name string }

// A SubscriptionChange is who changes which subscription, and on what condition.
type SubscriptionChange struct {
	SubscriptionRef
	// Actor is for the log of actions.
	Actor string
	// ByParty says that the party itself asks, and not an operator.
	ByParty bool
	// Expects, if set, must accept the subscription's tag, which is "" if there is none.
	Expects func(tag string) bool
}

func tagOf(s *store.Subscription) string { return fmt.Sprintf("%d.%d", s.Number, s.Version) }

func errUnknownSubscription(ref SubscriptionRef) error {
	return hop.Errorf(hop.NotFound, "party %.200q has no subscription named %.200q", ref.Party, ref.Name)
}

// subscriberNamed returns a subscription that is not deleted, or nil.
func (c *change) subscriberNamed(ref SubscriptionRef) (found *subscriber) {
	for _, stored := range c.Subscriptions("", ref.Party, ref.Name) {
		if !stored.Deleted {
			found = c.rules.subscribers.byNumber[stored.Number]
		}
	}
	return found
}

// subscriberOf returns the subscription that a change is about, or nil.
func (c *change) subscriberOf(asked SubscriptionChange) (found *subscriber, err error) {
	tag := ""
	if found = c.subscriberNamed(asked.SubscriptionRef); found != nil {
		if tag = tagOf(found.Subscription); found.Arriving || c.rules.away[found.Recipient] {
			return nil, errMoving(found.Recipient)
		}
	}
	if asked.Expects != nil && !asked.Expects(tag) {
		return nil, hop.Errorf(hop.PreconditionFailed, "the subscription is not as the request expects; read it again")
	}
	return found, nil
}

// putSubscription stores a subscription and puts it in force, or forgets one that is deleted and has no copy left.
func (c *change) putSubscription(stored *store.Subscription, filter *filter) *subscriber {
	s := c.rules.newSubscriber(prune(c.Reader, stored), filter)
	if s.isSpent(c.Reader) {
		c.DeleteSubscription(stored)
		c.rules = c.rules.replacing(s.Number, nil)
	} else {
		c.PutSubscription(s.Subscription)
		c.rules = c.rules.replacing(s.Number, s)
	}
	return s
}

func (c *change) logSubscription(asked SubscriptionChange, verb string, s *subscriber, detail string) {
	action := Action{Subscription: s.Party + "/" + s.Name, To: s.Recipient, Detail: detail}
	if asked.ByParty {
		action.Owner = c.rules.actionOwner(s.Party, "")
	}
	c.logAction(asked.Actor, verb, action)
}

// Subscribe creates or changes a subscription, at one point in the journal. A definition that it
// already has changes nothing, so the request can be repeated.
func (e *Engine) Subscribe(ctx context.Context, asked SubscriptionChange, d Definition) (status SubscriptionStatus, created bool, err error) {
	if !subscriptionName.MatchString(asked.Name) {
		return status, false, errInvalid("a subscription's name has up to 128 letters, digits, dots, hyphens and underscores")
	}
	if err := checkName("the party", asked.Party); err != nil {
		return status, false, err
	}
	if err := d.validate(); err != nil {
		return status, false, err
	}
	filter := e.rules().newFilter(d.Filter)
	if err := filter.fault(); err != nil {
		return status, false, err
	}
	var before, after *subscriber
	err = e.updateForCaller(ctx, func(c *change) (err error) {
		if before, err = c.subscriberOf(asked); err == nil {
			after, err = c.subscribe(asked, before, d, filter)
		}
		return err
	})
	if err != nil {
		return status, false, err
	}
	if before != nil && after != before {
		e.follow(ctx, after, takesOver(after.Eras, before.Eras))
	}
	err = e.view(func(r store.Reader) { status = e.subscriptionStatus(r, after) })
	return status, before == nil, err
}

func (c *change) subscribe(asked SubscriptionChange, before *subscriber, d Definition, filter *filter) (_ *subscriber, err error) {
	stored, was := store.Subscription{Party: asked.Party, Name: asked.Name}, Definition{Continuity: Continuity{}}
	if before != nil {
		stored, was = *before.Subscription, definitionOf(before.Subscription)
	}
	if d.Continuity == nil {
		d.Continuity = was.Continuity
	}
	if d.Consumer, err = withSecretsOf(was.Consumer.Webhook, d.Consumer); err != nil {
		return nil, err
	}
	if c.rules.role == front {
		return nil, hop.Errorf(hop.Conflict, "a member's front has no subscriptions: they are at their recipient's home")
	}
	if err := cmp.Or(c.rules.checkReads(asked.Party, d.Recipient), c.rules.checkPresent(d.Recipient)); err != nil {
		return nil, err
	}
	if err := c.rules.checkConsumer(asked.Party, d.Consumer); err != nil {
		return nil, err
	}
	if reflect.DeepEqual(d, was) {
		return before, nil
	}
	if before != nil && before.surplus {
		return nil, c.rules.errTooManySubscriptions(asked.Party)
	}
	if asked.ByParty && before != nil && !reflect.DeepEqual(d.Consumer, was.Consumer) && c.hasPausedWebhook(before) {
		return nil, hop.Errorf(hop.Forbidden, "an operator has paused this subscription's webhook, and its copies may go nowhere else until that ends")
	}
	// No change can let these copies out, and the party is told so.
	if before != nil && before.forbidden != nil && waitingFor(c.Reader, before.Number) > 0 {
		return nil, hop.Errorf(hop.Conflict, "copies wait that the party may no longer read: delete the subscription with waiting=discard, and create it anew")
	}
	// This comes after the comparison, so that one which an earlier release has stored can be put again.
	if d.Consumer.Kafka != nil && d.Policy.Retry != (store.Retry{}) {
		return nil, errInvalid("policy.retry has no effect on a Kafka consumer, whose link tries for ever; policy.expiry limits the wait")
	}
	if d.Recipient != was.Recipient && len(c.rules.subscribers.byRecipient[d.Recipient]) >= maxAudience {
		return nil, hop.Errorf(hop.Conflict, "%q has %d subscriptions, which is the limit", d.Recipient, maxAudience)
	}
	if before == nil {
		if err := c.rules.checkCount(c.Reader, asked.Party); err != nil {
			return nil, err
		}
		stored.Number = c.Add(store.SubscriptionNumbers, 1)
	}
	next := prune(c.Reader, nextVersion(stored, d, store.CutOver{Position: c.Add(store.Positions, 1), At: c.now.Time()}))
	if err := checkOutlets(next); err != nil {
		return nil, err
	}
	if err := c.rules.checkDefinitionRoom(before, next); err != nil {
		return nil, err
	}
	if asked.Party == Operator && c.rules.hasReader(d.Recipient) {
		next.HadReader = true
	}
	s := c.putSubscription(next, filter)
	c.logSubscription(asked, "subscribe", s, fmt.Sprintf("version %d, from position %d", s.Version, s.CutOver.Position))
	return s, nil
}

// checkCount counts the deleted subscriptions whose copies still wait, or deleting would lift the quota.
func (r *rules) checkCount(in store.Reader, party string) error {
	own := 0
	for _, s := range r.subscribers.byParty[party] {
		if !r.isLeftOver(in, s.Subscription) {
			own++
		}
	}
	if party != Operator && own >= r.subscriberTerms(party).Max {
		return r.errTooManySubscriptions(party)
	}
	if len(r.subscribers.byNumber) >= maxSubscriptions {
		return hop.Errorf(hop.Conflict, "the node has %d subscriptions, which is the limit", maxSubscriptions)
	}
	return nil
}

func (r *rules) errTooManySubscriptions(party string) error {
	return hop.Errorf(hop.Forbidden, "the agreement of party %q allows %d subscriptions", party, r.subscriberTerms(party).Max)
}

// follow lets the caller of a change see its copies where they belong. The change stands whatever happens here.
func (e *Engine) follow(ctx context.Context, s *subscriber, retryNow bool) {
	ctx, cancel := context.WithTimeout(ctx, handoverPatience)
	defer cancel()
	_, err := e.tidy(ctx, s.Number)
	if err == nil && retryNow {
		err = e.eachHeldLane(ctx, s.Number, (*change).hasten)
	}
	e.warn(ctx, err, "moving a subscription's copies")
}

// PauseSubscription has a subscription's copies wait, or go out again. It goes on making them.
// Resuming also tries at once what waits for a retry, and a webhook that had said it was gone.
func (e *Engine) PauseSubscription(ctx context.Context, asked SubscriptionChange, paused bool) (status SubscriptionStatus, err error) {
	var chosen []*subscriber
	err = e.updateForCaller(ctx, func(c *change) error {
		present, err := c.subscriberOf(asked)
		if err != nil {
			return err
		}
		if !paused {
			chosen = c.endedWhilePaused(asked)
		}
		if present != nil {
			if !paused && !asked.mayResume(present.Subscription) {
				return hop.Errorf(hop.Forbidden, "an operator has paused this subscription, and only an operator can resume it")
			}
			chosen = append(chosen, present)
		}
		if len(chosen) == 0 {
			return errUnknownSubscription(asked.SubscriptionRef)
		}
		for i, s := range chosen {
			chosen[i] = c.setPaused(asked, s, paused)
		}
		return nil
	})
	if err != nil {
		return status, err
	}
	for _, s := range chosen {
		e.follow(ctx, s, !paused)
	}
	return status, e.view(func(r store.Reader) { status = e.subscriptionStatus(r, chosen[len(chosen)-1]) })
}

func (asked SubscriptionChange) mayResume(s *store.Subscription) bool {
	return !asked.ByParty || !s.PausedByOperator
}

// endedWhilePaused returns the subscriptions of a name that a party's removal has ended, and that the caller may resume.
func (c *change) endedWhilePaused(asked SubscriptionChange) (ended []*subscriber) {
	for _, stored := range c.Subscriptions("", asked.Party, asked.Name) {
		if stored.Deleted && stored.Paused && !stored.Arriving && asked.mayResume(stored) {
			ended = append(ended, c.rules.subscribers.byNumber[stored.Number])
		}
	}
	return ended
}

func (c *change) setPaused(asked SubscriptionChange, s *subscriber, paused bool) *subscriber {
	next := *s.Subscription
	next.Paused = paused
	next.PausedByOperator = paused && (s.PausedByOperator || !asked.ByParty)
	if next.Paused != s.Paused || next.PausedByOperator != s.PausedByOperator {
		s = c.putSubscription(&next, s.filter)
	}
	if paused {
		c.logSubscription(asked, "pause", s, "")
	} else {
		c.logSubscription(asked, "resume", s, "")
		c.resumeWebhooks(s)
	}
	return s
}

// hasPausedWebhook reports whether an operator has paused the link of one of a subscription's webhooks.
func (c *change) hasPausedWebhook(s *subscriber) bool {
	for _, outlet := range s.Outlets {
		if state := c.Link(string(outlet.Queue)); outlet.Consumer.Webhook != nil && state.Paused && !state.Stopped {
			return true
		}
	}
	return false
}

// resumeWebhooks leaves alone what an operator has paused, or has to look at.
func (c *change) resumeWebhooks(s *subscriber) {
	for _, outlet := range s.Outlets {
		name := string(outlet.Queue)
		if state := c.Link(name); outlet.Consumer.Webhook != nil && (!state.Paused || state.Stopped && !strings.HasSuffix(state.Reason, mayRepeat)) {
			c.engine.links.get(name).set(c, store.Link{Since: c.now}, true)
		}
	}
}

// A Deletion says what deleting a subscription did.
type Deletion struct {
	CutOver store.CutOver `json:"cut_over"`
	// Waiting counts the copies that are still to be delivered, and Discarded those that are not.
	Waiting   uint64 `json:"waiting"`
	Discarded uint64 `json:"discarded"`
}

// Unsubscribe ends a subscription. The copies that wait are still delivered, unless discard is set.
// With discard it also takes those of earlier subscriptions of that name.
func (e *Engine) Unsubscribe(ctx context.Context, asked SubscriptionChange, discard bool) (deletion Deletion, err error) {
	var ended []*subscriber
	err = e.updateForCaller(ctx, func(c *change) error {
		present, err := c.subscriberOf(asked)
		if err != nil {
			return err
		}
		// The party could put it again at once, and that one would run.
		if asked.ByParty && present != nil && (present.PausedByOperator || c.hasPausedWebhook(present)) {
			return hop.Errorf(hop.Forbidden, "an operator has paused this subscription or its webhook, and until that ends only an operator can delete it")
		}
		deletion.CutOver = store.CutOver{Position: c.Add(store.Positions, 1), At: c.now.Time()}
		for _, stored := range c.Subscriptions("", asked.Party, asked.Name) {
			if stored.Discarding || stored.Deleted && !discard || asked.ByParty && c.rules.isLeftOver(c.Reader, stored) {
				continue
			}
			s, waiting := c.rules.subscribers.byNumber[stored.Number], waitingFor(c.Reader, stored.Number)
			detail := "%d waiting copies are still delivered"
			switch {
			case discard:
				deletion.Discarded, detail = deletion.Discarded+waiting, "%d waiting copies are discarded"
			case waiting > 0 && (s.withholds() || s.forbiddenEarlier != nil):
				return hop.Errorf(hop.Conflict, "%d copies wait and cannot go out: let the subscription deliver them, or delete it with waiting=discard", waiting)
			default:
				deletion.Waiting = waiting
			}
			stored.Deleted, stored.Discarding, stored.Paused = true, discard, false
			c.logSubscription(asked, "unsubscribe", s, fmt.Sprintf(detail, waiting))
			ended = append(ended, c.putSubscription(stored, s.filter))
		}
		if len(ended) == 0 {
			return errUnknownSubscription(asked.SubscriptionRef)
		}
		return nil
	})
	if err != nil {
		return Deletion{}, err
	}
	for _, s := range ended {
		e.follow(ctx, s, false)
	}
	return deletion, nil
}

// A ConsumerLink is a webhook or Kafka link that a subscription needs.
type ConsumerLink struct {
	Kind Kind
	// Name is never used again, and always stands for the same Consumer.
	Name     string
	Party    string
	Consumer link.Consumer
}

// ConsumerLinks returns the links whose transports the caller is to run, and a channel that is closed
// when they may have changed. The engine knows each until CloseConsumerLinks.
func (e *Engine) ConsumerLinks() (links []ConsumerLink, changed <-chan struct{}) {
	changed = e.enacted.Wait()
	for _, s := range e.rules().subscribers.byNumber {
		for _, outlet := range s.Outlets {
			if kind, name := splitQueue(outlet.Queue); kind != Mailbox && outlet.Consumer != (link.Consumer{}) {
				links = append(links, ConsumerLink{kind, name, s.Party, outlet.Consumer})
			}
		}
	}
	return links, changed
}

// CloseConsumerLinks forgets the links that no subscription needs, other than those that still run.
func (e *Engine) CloseConsumerLinks(ctx context.Context, running []ConsumerLink) error {
	return e.update(ctx, func(c *change) error {
		var closed []string
		e.closeLinks(func(name string) bool {
			unused := isConsumerLink(name) && c.rules.subscribers.links[name] == 0 &&
				!slices.ContainsFunc(running, func(l ConsumerLink) bool { return linkName(l.Kind, l.Name) == name })
			if unused {
				closed = append(closed, name)
			}
			return unused
		})
		for _, name := range closed {
			// Only the link of the mailboxes can come back, and an operator's pause with it.
			if name != linkName(Mailbox, subscriptionLinks) {
				c.DeleteLink(name)
			}
		}
		return nil
	})
}
