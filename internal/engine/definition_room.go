package engine

import (
	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

const (
	// definitionBudget bounds the definitions of all subscriptions, which a start reads and memory holds.
	definitionBudget = 64 << 20
	// About what an era and a webhook's header take in memory, besides their text.
	eraOverhead    = 512
	headerOverhead = 64
)

// definitionSize is about what a subscription takes in memory. It leaves out the consumers whose copies
// are moving away, so that a wrong one can be replaced.
func definitionSize(s *store.Subscription) int {
	size := len(s.Party) + len(s.Name) + len(s.Recipient) + len(s.Filter)
	used := map[store.Queue]bool{}
	for _, era := range s.Eras {
		size += eraOverhead + len(era.EarlierRecipient)
		used[era.Queue] = true
	}
	for _, outlet := range s.Outlets {
		if used[outlet.Queue] {
			size += consumerSize(outlet.Consumer)
		}
	}
	return size
}

func consumerSize(c link.Consumer) int {
	size := len(c.Mailbox)
	if c.Kafka != nil {
		size += len(c.Kafka.Topic)
	}
	if c.Webhook != nil {
		size += len(c.Webhook.URL) + len(c.Webhook.SigningSecret)
		for name, value := range c.Webhook.Headers {
			size += headerOverhead + len(name) + len(value)
		}
	}
	return size
}

// checkDefinitionRoom lets a party's definitions grow only as large as what they leave of the budget, so
// that some is left for the next party. before is nil for a new subscription.
func (r *rules) checkDefinitionRoom(before *subscriber, next *store.Subscription) error {
	growth := definitionSize(next)
	if before != nil {
		growth -= before.size
	}
	if growth <= 0 {
		return nil
	}
	own, all := growth, growth
	for _, s := range r.subscribers.byNumber {
		all += s.size
		if s.Party == next.Party {
			own += s.size
		}
	}
	if own > definitionBudget-all {
		return hop.Errorf(hop.Conflict, "the party's filters and consumers would take %d bytes, which is beyond its share of the node's memory for subscriptions: shorten or delete some", own)
	}
	return nil
}
