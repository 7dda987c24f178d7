package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/internal/link"
)

// subscribers indexes the subscriptions. It does not change once its rules are in use.
type subscribers struct {
	byNumber map[uint64]*subscriber
	// byRecipient holds those that make copies, and byParty all. Both have the oldest first.
	byRecipient map[string][]*subscriber
	byParty     map[string][]*subscriber
	// mailboxes are those that copies go to, and links those that the copies need. Each has the count of its outlets.
	mailboxes map[string]int
	links     map[string]int
	// surplus holds the numbers of those that a lowered max has no room for.
	surplus map[uint64]bool
}

// with returns the rules with other subscribers, and takes over the map.
func (r *rules) with(byNumber map[uint64]*subscriber) *rules {
	oldestFirst := slices.SortedFunc(maps.Values(byNumber), func(a, b *subscriber) int { return cmp.Compare(a.Number, b.Number) })
	next := *r
	next.subscribers = subscribers{
		byNumber: byNumber, byRecipient: map[string][]*subscriber{}, byParty: map[string][]*subscriber{},
		mailboxes: map[string]int{}, links: map[string]int{}, surplus: r.findSurplus(oldestFirst),
	}
	index := &next.subscribers
	for _, s := range oldestFirst {
		if s.surplus != index.surplus[s.Number] {
			s = next.newSubscriber(s.Subscription, s.filter)
			byNumber[s.Number] = s
		}
		index.byParty[s.Party] = append(index.byParty[s.Party], s)
		if s.makesCopies() {
			index.byRecipient[s.Recipient] = append(index.byRecipient[s.Recipient], s)
		}
		next.countOutlets(s, 1)
	}
	return &next
}

// replacing returns the rules with one subscriber added or replaced, or removed if s is nil. Any party can
// have the journal's writer do this again and again, so the other subscribers are not indexed anew.
func (r *rules) replacing(number uint64, s *subscriber) *rules {
	old := r.subscribers.byNumber[number]
	if old == nil && s == nil {
		return r
	}
	next := *r
	index := &next.subscribers
	index.byNumber, index.byRecipient, index.byParty = maps.Clone(index.byNumber), maps.Clone(index.byRecipient), maps.Clone(index.byParty)
	index.mailboxes, index.links = maps.Clone(index.mailboxes), maps.Clone(index.links)

	if old != nil {
		delete(index.byNumber, number)
		unlistSubscriber(index.byParty, old.Party, old)
		unlistSubscriber(index.byRecipient, old.Recipient, old)
		next.countOutlets(old, -1)
	}
	if s != nil {
		index.byNumber[number] = s
		listSubscriber(index.byParty, s.Party, s)
		if s.makesCopies() {
			listSubscriber(index.byRecipient, s.Recipient, s)
		}
		next.countOutlets(s, 1)
	}

	// Under a lowered max, the end of one subscription can bring another of its party back into force.
	siblings := index.byParty[cmp.Or(s, old).Party]
	surplus := r.findSurplus(siblings)
	moved := slices.ContainsFunc(siblings, func(s *subscriber) bool { return s.surplus != surplus[s.Number] })
	if moved || s == nil && old.surplus {
		return r.with(index.byNumber)
	}
	return &next
}

func (s *subscriber) makesCopies() bool { return !s.Deleted && s.forbidden == nil }

// listSubscriber makes a new list, since earlier rules share the old one.
func listSubscriber(lists map[string][]*subscriber, key string, s *subscriber) {
	list := lists[key]
	i, _ := slices.BinarySearchFunc(list, s.Number, func(other *subscriber, number uint64) int { return cmp.Compare(other.Number, number) })
	lists[key] = slices.Concat(list[:i], []*subscriber{s}, list[i:])
}

// unlistSubscriber undoes listSubscriber, if the list has s.
func unlistSubscriber(lists map[string][]*subscriber, key string, s *subscriber) {
	list := lists[key]
	switch i := slices.Index(list, s); {
	case i < 0:
	case len(list) == 1:
		delete(lists, key)
	default:
		lists[key] = slices.Concat(list[:i], list[i+1:])
	}
}

// countOutlets adds to the counts of a subscriber's mailboxes and links.
func (r *rules) countOutlets(s *subscriber, more int) {
	add := func(counts map[string]int, name string) {
		counts[name] += more
		if counts[name] == 0 {
			delete(counts, name)
		}
	}
	for _, outlet := range s.Outlets {
		kind, name := splitQueue(outlet.Queue)
		if kind == Mailbox {
			add(r.subscribers.mailboxes, name)
			name = r.mailboxOf(name).Name
		}
		if strings.HasPrefix(name, subscriptionLinks) && outlet.Consumer != (link.Consumer{}) {
			add(r.subscribers.links, linkName(kind, name))
		}
	}
}

// findSurplus returns each party's newest subscriptions beyond its max. A cluster has none, since
// moving a recipient can bring a member more than the max without any change of rights.
func (r *rules) findSurplus(oldestFirst []*subscriber) map[uint64]bool {
	surplus, counts := map[uint64]bool{}, map[string]int{}
	for _, s := range oldestFirst {
		if s.Deleted || s.Party == Operator || r.role != alone {
			continue
		}
		counts[s.Party]++
		if counts[s.Party] > r.subscriberTerms(s.Party).Max {
			surplus[s.Number] = true
		}
	}
	return surplus
}
