package engine

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// The types of notice.
const (
	noticeDelivered = "relay.delivered"
	noticeFailed    = "relay.failed"
	noticeOverdue   = "relay.overdue"
)

// reportState tells of a message as its stored identity has it.
func (c *change) reportState(m message) {
	c.news = append(c.news, m.Ref())
	if m.Via != "" || len(m.identity.Watchers) > 0 || c.wantsNotice(m.Record, noticeDelivered) || c.wantsNotice(m.Record, noticeFailed) {
		c.report(m, c.engine.status(c.Reader, m.Ref(), m.identity))
	}
}

// report sends news of a message back the way it came: an outcome to a peer, or a notice to its sender.
func (c *change) report(m message, status Status) {
	if m.Via != "" || len(m.identity.Watchers) > 0 {
		outcome := addressed(outcomeOf(status, m.identity), m.Record)
		c.owe(m.Via, outcome)
		for _, peer := range m.identity.Watchers {
			c.owe(peer, outcome)
		}
	}
	if len(m.identity.Watchers) > 0 && status.State == hop.Delivered {
		m.identity.Watchers = nil
		c.Add(store.WatchedIdentities, -1)
		c.PutIdentity(m.Ref(), m.identity)
	}
	switch {
	case status.State == hop.Delivered:
		c.notify(m, noticeDelivered, status)
	case status.State == hop.Failed:
		c.notify(m, noticeFailed, status)
	case status.Overdue:
		c.notify(m, noticeOverdue, status)
	}
}

func outcomeOf(status Status, identity *store.Identity) hop.Outcome {
	return hop.Outcome{
		From: status.From, ID: status.ID, Digest: status.Digest, Stamp: identity.Stamp,
		State: status.State, Trail: shorten(slices.Clone(status.Trail), maxTrail),
	}
}

// owe queues an outcome, unless there is no such peer, or no longer.
func (c *change) owe(peer string, outcome hop.Outcome) {
	if !c.rules.hasPeer(peer) {
		return
	}
	if c.outcomes == nil {
		c.outcomes = map[string][]hop.Outcome{}
	}
	c.outcomes[peer] = append(c.outcomes[peer], outcome)
}

// hasLocalSender reports whether this is the first hop of a message, and its sender is neither a node nor removed.
func hasLocalSender(record *store.Record) bool {
	return record.Via == "" && record.Copy == nil && !record.SenderRemoved && !strings.HasPrefix(record.Envelope.From, reservedPrefix)
}

// isGatewayNotice reports whether a message is another node's notice that came by AS4. Its sender is then
// the partner, and only the corner that every gateway passes on still names the node.
func isGatewayNotice(e *hop.Envelope) bool {
	return strings.HasPrefix(e.Properties["originalsender"], reservedPrefix)
}

// wantsNotice is never true of a notice, or two nodes would trade them for ever.
func (c *change) wantsNotice(record *store.Record, kind string) bool {
	if !hasLocalSender(record) || record.GatewayNotice || c.rules.role == home {
		return false
	}
	terms := c.rules.terms(record.Envelope.From, record.Envelope.To)
	if kind == noticeDelivered {
		return terms.NotifyDelivery
	}
	return terms.NotifyFailure
}

// A notice is the payload of a message that tells a sender about another.
type notice struct {
	Status
	Code   hop.Code `json:"code,omitempty"`
	Reason string   `json:"reason,omitempty"`
}

// notify sends a notice, if the sender wants it. Its id makes a second of the same kind a duplicate.
func (c *change) notify(m message, kind string, status Status) {
	if !c.wantsNotice(m.Record, kind) {
		return
	}
	from := reservedPrefix + c.engine.Node()
	id := derivedID(string(hop.Notice), status.From, status.ID, kind, strconv.FormatInt(int64(m.identity.StoredAt), 10))
	if c.Identity(Ref{From: from, ID: id}) != nil {
		return
	}
	body := notice{Status: status}
	for _, event := range status.Trail {
		if event.Code != "" && kind != noticeDelivered {
			body.Code, body.Reason = event.Code, event.Reason
		}
	}
	data, err := json.Marshal(body)
	if err != nil {
		c.Abort(err)
	}
	record := store.Record{Data: data, Envelope: hop.Envelope{
		ID: id, From: from, To: status.From, Type: kind, ContentType: "application/json",
		Size: int64(len(data)), Digest: sha256.Sum256(data), Derived: hop.Notice, Original: status.ID,
	}}
	// Notices that nobody collects count against the sender who asked for them.
	record.Account = c.rules.terms(status.From, status.To).accountOf(status.From)
	c.create(record)
}

// markOverdue reports that an unsettled message is late. Delivery goes on.
func (c *change) markOverdue(m message, why *hop.Error) {
	m.identity.Overdue = true
	c.note(m, c.event(eventOverdue, why))
	c.trouble(m.Ref(), m.identity)
	c.PutIdentity(m.Ref(), m.identity)
	c.reportState(m)
}

// standIn is as much of a record as its identity tells, which is enough to report on it.
func standIn(ref Ref, identity *store.Identity) message {
	envelope := hop.Envelope{From: ref.From, ID: ref.ID, To: identity.To, Group: identity.Group}
	return message{&store.Record{Envelope: envelope, Via: identity.Via, SenderRemoved: identity.SenderRemoved, GatewayNotice: identity.GatewayNotice}, identity}
}
