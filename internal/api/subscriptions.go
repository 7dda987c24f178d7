package api

import (
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
)

const maxSubscriptionBytes = 32 << 10

// subscriptions serves parties and operators alike. They differ in who may speak for whom.
type subscriptions struct {
	engine *engine.Engine
	// member is nil outside a cluster.
	member *cluster.Member
	// as tells a handler whose subscriptions are meant, and who asks.
	as func(func(*exchange, engine.SubscriptionChange) error) handler
}

func (s subscriptions) route(r *router, path string) {
	r.get(path, s.as(s.read))
	r.put(path, s.as(s.put))
	r.delete(path, s.as(s.delete))
	r.post(path+"/pause", s.as(s.pausing(true)))
	r.post(path+"/resume", s.as(s.pausing(false)))
	r.post(path+"/dry-run", s.as(s.dryRun))
}

func (p *partner) subscriptions() subscriptions {
	return subscriptions{p.engine, p.member, func(h func(*exchange, engine.SubscriptionChange) error) handler { return p.asParty(asSubscriber(h)) }}
}

func asSubscriber(h func(*exchange, engine.SubscriptionChange) error) func(*exchange, string) error {
	return func(x *exchange, party string) error {
		// On an open node a caller names itself.
		if party == engine.Operator {
			return hop.Errorf(hop.Forbidden, "the subscriptions of %q are managed on the admin listener", party)
		}
		asked := x.subscriptionChange(party, party)
		asked.ByParty = true
		return h(x, asked)
	}
}

func (p *partner) routeSubscriptions(r *router, prefix string) {
	s := p.subscriptions()
	r.get(prefix+"/v1/subscriptions", s.as(func(x *exchange, asked engine.SubscriptionChange) error {
		return listSubscriptions(s.engine.OwnSubscriptions, asked.Party)(x)
	}))
	s.route(r, prefix+"/v1/subscriptions/{name}")
}

func (a *admin) routeSubscriptions(r *router) {
	s := subscriptions{a.engine, a.member, func(h func(*exchange, engine.SubscriptionChange) error) handler {
		return a.guarded(func(x *exchange) error { return h(x, x.subscriptionChange(x.pathValue("party"), x.actor())) })
	}}
	r.get("/v1/admin/subscriptions", a.guarded(func(x *exchange) error {
		return listSubscriptions(s.engine.Subscriptions, x.request.URL.Query().Get("party"), "party")(x)
	}))
	s.route(r, "/v1/admin/subscriptions/{party}/{name}")
}

func (x *exchange) subscriptionChange(party, actor string) engine.SubscriptionChange {
	match, noneMatch := entityTags(x.request.Header["If-Match"]), entityTags(x.request.Header["If-None-Match"])
	return engine.SubscriptionChange{
		SubscriptionRef: engine.SubscriptionRef{Party: party, Name: x.pathValue("name")}, Actor: actor,
		Expects: func(tag string) bool {
			names := func(tags []string) bool {
				return tag != "" && (slices.Contains(tags, "*") || slices.Contains(tags, tag))
			}
			return (match == nil || names(match)) && !names(noneMatch)
		},
	}
}

// entityTags takes a tag without its quotes too, as a shell leaves it, and one that a proxy has made weak.
func entityTags(values []string) (tags []string) {
	for _, value := range values {
		for tag := range strings.SplitSeq(value, ",") {
			tags = append(tags, strings.Trim(strings.TrimPrefix(strings.TrimSpace(tag), "W/"), `"`))
		}
	}
	return tags
}

type subscriptionPage = engine.Page[engine.SubscriptionStatus]

func listSubscriptions(list func(string, engine.Paging) (subscriptionPage, error), party string, parameters ...string) handler {
	return paged(func(paging engine.Paging) (subscriptionPage, error) { return list(party, paging) }, parameters...)
}

func (x *exchange) showSubscription(code int, status engine.SubscriptionStatus, err error) error {
	if err == nil {
		x.Header().Set("Etag", status.Tag)
	}
	return answerWith(x, code, status, err)
}

func (s subscriptions) read(x *exchange, asked engine.SubscriptionChange) error {
	status, err := s.engine.Subscription(asked.SubscriptionRef)
	return x.showSubscription(http.StatusOK, status, err)
}

// A subscriptionRequest takes all that a GET shows, so that its answer can be edited and put back.
type subscriptionRequest struct {
	engine.SubscriptionStatus
	Continuity jsontext.Value `json:"continuity"`
}

func readSubscription(x *exchange) (engine.SubscriptionStatus, error) {
	const form = `a subscription is {"recipient":"…","consumer":{"mailbox":"…"}}, optionally with "filter", "policy" and "continuity"`
	request, err := readJSON[subscriptionRequest](x, "a subscription", maxSubscriptionBytes, form)
	if err == nil {
		request.Definition.Continuity, err = parseContinuity(request.Continuity)
	}
	return request.SubscriptionStatus, err
}

func (s subscriptions) put(x *exchange, asked engine.SubscriptionChange) error {
	// A parameter such as dry-run must not be passed over.
	if x.request.URL.RawQuery != "" {
		return invalid("this path takes no parameters; to try a filter, post to the path with /dry-run added")
	}
	wanted, err := readSubscription(x)
	if err == nil && s.member != nil {
		err = checkHome(s.member, wanted.Recipient)
	}
	if err != nil {
		return err
	}
	// Status is passed over, but whoever writes this counts on nothing going out.
	if wanted.Paused || wanted.State == engine.SubscriptionPaused {
		if present, _ := s.engine.Subscription(asked.SubscriptionRef); !present.Paused && asked.Expects(present.Tag) {
			return invalid("a PUT does not pause a subscription; leave out paused and state, and post to the path with /pause added")
		}
	}
	if err := x.work(subscriptionWork); err != nil {
		return err
	}
	status, created, err := s.engine.Subscribe(x.request.Context(), asked, wanted.Definition)
	if err == nil && s.member != nil {
		s.member.Announce(x.request.Context())
	}
	if created {
		return x.showSubscription(http.StatusCreated, status, err)
	}
	return x.showSubscription(http.StatusOK, status, err)
}

func (s subscriptions) delete(x *exchange, asked engine.SubscriptionChange) error {
	values, err := x.query("waiting")
	if err != nil {
		return err
	}
	waiting := values.Get("waiting")
	if waiting != "" && waiting != "deliver" && waiting != "discard" {
		return invalid("waiting is %.64q; it must be deliver or discard", waiting)
	}
	if err := x.work(subscriptionWork); err != nil {
		return err
	}
	deletion, err := s.engine.Unsubscribe(x.request.Context(), asked, waiting == "discard")
	return answerWith(x, http.StatusOK, deletion, err)
}

func (s subscriptions) pausing(paused bool) func(*exchange, engine.SubscriptionChange) error {
	return func(x *exchange, asked engine.SubscriptionChange) error {
		if err := x.work(subscriptionWork); err != nil {
			return err
		}
		status, err := s.engine.PauseSubscription(x.request.Context(), asked, paused)
		return x.showSubscription(http.StatusOK, status, err)
	}
}

func (s subscriptions) dryRun(x *exchange, asked engine.SubscriptionChange) error {
	values, err := x.query("limit", "after")
	if err != nil {
		return err
	}
	paging, err := readPaging(values)
	if err != nil {
		return err
	}
	proposed, err := readSubscription(x)
	if err != nil {
		return err
	}
	if proposed.Recipient == "" {
		present, err := s.engine.Subscription(asked.SubscriptionRef)
		if err != nil {
			return err
		}
		proposed.Recipient = present.Recipient
	}
	run, err := s.engine.DryRun(x.request.Context(), asked.Party, proposed.Recipient, proposed.Filter, paging)
	if err != nil {
		return err
	}
	return x.sendPage(run)
}
