package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
)

// reservedPrefix begins the names that only a node may send under.
const reservedPrefix = "relay:"

// rules is a Config, indexed. It does not change.
type rules struct {
	Config
	open bool
	// self is the sender of this node's notices. It is empty in a cluster, whose halves pass those on.
	self string
	// exact gives the first route for each plain name, and wild lists the routes with a pattern.
	exact map[string]int
	wild  []int
	// backs are the ways back to each peer, for replies.
	backs      map[string]*Route
	agreements map[string]*agreement
	defaults   agreement
	readers    map[string]pattern.List
	named      namedRecipients
	// barred holds the recipients that their own routes bar.
	barred map[string]bool
	// removed holds the recipients that these rules have dropped, until nothing waits for them.
	removed map[string]loss
	// successors holds the parties that take over an earlier party's name with these rules, for as long as removed lasts.
	successors map[string]bool
	// tenures holds the present tenure of each name, unless that is zero.
	tenures map[string]store.Tenure
	// rerouted holds the removed parties whose names now lead to another link, which is not theirs.
	rerouted map[string]bool
	// pastRoutes are the routes before these, while a party to whose gateway they led is being removed.
	pastRoutes []pastRoute
	// regrouped is set by a reload that changes the rights of sources or peers, and closed once regroup has run.
	regrouped chan struct{}
	// behind holds, for each party, the patterns of the routes that lead to its gateway.
	behind map[string][]pattern.Pattern
	// longestWindow is how long any sender may still ask about a message.
	longestWindow time.Duration
	// Housekeeping compares these digests with the journal's, to see whether what is stored follows other settings.
	retentionDigest, receiptsDigest, evidenceDigest []byte
	// subscribers come from the journal, and topic is the way of a recipient that has only them.
	subscribers subscribers
	topic       Route
	// away comes from the journal too. It holds the recipients that have left this home.
	away map[string]bool
}

// An agreement is a sender's terms towards each recipient. Its last clause takes all.
type agreement []clause

type clause struct {
	to pattern.Pattern
	Terms
	// account is charged for a party's unsettled messages. It is empty in the terms of other senders.
	account string
	// hasOneRecipient says that the account is for one name alone.
	hasOneRecipient bool
}

func newRules(config Config) *rules {
	r := &rules{
		Config:     config,
		open:       config.isOpen(),
		named:      config.namedRecipients(),
		exact:      map[string]int{},
		backs:      map[string]*Route{},
		behind:     map[string][]pattern.Pattern{},
		barred:     map[string]bool{},
		agreements: map[string]*agreement{},
		readers:    map[string]pattern.List{},
		defaults:   agreement{newClause("*", config.Defaults, "")},
		topic:      Route{Kind: topic, Retention: config.Subscribing.Retention},
	}
	for i, route := range config.Routes {
		if strings.Contains(string(route.To), "*") {
			r.wild = append(r.wild, i)
		} else if _, taken := r.exact[string(route.To)]; !taken {
			r.exact[string(route.To)] = i
		}
		if route.Party != "" {
			r.behind[route.Party] = append(r.behind[route.Party], route.To)
		}
	}
	for _, route := range config.Routes {
		for _, name := range route.Barred {
			own := r.match(name)
			r.barred[name] = own != nil && slices.Contains(own.Barred, name)
		}
	}
	for name, peer := range config.Peers {
		r.backs[name] = &Route{Kind: PeerLink, Name: name, Retry: peer.Retry}
	}
	if config.role == home {
		r.backs[OwnFront] = &Route{Kind: Webhook, Name: OwnFront, Retry: DefaultRetry(PeerLink)}
	}
	for name, party := range config.Parties {
		var terms agreement
		for _, override := range party.Overrides {
			c := newClause(override.To, override.Terms, partyAccount(name))
			if override.OwnQuota {
				c.account += "\x00" + string(override.To)
				c.hasOneRecipient = !strings.Contains(string(override.To), "*")
			}
			terms = append(terms, c)
		}
		terms = append(terms, newClause("*", party.Terms, partyAccount(name)))
		r.agreements[name] = &terms
		if len(party.MayRead) > 0 {
			r.readers[name] = party.MayRead
		}
	}
	r.eachClause(func(c *clause) { r.longestWindow = max(r.longestWindow, c.Window.Time) })
	r.retentionDigest = r.hashRetention()
	r.receiptsDigest = r.hashReceiptTimes()
	r.evidenceDigest = r.hashKeepReceipts()
	return r
}

func newClause(to pattern.Pattern, terms Terms, account string) clause {
	terms.Sequencing.Remember = max(terms.Sequencing.Remember, terms.Window.Time)
	return clause{to: to, Terms: terms, account: account}
}

func partyAccount(name string) string { return "party/" + name }

// accountOf returns the account of a sender who has these terms.
func (c *clause) accountOf(from string) string {
	if c.account == "" {
		// A party's account would make the journal of an open node look as if it had had parties.
		return "sender/" + from
	}
	return c.account
}

func (r *rules) agreement(from string) agreement {
	if found := r.agreements[from]; found != nil {
		return *found
	}
	return r.defaults
}

func (r *rules) terms(from, to string) *clause {
	terms := r.agreement(from)
	last := len(terms) - 1
	for i := range terms[:last] {
		if terms[i].to.Match(to) {
			return &terms[i]
		}
	}
	return &terms[last]
}

// eachClause visits the terms of every sender.
func (r *rules) eachClause(visit func(*clause)) {
	visit(&r.defaults[0])
	for _, terms := range r.agreements {
		for i := range *terms {
			visit(&(*terms)[i])
		}
	}
}

// match returns the first route for a recipient, or nil.
func (r *rules) match(to string) *Route {
	first, found := r.exact[to]
	for _, i := range r.wild {
		if found && i > first {
			break
		}
		if r.Routes[i].To.Match(to) {
			return &r.Routes[i]
		}
	}
	if found {
		return &r.Routes[first]
	}
	return nil
}

// routeOf returns the route of a stored message, or nil.
func (r *rules) routeOf(record *store.Record) *Route {
	if record.Copy != nil {
		if _, w := r.wayOf(record.Copy); w != nil {
			return &w.Route
		}
		return nil
	}
	if back := r.backs[record.Back]; back != nil && r.speaksFor(record.Back, record.Envelope.To) {
		return back
	}
	route := r.match(record.Envelope.To)
	if first := r.backs[record.SentTo]; first != nil && !route.leadsToPeer(record.SentTo) {
		return first
	}
	return route
}

// speaksFor reports whether a reply may go back to its caller through a peer. In a cluster it goes back only to a front.
func (r *rules) speaksFor(peer, caller string) bool {
	return r.role != alone || !r.Peers[peer].ReceiveOnly && r.Peers[peer].MaySendAs.Match(caller)
}

// leadsToPeer is false for a nil route.
func (r *Route) leadsToPeer(name string) bool {
	return r != nil && r.Kind == PeerLink && r.Name == name
}

// wayOut returns the route that a message would be queued by, or nil. Subscriptions do not make a topic
// for a message that was accepted for a route, or of a party that is being removed: it would be delivered to nobody.
func (r *rules) wayOut(record *store.Record) *Route {
	route, to := r.routeOf(record), record.Envelope.To
	switch {
	case record.Copy != nil, route != nil && (route.Kind != Mailbox || r.hasReader(to)):
		return route
	case makeTopic(r.subscribers.byRecipient[to], route) && !record.Routed && !r.isVacated(to):
		return &r.topic
	}
	return nil
}

func (r *rules) wayTo(to string) *Route {
	return r.wayOut(&store.Record{Envelope: hop.Envelope{To: to}})
}

// destination is wayOut with the reason why there is none.
func (r *rules) destination(record *store.Record) (*Route, error) {
	switch route := r.wayOut(record); {
	case r.isBarred(record):
		return nil, errBarred(record)
	case route != nil:
		return route, nil
	case record.Copy != nil:
		return nil, errSubscriptionGone()
	case r.routeOf(record) != nil:
		return nil, hop.Errorf(hop.UnknownRecipient, "no party may read the mailbox of %q", record.Envelope.To)
	}
	return nil, hop.Errorf(hop.UnknownRecipient, "no route leads to %q", record.Envelope.To)
}

// isBarred is false of a record that does not go by its recipient's route.
func (r *rules) isBarred(record *store.Record) bool {
	to := record.Envelope.To
	return r.barred[to] && r.routeOf(record) == r.match(to)
}

func errBarred(record *store.Record) *hop.Error {
	return hop.Errorf(hop.UnknownRecipient, "the recipient names its Kafka topic, and %q belongs to a source or to another route", record.Envelope.To)
}

func errSubscriptionGone() error {
	return hop.Errorf(hop.UnknownRecipient, "the subscription that made this copy no longer exists")
}

func (r *rules) hasPeer(name string) bool {
	_, known := r.Peers[peerOf(name)]
	return known
}

func (r *rules) hasReader(mailbox string) bool {
	if r.open || r.agreements[mailbox] != nil {
		return true
	}
	for _, mayRead := range r.readers {
		if mayRead.Match(mailbox) {
			return true
		}
	}
	return false
}

func (r *rules) mayRead(reader, mailbox string) bool {
	return r.open || r.agreements[reader] != nil && (reader == mailbox || r.Parties[reader].MayRead.Match(mailbox))
}

func linkName(kind Kind, name string) string { return string(kind) + "/" + name }

// queue returns the queue in which the route keeps a recipient's messages.
func (r *Route) queue(to string) store.Queue {
	if r.fixed != "" {
		return r.fixed
	}
	if r.Kind == Mailbox || r.Kind == topic {
		return store.Queue(linkName(r.Kind, to))
	}
	return store.Queue(linkName(r.Kind, r.Name))
}

// splitQueue undoes linkName.
func splitQueue(q store.Queue) (Kind, string) {
	kind, name, _ := strings.Cut(string(q), "/")
	return Kind(kind), name
}

func (e *Engine) rules() *rules { return e.current.Load() }

// IsOpen reports whether the node has no parties and no peers, and so asks for no credentials.
func (e *Engine) IsOpen() bool { return e.rules().open }

// Terms returns a sender's terms towards a recipient.
func (e *Engine) Terms(from, to string) Terms { return e.rules().terms(from, to).Terms }
