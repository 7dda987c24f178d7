package engine

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// Continuity says, for each property of a subscription, what its change does to the copies that wait.
type Continuity = store.Continuity

// The properties that a continuity policy names. AllDefault stands for those that it leaves out.
const (
	ConsumerReference  = "ConsumerReference"
	FilterProperty     = "Filter"
	SubscriptionPolicy = "SubscriptionPolicy"
	AllDefault         = "AllDefault"
)

// The values of a property. Either way, every message is judged by exactly one version.
const (
	// Atomic leaves the copies that were made before a change with what they had.
	Atomic = "Atomic"
	// Unconstrained has them follow the change. It is the default.
	Unconstrained = "Unconstrained"
)

// maxOutlets bounds the earlier recipients, consumers and policies that a subscription keeps for its copies.
const maxOutlets = 32

// maxEarlierConsumerBytes bounds those consumers together, since they stay in memory and are part of every status.
const maxEarlierConsumerBytes = 32 << 10

func isAtomic(policy Continuity, property string) bool {
	if value, named := policy[property]; named {
		return value == Atomic
	}
	return policy[AllDefault] == Atomic
}

func definitionOf(s *store.Subscription) Definition {
	present := s.Eras[len(s.Eras)-1]
	d := Definition{Recipient: s.Recipient, Filter: s.Filter, Consumer: consumerOf(s, present.Queue), Policy: present.Policy, Continuity: Continuity{}}
	maps.Copy(d.Continuity, s.Continuity)
	return d
}

func consumerOf(s *store.Subscription, queue store.Queue) link.Consumer {
	return s.Outlets[slices.IndexFunc(s.Outlets, func(o store.Outlet) bool { return o.Queue == queue })].Consumer
}

// nextVersion returns a subscription under a new definition. A property that is Unconstrained has
// one value in all eras; the change of one that is Atomic begins an era. So does that of the recipient.
func nextVersion(s store.Subscription, d Definition, cutOver store.CutOver) *store.Subscription {
	s.Version, s.CutOver = s.Version+1, cutOver
	s.Eras, s.Outlets = slices.Clone(s.Eras), slices.Clone(s.Outlets)
	redirected := s.Recipient != d.Recipient
	if redirected {
		s.HadReader = false
		for i := range s.Eras {
			s.Eras[i].EarlierRecipient = cmp.Or(s.Eras[i].EarlierRecipient, s.Recipient)
		}
	}
	s.Recipient, s.Filter, s.Continuity = d.Recipient, d.Filter, d.Continuity
	era := store.Era{Since: s.Version, Queue: outletFor(&s, d.Consumer), Policy: d.Policy}
	for i := range s.Eras {
		if !isAtomic(d.Continuity, ConsumerReference) {
			s.Eras[i].Queue = era.Queue
		}
		if !isAtomic(d.Continuity, SubscriptionPolicy) {
			was, is := s.Eras[i].Policy.Expiry, era.Policy.Expiry
			s.Retiming = s.Retiming || is > 0 && (was == 0 || is < was)
			s.Eras[i].Policy = era.Policy
		}
	}
	if last := len(s.Eras) - 1; last < 0 || redirected || !goAlike(s.Eras[last], era) {
		s.Eras = append(s.Eras, era)
	}
	return &s
}

// goAlike reports whether two eras have the same consumer and policy.
func goAlike(a, b store.Era) bool { return a.Queue == b.Queue && reflect.DeepEqual(a.Policy, b.Policy) }

// takesOver reports whether a change has given waiting copies another consumer or policy.
func takesOver(after, before []store.Era) bool {
	return slices.ContainsFunc(before, func(was store.Era) bool {
		return slices.ContainsFunc(after, func(is store.Era) bool { return is.Since == was.Since && !goAlike(is, was) })
	})
}

// outletFor returns a consumer's queue, and adds the consumer to the subscription if it is new.
func outletFor(s *store.Subscription, consumer link.Consumer) store.Queue {
	if i := slices.IndexFunc(s.Outlets, func(o store.Outlet) bool { return reflect.DeepEqual(o.Consumer, consumer) }); i >= 0 {
		return s.Outlets[i].Queue
	}
	queue := consumerQueue(Webhook, s.Number, s.Version)
	if consumer.Kafka != nil {
		queue = consumerQueue(Kafka, s.Number, s.Version)
	} else if consumer.Mailbox != "" {
		queue = store.Queue(linkName(Mailbox, consumer.Mailbox))
	}
	s.Outlets = append(s.Outlets, store.Outlet{Queue: queue, Consumer: consumer})
	return queue
}

// consumerQueue names the link of a webhook or topic by the version that brought it.
func consumerQueue(kind Kind, subscription, version uint64) store.Queue {
	return store.Queue(linkName(kind, subscriptionLinks+"."+strconv.FormatUint(subscription, 10)+"."+strconv.FormatUint(version, 10)))
}

// earlierConsumerBytes leaves out the consumers whose copies are moving away, so that an Unconstrained change always fits.
func earlierConsumerBytes(s *store.Subscription) (bytes int) {
	present := s.Eras[len(s.Eras)-1].Queue
	for _, outlet := range s.Outlets {
		if outlet.Queue != present && slices.ContainsFunc(s.Eras, func(era store.Era) bool { return era.Queue == outlet.Queue }) {
			bytes += sizeAsJSON(outlet.Consumer)
		}
	}
	return bytes
}

func checkOutlets(s *store.Subscription) error {
	if len(s.Eras) > maxOutlets || len(s.Outlets) > 2*maxOutlets || earlierConsumerBytes(s) > maxEarlierConsumerBytes {
		return hop.Errorf(hop.Conflict, "copies still wait for %d earlier recipients, consumers or policies, or for %d bytes of consumers: let them be delivered, or keep the recipient and make the change Unconstrained", maxOutlets, maxEarlierConsumerBytes)
	}
	return nil
}
