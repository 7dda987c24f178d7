package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/wake"
)

// A pull waits at one member for a turn, and then looks again where the mailbox is.
const (
	longTurn  = 2 * time.Second
	shortTurn = 200 * time.Millisecond
	// turnPatience is how long beyond its turn a member may take before it is passed over.
	turnPatience = 10 * time.Second
)

// errNothing is a member's answer to a pull that found no message.
var errNothing = errors.New("the mailbox is empty")

// pull asks the mailbox's holders in turn. Asking all at once could lease what nobody is given.
func (d *door) pull(x *exchange, party string) error {
	pull, err := readPull(x)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(pull.Wait)
	for first := true; ; first = false {
		holders, err := d.member.Holders(x.pathValue("name"))
		if err != nil {
			return err
		}
		// A busy holder must not keep the others' messages waiting.
		rand.Shuffle(len(holders), func(i, j int) { holders[i], holders[j] = holders[j], holders[i] })
		turn := longTurn
		if len(holders) > 1 {
			if turn = shortTurn; first {
				turn = 0
			}
		}
		refusals := make([]answered[struct{}], len(holders))
		for i, holder := range holders {
			pull.Wait = max(min(turn, time.Until(deadline)), 0)
			if refusals[i].err = d.pullAt(holder, x, party, pull); refusals[i].err == nil {
				return nil
			}
		}
		if !slices.ContainsFunc(refusals, func(a answered[struct{}]) bool { return errors.Is(a.err, errNothing) }) {
			return whyNone(refusals)
		}
		if !time.Now().Before(deadline) || x.request.Context().Err() != nil || wake.Fired(d.home.engine.Draining()) {
			return x.answer(http.StatusOK, leaseAnswer{Messages: []leasedMessage{}})
		}
	}
}

func (d *door) pullAt(member string, x *exchange, party string, pull engine.Pull) error {
	if member == d.member.Self() {
		return d.home.lend(x, party, pull)
	}
	ctx, cancel := context.WithTimeout(x.request.Context(), pull.Wait+turnPatience)
	defer cancel()
	request := x.request.Clone(ctx)
	request.ContentLength = 0
	request.URL.RawQuery = url.Values{"max": {strconv.Itoa(pull.Max)}, "wait": {pull.Wait.String()}, "lease": {pull.Lease.String()}}.Encode()
	if err := d.address(request, party, member, homeSide, request.URL.RequestURI()); err != nil {
		return err
	}
	request.Body, request.RequestURI = nil, ""
	response, err := d.member.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return errNothing
	}
	// The caller's own pace applies from here on, so the lease is taken whole first.
	lease, err := readAtMost(response.Body, "a lease", maxGathered)
	if err != nil {
		return hop.Errorf(hop.Unavailable, "member %q broke off its answer", member)
	}
	x.Header()["Content-Type"] = plainJSON
	_, _ = x.Write(lease) // A lease that nobody gets runs out.
	return nil
}

// A member's leases begin with its name and a dot, which the engine's own ids lack.
func (p *partner) leaseName(id string) string {
	if p.member == nil || id == "" {
		return id
	}
	return p.member.Self() + "." + id
}

// leaseID undoes leaseName.
func (p *partner) leaseID(name string) string {
	if member, id := splitLease(name); p.member != nil && member == p.member.Self() {
		return id
	}
	return name
}

func splitLease(name string) (member, id string) {
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		return name[:dot], name[dot+1:]
	}
	return "", name
}

// lessor returns the member that gave a lease, or this one, to say that it is unknown.
func (d *door) lessor(lease string) string {
	if member, _ := splitLease(lease); slices.Contains(d.member.Members(), member) {
		return member
	}
	return d.member.Self()
}

func (d *door) ack(x *exchange, party string) error {
	request, err := peek(x, "an acknowledgement", maxAckBytes, readAck)
	if err != nil {
		return err
	}
	return d.at(d.lessor(request.Lease), x, party, d.home.ack)
}

func (d *door) extend(x *exchange, party string) error {
	request, err := peek(x, "an extension", maxPullBytes, readExtension)
	if err != nil {
		return err
	}
	return d.at(d.lessor(request.Lease), x, party, d.home.extend)
}

func (d *door) leasedBody(x *exchange, party string) error {
	if member := d.lessor(x.pathValue("lease")); member != d.member.Self() {
		return d.pass(x.request.Context(), x, party, member, homeSide)
	}
	return d.home.leasedBody(x, party)
}

// peek reads a small body, and leaves it to be read again.
func peek[T any](x *exchange, what string, limit int64, read func(*exchange) (T, error)) (value T, err error) {
	body, err := x.readAll(what, limit)
	if err != nil {
		return value, err
	}
	rewind := func() {
		x.request.Body, x.request.ContentLength, x.request.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		// With more due than is left, no deadline is set on a connection whose body has ended.
		x.readErr, x.readDue = nil, len(body)+1
	}
	defer rewind()
	rewind()
	return read(x)
}
