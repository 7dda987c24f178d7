package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/envelope"
)

// maxGathered bounds one member's answer to a request that all are asked.
const maxGathered = 64 << 20

// A door is the partner API of a cluster's member. It takes messages itself, and passes any other
// request to whichever member has the answer.
type door struct {
	// outer authenticates the caller.
	outer       *partner
	front, home *partner
	member      *cluster.Member
}

func routeDoor(r *router, outer *partner, m *Membership) {
	d := &door{outer: outer, member: m.Member}
	d.front, d.home = m.sides(outer.log)
	r.post("/v1/to/{recipient}", outer.asSender(d.send))
	r.post("/v1/batch", outer.asSender(outer.sendBatch))
	r.get("/v1/messages", outer.asParty(d.list))
	r.get("/v1/messages/*", outer.asParty(d.status))
	r.post("/v1/mailboxes/{name}/pull", outer.asParty(d.pull))
	r.post("/v1/mailboxes/{name}/ack", outer.asParty(d.ack))
	r.post("/v1/mailboxes/{name}/extend", outer.asParty(d.extend))
	r.get("/v1/mailboxes/{name}/leases/{lease}/{number}", outer.asParty(d.leasedBody))
	d.routeSubscriptions(r)
}

// send brings a request that waits and its reply together, at the member that is the replier's home.
// If that one is away nobody waits there, and this member takes the message like any other.
func (d *door) send(x *exchange, party string) error {
	replier, header := "", x.request.Header
	if header.Get(envelope.InReplyTo) != "" {
		replier = party
	} else if to := x.pathValue("recipient"); d.waitsForReply(header, party, to) {
		replier = to
	}
	if replier != "" {
		if home, _, err := d.member.Home(replier); err == nil && home != d.member.Self() {
			var connected atomic.Bool
			ctx := httptrace.WithClientTrace(x.request.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
			if err := d.pass(ctx, x, party, home, frontSide); err == nil || connected.Load() {
				return err
			}
		}
	}
	return d.outer.send(x, party)
}

func (d *door) waitsForReply(h http.Header, from, to string) bool {
	if asked := h.Get(envelope.Wait); asked != "" {
		return strings.EqualFold(asked, string(engine.WaitReply))
	}
	return d.outer.engine.Terms(from, to).Wait == engine.WaitReply
}

// at has a member's home answer a request, by local if that is this one.
func (d *door) at(member string, x *exchange, party string, local func(*exchange, string) error) error {
	if member == d.member.Self() {
		return local(x, party)
	}
	ctx, cancel := context.WithTimeout(x.request.Context(), x.pace.period)
	defer cancel()
	return d.pass(ctx, x, party, member, homeSide)
}

var quiet = log.New(io.Discard, "", 0)

// pass has another member answer a request. After an error nothing has been written.
func (d *door) pass(ctx context.Context, x *exchange, party, member string, to side) error {
	var failure error
	request := x.request.Clone(ctx)
	if err := d.address(request, party, member, to, x.request.URL.RequestURI()); err != nil {
		return err
	}
	request.Body = pacedBody{x}
	proxy := httputil.ReverseProxy{
		Transport: d.member.Transport(), ErrorLog: quiet,
		// A trailer's values come only with the body's end, after any copy of it was made.
		Rewrite: func(p *httputil.ProxyRequest) { p.Out.Trailer = x.request.Trailer },
		ModifyResponse: func(response *http.Response) error {
			if !cluster.IsFromMember(response) {
				return errors.New("its URL answers " + response.Status)
			}
			response.Header.Del(cluster.MemberHeader)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	if proxy.ServeHTTP(x, request); failure != nil {
		return cluster.Unreachable(member, failure)
	}
	return nil
}

func (d *door) address(r *http.Request, party, member string, to side, uri string) error {
	r.Header.Set(envelope.From, party)
	return d.member.Address(r, member, string(to)+uri)
}

// An answered is one member's answer to a request that all are asked.
type answered[T any] struct {
	member string
	value  T
	err    error
}

// gather gets a URI from one side of every member at once. local stands in for this member's handler.
func gather[T any](x *exchange, d *door, party string, from side, uri string, local func() (T, error)) []answered[T] {
	ctx, cancel := context.WithTimeout(x.request.Context(), cluster.AskTimeout)
	defer cancel()
	members := d.member.Members()
	answers := make([]answered[T], len(members))
	var calls sync.WaitGroup
	for i, member := range members {
		calls.Go(func() {
			a := &answers[i]
			if a.member = member; member == d.member.Self() {
				a.value, a.err = local()
			} else {
				a.err = get(ctx, d, party, member, from, uri, &a.value)
			}
		})
	}
	calls.Wait()
	return answers
}

func get[T any](ctx context.Context, d *door, party, member string, from side, uri string, value *T) error {
	request := (&http.Request{Method: http.MethodGet, Header: http.Header{}}).WithContext(ctx)
	if err := d.address(request, party, member, from, uri); err != nil {
		return err
	}
	response, err := d.member.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.LimitReader(response.Body, maxGathered)).Decode(value); err != nil {
		return cluster.Unreachable(member, err)
	}
	return nil
}

// whyNone is the error for answers of which none has what was asked for. It is hop.NotFound only if
// every member has said so.
func whyNone[T any](answers []answered[T]) (err error) {
	for _, a := range answers {
		if a.err != nil && (err == nil || hop.CodeOf(a.err) != hop.NotFound) {
			err = a.err
		}
	}
	return err
}
