package engine

import (
	"context"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/ordering"
)

// An Import is the arrival of one recipient from another home.
type Import struct {
	Recipient string
	// From is the old home, for the trails.
	From string
	// Lot is given to the messages, as by link.Request.
	Lot uint64
	// Fetch reads a payload that is too large for a shipment.
	Fetch func(context.Context, Ref) (io.ReadCloser, error)
	// Record gives the checkpoint that is stored with a shipment, and so has each imported once.
	Record func(Renumbering) link.Checkpoint
}

// A Renumbering gives, for each subscription's number at the old home, its number here.
type Renumbering map[uint64]uint64

// Import stores a shipment, whose messages go out at once. numbers is what Record was last given.
func (e *Engine) Import(ctx context.Context, in Import, s *Shipment, numbers Renumbering) error {
	if e.journal.Headroom() < 0 {
		return errDiskFull()
	}
	for _, shipped := range s.Messages {
		if shipped.Record == nil || shipped.Identity == nil {
			return hop.Errorf(hop.InvalidRequest, "a message in the shipment is incomplete")
		}
		if shipped.Record.Data, shipped.Record.Shared = shipped.Data, 0; shipped.Record.File != "" {
			release, err := e.fetchFile(ctx, in, shipped.Record)
			if err != nil {
				return fmt.Errorf("fetching the payload of message %q: %w", shipped.Record.Ref().ID, err)
			}
			defer release()
		}
	}
	return e.update(ctx, func(c *change) error {
		c.setAway(in.Recipient, false)
		if len(s.Subscriptions) > 0 {
			numbers = c.importSubscriptions(s.Subscriptions)
		}
		for _, shipped := range s.Groups {
			if g := c.Group(shipped.Lane); g.Highest == 0 && shipped.Passed > 0 {
				g.Group = ordering.Group{Passed: shipped.Passed, Highest: shipped.Passed, Ended: shipped.Ended, Active: shipped.Active.Time()}
				c.PutGroup(shipped.Lane, g)
			}
		}
		for _, shipped := range s.Messages {
			c.importMessage(in, message{shipped.Record, shipped.Identity}, numbers)
		}
		for _, shipped := range s.IDs {
			// An id that is taken here, for another recipient, refuses a repeat as a conflict.
			if shipped.Identity != nil && c.ProbeIdentity(shipped.Ref) == nil {
				c.adopt(shipped.Ref, shipped.Identity, shipped.StoredAt)
				c.PutIdentity(shipped.Ref, shipped.Identity)
			}
		}
		return c.moveCheckpoints([]link.Checkpoint{in.Record(numbers)})
	})
}

func (e *Engine) fetchFile(ctx context.Context, in Import, record *store.Record) (release func(), err error) {
	source, err := in.Fetch(ctx, record.Ref())
	if err != nil {
		return nil, err
	}
	defer source.Close()
	payload, release, err := e.spoolToFile(ctx, source, fileBuffer)
	if err != nil {
		return nil, err
	}
	if payload.Digest() != record.Envelope.Digest {
		release()
		return nil, hop.Errorf(hop.DigestMismatch, "it was altered on the way")
	}
	return release, attach(record, payload)
}

func (c *change) importSubscriptions(shipped []*store.Subscription) Renumbering {
	numbers, all := Renumbering{}, maps.Clone(c.rules.subscribers.byNumber)
	for _, s := range shipped {
		was, namesake := s.Number, (*subscriber)(nil)
		if !s.Deleted {
			namesake = c.subscriberNamed(SubscriptionRef{s.Party, s.Name})
		}
		// An export that starts over brings it again.
		if namesake != nil && namesake.Recipient == s.Recipient {
			numbers[was] = namesake.Number
			continue
		}
		s.Number, s.CutOver.Position = c.Add(store.SubscriptionNumbers, 1), c.Add(store.Positions, 1)
		if namesake != nil {
			s.Name = clip(s.Name, 100) + "." + strconv.FormatUint(s.Number, 10)
		}
		renameOutlets(s)
		s.Arriving = true
		c.PutSubscription(s)
		numbers[was], all[s.Number] = s.Number, c.rules.newSubscriber(s, c.rules.newFilter(s.Filter))
	}
	c.rules = c.rules.with(all)
	return numbers
}

// renameOutlets gives a subscription's webhooks and topics links that go with its new number.
func renameOutlets(s *store.Subscription) {
	for i, outlet := range s.Outlets {
		kind, name := splitQueue(outlet.Queue)
		if kind == Mailbox {
			continue
		}
		version, _ := strconv.ParseUint(name[strings.LastIndexByte(name, '.')+1:], 10, 64)
		s.Outlets[i].Queue = consumerQueue(kind, s.Number, version)
		for j := range s.Eras {
			if s.Eras[j].Queue == outlet.Queue {
				s.Eras[j].Queue = s.Outlets[i].Queue
			}
		}
	}
}

// adopt enters another home's identity in this one's counts and lists. The caller stores it.
func (c *change) adopt(ref Ref, identity *store.Identity, storedAt store.Time) {
	identity.Age = store.Age{StoredAt: storedAt, Ordinal: c.Count(store.Accepted(ref.From))}
	if identity.Place = (store.Place{}); identity.Troubled {
		c.List(store.TroubledIndex, ref)
	}
	if len(identity.Watchers) > 0 {
		c.Add(store.WatchedIdentities, 1)
	}
}

func (c *change) importMessage(in Import, m message, numbers Renumbering) {
	if m.Account = ""; m.Copy != nil {
		m.Copy.Subscription = numbers[m.Copy.Subscription]
		if _, w := c.rules.wayOf(m.Copy); w != nil {
			m.Copy.Era, m.Account = w.copy.Era, w.accountOf(m.Envelope.From)
		}
	} else {
		m.Account = store.LotAccount(in.Lot)
	}
	if known := c.remembered(m.Ref()); known != nil {
		if why := m.identity.Content().Repeats(known.Content()); why != nil {
			a := &arrival{origin: origin{link.FromPeer, Cluster}, record: *m.Record, terms: c.rules.terms(m.Envelope.From, m.Envelope.To)}
			a.record.Copy, a.record.Dead = nil, false
			c.keepUnderAlias(a, asError(why))
		}
		return
	}
	if m.identity.Place.Area == store.Waiting {
		m.Sequenced = false
	}
	c.adopt(m.Ref(), m.identity, m.StoredAt)
	c.note(m, c.event(eventMoved, hop.Errorf("", "from %s", in.From)))
	m.RetryAt, m.LastChance = 0, nil
	c.takeCharge(m.Record)
	if m.Dead {
		m.Position = c.Add(store.Positions, 1)
		c.keepDead(m)
	} else if err := c.place(m); err != nil {
		m.Position, m.Apart = c.Add(store.Positions, 1), m.Envelope.Sequence != 0 && !m.Sequenced
		c.fail(m, asError(err))
	}
	if expires := c.rules.deadline(m.Record); !expires.IsZero() {
		c.setTimer(store.At(expires), store.ExpiryTimer, m.Ref().Text())
	}
}
