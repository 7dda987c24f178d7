package engine

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A SubscriptionState says what a subscription is doing.
type SubscriptionState string

// The states of a subscription.
const (
	SubscriptionActive  SubscriptionState = "active"
	SubscriptionPaused  SubscriptionState = "paused"  // its copies wait
	SubscriptionBehind  SubscriptionState = "behind"  // it has had messages yet to judge for a while
	SubscriptionFull    SubscriptionState = "full"    // it is over its quota, and misses messages
	SubscriptionRevoked SubscriptionState = "revoked" // its agreement no longer allows it
	SubscriptionFailing SubscriptionState = "failing" // its filter no longer compiles, so it misses every message
	SubscriptionDeleted SubscriptionState = "deleted" // only its last copies are left
)

// A SubscriptionStatus is a subscription as its party and the operators see it, without its secrets.
type SubscriptionStatus struct {
	Party string `json:"party"`
	Name  string `json:"name"`
	Definition
	Version uint64        `json:"version"`
	CutOver store.CutOver `json:"cut_over"`
	// Tag changes with the version, and is never used again.
	Tag string `json:"etag"`

	State  SubscriptionState `json:"state"`
	Paused bool              `json:"paused"`
	// Reason says why it is revoked, failing or behind.
	Reason string `json:"reason,omitempty"`
	// Copied counts all its copies, and Backlog and BacklogBytes those that are unsettled.
	Copied         uint64       `json:"copied"`
	Backlog        uint64       `json:"backlog"`
	BacklogBytes   int64        `json:"backlog_bytes"`
	FilterFailures store.Misses `json:"filter_failures"`
	OverQuota      store.Misses `json:"over_quota"`
	// Unjudged counts the messages that it has yet to judge and copy.
	Unjudged uint64 `json:"unjudged"`
	// Consumers are the present one and those that earlier copies still wait for.
	Consumers []ConsumerStatus `json:"consumers"`
}

// A ConsumerStatus is one consumer of a subscription.
type ConsumerStatus struct {
	link.Consumer
	// Link is the name of its link among Links.
	Link      string `json:"link"`
	Health    Health `json:"health"`
	LastError string `json:"last_error,omitempty"`
	// Queued counts the subscription's copies in its queue.
	Queued uint64 `json:"queued"`
}

func (e *Engine) subscriptionStatus(r store.Reader, s *subscriber) SubscriptionStatus {
	status := SubscriptionStatus{
		Party: s.Party, Name: s.Name, Definition: definitionOf(s.Subscription), Version: s.Version, CutOver: s.CutOver,
		Tag: `"` + tagOf(s.Subscription) + `"`, State: SubscriptionActive, Paused: s.Paused,
		Copied: r.Count(store.CopiesMade(s.Number)), Backlog: r.Count(store.CopiesUnsettled(s.Number)), BacklogBytes: s.usage(r),
		FilterFailures: r.Misses(s.Number, store.FilterFailed), OverQuota: r.Misses(s.Number, store.OverQuota),
		Unjudged: r.Count(store.Unjudged(s.Number)),
	}
	status.Consumer = withoutSecrets(status.Consumer)
	fault := s.filter.fault()
	if why := cmp.Or(s.revoked, s.forbiddenEarlier, fault); why != nil {
		status.Reason = asError(why).Detail
	}
	switch {
	case s.Deleted:
		status.State = SubscriptionDeleted
	case s.revoked != nil || s.forbiddenEarlier != nil:
		status.State = SubscriptionRevoked
	case fault != nil:
		status.State = SubscriptionFailing
	case s.isFull(r) || e.exceedsDiskShare(r, e.rules(), s):
		status.State = SubscriptionFull
	case s.Paused:
		status.State = SubscriptionPaused
	case e.staysBehind(r, s):
		status.State, status.Reason = SubscriptionBehind, fmt.Sprintf("it has %d message(s) yet to judge", status.Unjudged)
	}
	for _, outlet := range s.Outlets {
		consumer := ConsumerStatus{Consumer: withoutSecrets(outlet.Consumer), Link: e.rules().linkOf(outlet.Queue), Health: Up}
		if control := e.links.get(consumer.Link); control != nil {
			health := control.status()
			consumer.Health, consumer.LastError = health.Health, health.LastError
		}
		for i := range s.ways {
			consumer.Queued += r.Count(outlet.Queue.CopiesOfEra(s.ways[i].copy))
		}
		if consumer.Queued > 0 || s.uses(outlet.Queue) {
			status.Consumers = append(status.Consumers, consumer)
		}
	}
	return status
}

func (e *Engine) staysBehind(r store.Reader, s *subscriber) bool {
	arrear := r.FirstArrear(s.Number)
	return arrear != nil && store.At(e.now()).Sub(arrear.Since) > time.Minute
}

// asStored returns a subscription as a view has it, which may be a moment behind the rules.
func (r *rules) asStored(stored *store.Subscription) *subscriber {
	if s := r.subscribers.byNumber[stored.Number]; s != nil && s.Filter == stored.Filter {
		return r.newSubscriber(stored, s.filter)
	}
	return r.newSubscriber(stored, r.newFilter(stored.Filter))
}

// Subscription returns a subscription that is not deleted.
func (e *Engine) Subscription(ref SubscriptionRef) (status SubscriptionStatus, err error) {
	err = e.view(func(r store.Reader) {
		for _, stored := range r.Subscriptions("", ref.Party, ref.Name) {
			if !stored.Deleted {
				status = e.subscriptionStatus(r, e.rules().asStored(stored))
			}
		}
	})
	if err == nil && status.Version == 0 {
		err = errUnknownSubscription(ref)
	}
	return status, err
}

// RecipientOf returns a subscription's recipient. If it is deleted, and copies of that name still wait, it says so.
func (e *Engine) RecipientOf(ref SubscriptionRef) (recipient string, deleted bool, err error) {
	err = e.view(func(r store.Reader) {
		for _, stored := range r.Subscriptions("", ref.Party, ref.Name) {
			if recipient == "" || deleted {
				recipient, deleted = stored.Recipient, stored.Deleted
			}
		}
	})
	if err == nil && recipient == "" {
		err = errUnknownSubscription(ref)
	}
	return recipient, deleted, err
}

// Subscriptions lists one party's subscriptions, or everyone's if party is "", by party and name.
// A deleted one is listed while it has copies.
func (e *Engine) Subscriptions(party string, paging Paging) (Page[SubscriptionStatus], error) {
	return e.listSubscriptions(party, paging, true)
}

// OwnSubscriptions is Subscriptions for the party itself, which sees none of an earlier party of its name.
func (e *Engine) OwnSubscriptions(party string, paging Paging) (Page[SubscriptionStatus], error) {
	return e.listSubscriptions(party, paging, false)
}

func (e *Engine) listSubscriptions(party string, paging Paging, withLeftOver bool) (Page[SubscriptionStatus], error) {
	var within []string
	if party != "" {
		within = []string{party}
	}
	return page(e, paging, func(r store.Reader, after string) iter.Seq2[string, *SubscriptionStatus] {
		return func(yield func(string, *SubscriptionStatus) bool) {
			for key, stored := range r.Subscriptions(after, within...) {
				if !withLeftOver && e.rules().isLeftOver(r, stored) {
					continue
				}
				var status *SubscriptionStatus
				if s := e.rules().asStored(stored); !s.isSpent(r) {
					status = new(e.subscriptionStatus(r, s))
				}
				if !yield(key, status) {
					return
				}
			}
		}
	})
}
