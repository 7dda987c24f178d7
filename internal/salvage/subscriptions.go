package salvage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

type copyPlace struct {
	subscription, era uint64
	queue             store.Queue
}

func (p copyPlace) compare(other copyPlace) int {
	return cmp.Or(cmp.Compare(p.subscription, other.subscription), cmp.Compare(p.era, other.era), cmp.Compare(p.queue, other.queue))
}

// countCopy takes an unsettled copy.
func (m *mender) countCopy(tx store.Tx, place store.Place, record *store.Record) {
	tie, queue := *record.Copy, place.Queue()
	m.copies[copyPlace{tie.Subscription, tie.Era, queue}] = &store.Record{Envelope: record.Envelope}
	m.counts[store.CopiesUnsettled(tie.Subscription)]++
	if queue == "" {
		return
	}
	if m.counts[queue.CopiesOfEra(tie)]++; record.Grouped() && !tx.Uncounted(queue).Holds(place.Number) {
		m.counts[queue.CopiesOfLane(record.Lane())]++
	}
}

// mendSubscriptions sees to it that each copy has a subscription which knows of its era and its queue.
// Without that, nothing would ever deliver it.
func (m *mender) mendSubscriptions(tx store.Tx) {
	all, highest := map[uint64]*store.Subscription{}, tx.Count(store.SubscriptionNumbers)
	for _, s := range tx.Subscriptions("") {
		all[s.Number], highest = s, max(highest, s.Number)
	}
	// In order, since what adopting one place mends may spare the next a finding.
	for _, place := range slices.SortedFunc(maps.Keys(m.copies), copyPlace.compare) {
		s, record := all[place.subscription], m.copies[place]
		if s == nil {
			s = standIn(place.subscription, record)
			all[s.Number], highest = s, max(highest, s.Number)
			tx.PutSubscription(s)
			m.find(Unreadable, "the subscription %q to %q; its copies wait in the paused subscription %s/%s",
				record.Envelope.Subscription, s.Recipient, s.Party, s.Name)
		} else if knows(s, place) {
			continue
		}
		adopt(s, place)
		tx.PutSubscription(s)
		m.find(Mended, "the subscription %s/%s did not know of some of its copies", s.Party, s.Name)
	}
	m.counts[store.SubscriptionNumbers] = highest
}

// standIn makes no new copies, and lets an operator give those that wait a consumer.
func standIn(number uint64, record *store.Record) *store.Subscription {
	name := fmt.Sprint("salvaged-", number)
	outlet := store.Outlet{Queue: store.Queue("mailbox/" + name), Consumer: link.Consumer{Mailbox: name}}
	return &store.Subscription{
		Number: number, Party: store.Operator, Name: name, Version: 1, Recipient: record.Envelope.To, Filter: "false", Paused: true,
		Eras: []store.Era{{Since: 1, Queue: outlet.Queue}}, Outlets: []store.Outlet{outlet},
	}
}

func knows(s *store.Subscription, place copyPlace) bool {
	return knowsEra(s, place.era) && knowsQueue(s, place.queue)
}

func knowsEra(s *store.Subscription, since uint64) bool {
	return slices.ContainsFunc(s.Eras, func(era store.Era) bool { return era.Since == since })
}

func knowsQueue(s *store.Subscription, queue store.Queue) bool {
	return queue == "" || queue == store.Withheld(s.Number) || slices.ContainsFunc(s.Outlets, func(o store.Outlet) bool { return o.Queue == queue })
}

// adopt has copies go to the subscription's present consumer.
func adopt(s *store.Subscription, place copyPlace) {
	if era := s.Eras[len(s.Eras)-1]; !knowsEra(s, place.era) {
		era.Since, s.Version = place.era, max(s.Version, place.era)
		s.Eras = append(s.Eras, era)
		slices.SortFunc(s.Eras, func(a, b store.Era) int { return cmp.Compare(a.Since, b.Since) })
	}
	if !knowsQueue(s, place.queue) {
		s.Outlets = append(s.Outlets, store.Outlet{Queue: place.queue})
	}
}
