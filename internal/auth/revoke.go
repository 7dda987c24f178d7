package auth

import (
	"context"
	"crypto/x509"
	"net/http"
	"slices"
)

// A standing lasts for as long as a name keeps all the credentials that it had.
type standing struct {
	ctx    context.Context
	revoke context.CancelFunc
}

func newStanding() standing {
	ctx, revoke := context.WithCancel(context.Background())
	return standing{ctx, revoke}
}

// Standing returns a context that ends when the name loses one of its credentials, for requests that wait long.
func (d *Directory) Standing(name string) context.Context {
	if d == nil {
		return context.Background()
	}
	if s, known := d.standings[name]; known {
		return s.ctx
	}
	return d.strangers.ctx
}

// Confirm refuses a request that was taken for a name's, if a reload has since removed the credential that it showed.
func (d *Directory) Confirm(r *http.Request, name string) error {
	if d.Standing(name).Err() == nil {
		return nil
	}
	latest := d.latest()
	if d.authorities != nil && r.TLS != nil {
		request, state := *r, *r.TLS
		state.VerifiedChains = slices.DeleteFunc(slices.Clone(state.VerifiedChains), latest.distrusts)
		request.TLS = &state
		r = &request
	}
	if present, err := latest.Identify(r); err != nil || present != name {
		return refuse("the request's credential was removed while it was under way")
	}
	return nil
}

// StandingOf is Standing for one request. If a reload has taken only other credentials from the name, it is the name's new standing.
func (d *Directory) StandingOf(r *http.Request, name string) context.Context {
	standing := d.Standing(name)
	if standing.Err() == nil {
		return standing
	}
	if renewed := d.latest().Standing(name); d.Confirm(r, name) == nil {
		return renewed
	}
	return standing
}

func (d *Directory) latest() *Directory {
	for d.successor.Load() != nil {
		d = d.successor.Load()
	}
	return d
}

// distrusts reports whether a chain that was verified earlier ends at an authority that d lacks.
func (d *Directory) distrusts(chain []*x509.Certificate) bool {
	if d.authorities == nil {
		return true
	}
	_, err := chain[len(chain)-1].Verify(x509.VerifyOptions{Roots: d.authorities, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err != nil
}

// Replace ends the standing of each name that has lost a credential since old. Call it before d is used.
func (d *Directory) Replace(old *Directory) {
	lost := map[string]bool{}
	noteLost(lost, old.tokens, d.tokens)
	noteLost(lost, old.certificates, d.certificates)
	noteLost(lost, old.subjects, d.subjects)
	if !d.authorities.Equal(old.authorities) {
		noteLost(lost, old.subjects, nil)
	}
	for name, s := range old.standings {
		if _, kept := d.standings[name]; kept && !lost[name] {
			d.standings[name] = s
		}
	}
	d.strangers = old.strangers
	old.successor.Store(d)
	for name := range lost {
		old.standings[name].revoke()
	}
}

// RevokeStrangers ends the standing of all who called while the node was open.
func (d *Directory) RevokeStrangers() { d.strangers.revoke() }

// Trust tells d which authorities vouch for its subjects. Call it before d is used.
func (d *Directory) Trust(authorities *x509.CertPool) {
	if d != nil {
		d.authorities = authorities
	}
}

func noteLost[K comparable](lost map[string]bool, was, now map[K]string) {
	for credential, name := range was {
		if now[credential] != name {
			lost[name] = true
		}
	}
}
