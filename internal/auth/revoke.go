package auth

import "context"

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
	if d == nil || d.standings[name].ctx == nil {
		return context.Background()
	}
	return d.standings[name].ctx
}

// Replace ends the standing of each name that has lost a credential since old. Call it before d is used.
func (d *Directory) Replace(old *Directory) {
	lost := map[string]bool{}
	noteLost(lost, old.tokens, d.tokens)
	noteLost(lost, old.certificates, d.certificates)
	noteLost(lost, old.subjects, d.subjects)
	for name, s := range old.standings {
		if lost[name] {
			s.revoke()
		} else if _, kept := d.standings[name]; kept {
			d.standings[name] = s
		}
	}
}

func noteLost[K comparable](lost map[string]bool, was, now map[K]string) {
	for credential, name := range was {
		if now[credential] != name {
			lost[name] = true
		}
	}
}
