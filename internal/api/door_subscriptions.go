package api

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
)

// holdingsPath is where members ask each other about a subscription's name.
const holdingsPath = "/v1/holdings/"

// A holding says whose subscription a home keeps under a name.
type holding struct {
	Recipient string `json:"recipient"`
	// Deleted says that only the copies of earlier ones are left.
	Deleted bool `json:"deleted"`
}

func (p *partner) holding(party, name string) (held holding, err error) {
	held.Recipient, held.Deleted, err = p.engine.RecipientOf(engine.SubscriptionRef{Party: party, Name: name})
	return held, err
}

// routeSubscriptions passes each request to the home of its subscription's recipient.
func (d *door) routeSubscriptions(r *router) {
	s := d.home.subscriptions()
	via := func(find func(*exchange, string) (string, error), h func(*exchange, engine.SubscriptionChange) error) handler {
		return d.outer.asParty(func(x *exchange, party string) error {
			member, err := find(x, party)
			if err != nil {
				return err
			}
			return d.at(member, x, party, asSubscriber(h))
		})
	}
	const path = "/v1/subscriptions/{name}"
	r.get("/v1/subscriptions", d.outer.asParty(asSubscriber(d.listSubscriptions)))
	r.get(path, via(d.keeper, s.read))
	r.put(path, via(d.keeperToBe, s.put))
	r.delete(path, via(d.keeper, s.delete))
	r.post(path+"/pause", via(d.keeper, s.pausing(true)))
	r.post(path+"/resume", via(d.keeper, s.pausing(false)))
	r.post(path+"/dry-run", via(d.keeperOfMessages, s.dryRun))
}

// locate asks every home for the subscription that the path names.
func (d *door) locate(x *exchange, party string) (answered[holding], error) {
	name := x.pathValue("name")
	answers := gather(x, d, party, homeSide, holdingsPath+url.PathEscape(name), func() (holding, error) { return d.home.holding(party, name) })
	// Around a move two homes have it.
	rank := func(a answered[holding]) int {
		switch home, _, _ := d.member.Home(a.value.Recipient); {
		case a.err != nil:
			return 0
		case a.value.Deleted:
			return 1
		case home != a.member:
			return 2
		}
		return 3
	}
	best := slices.MaxFunc(answers, func(a, b answered[holding]) int { return cmp.Compare(rank(a), rank(b)) })
	if err := whyNone(answers); best.err != nil || best.value.Deleted && err != nil && hop.CodeOf(err) != hop.NotFound {
		return best, err
	}
	return best, nil
}

// keeper returns the member that has a subscription, or this one, to say that there is none.
func (d *door) keeper(x *exchange, party string) (string, error) {
	found, err := d.locate(x, party)
	if hop.CodeOf(err) == hop.NotFound {
		return d.member.Self(), nil
	}
	return found.member, err
}

func (d *door) keeperOfMessages(x *exchange, party string) (string, error) {
	proposed, err := peek(x, "a subscription", maxSubscriptionBytes, readSubscription)
	if err != nil {
		return "", err
	} else if proposed.Recipient == "" {
		return d.keeper(x, party)
	}
	home, _, err := d.member.Home(proposed.Recipient)
	return home, err
}

// keeperToBe refuses a change that would have two homes share a subscription, or a name.
func (d *door) keeperToBe(x *exchange, party string) (string, error) {
	proposed, err := peek(x, "a subscription", maxSubscriptionBytes, readSubscription)
	if err != nil || proposed.Recipient == "" {
		return d.member.Self(), err
	}
	home, _, err := d.member.Home(proposed.Recipient)
	if err != nil {
		return "", err
	}
	switch found, err := d.locate(x, party); {
	case hop.CodeOf(err) == hop.NotFound:
	case err != nil:
		return "", err
	case !found.value.Deleted && found.member != home && found.value.Recipient != proposed.Recipient:
		return "", hop.Errorf(hop.Conflict, "the subscription is on %q, whose home is not that of %.200q: delete it, and create it anew", found.value.Recipient, proposed.Recipient)
	}
	return home, nil
}

// checkHome refuses a subscription that would never see its recipient's messages.
func checkHome(member *cluster.Member, recipient string) error {
	home, moving, err := member.Home(recipient)
	if err == nil && recipient != "" && (moving || home != member.Self()) {
		return hop.Errorf(hop.Unavailable, "the home of %.200q is member %q, or is changing: a subscription must be made there", recipient, home)
	}
	return err
}

func (d *door) listSubscriptions(x *exchange, asked engine.SubscriptionChange) error {
	return paged(func(paging engine.Paging) (page engine.Page[engine.SubscriptionStatus], err error) {
		type list = itemList[engine.SubscriptionStatus]
		answers := gather(x, d, asked.Party, homeSide, x.request.URL.RequestURI(), func() (list, error) {
			own, err := d.home.engine.Subscriptions(asked.Party, paging)
			return list(own), err
		})
		merge := merger[engine.SubscriptionStatus]{limit: paging.Limit, key: func(s *engine.SubscriptionStatus) string {
			number, _, _ := strings.Cut(strings.Trim(s.Tag, `"`), ".")
			return s.Name + "\x00" + number
		}}
		for _, a := range answers {
			// Around a move two homes have a subscription.
			own := slices.DeleteFunc(a.value.Items, func(s engine.SubscriptionStatus) bool {
				home, _, err := d.member.Home(s.Recipient)
				return err == nil && home != a.member
			})
			if err := cmp.Or(a.err, merge.add(own, a.value.Next)); err != nil {
				return page, err
			}
		}
		runs, next := merge.page()
		return engine.Page[engine.SubscriptionStatus]{Items: append([]engine.SubscriptionStatus{}, slices.Concat(runs...)...), Next: next}, nil
	})(x)
}
