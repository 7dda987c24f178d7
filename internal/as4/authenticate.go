package as4

import (
	"context"
	"crypto/x509"
	"slices"

	"github.com/relay/relay/internal/as4/ebms"
)

// A proof is how a request has shown who sends it.
type proof struct {
	request *ebms.Received
	// signer is nil if the agreement has no signatures.
	signer *x509.Certificate
}

// sender returns the name in whose shares of the node the request's parts count. No party's name has a slash.
func (x *exchange) sender() string {
	if x.proof == nil {
		return "as4/"
	}
	return x.partner.Name
}

// authenticate reads the rest of a request, and checks that it is the partner's.
func (x *exchange) authenticate(ctx context.Context, r *ebms.Received) error {
	if err := x.checkSecret(r); err != nil {
		return err
	}
	// The fault is this node's, so the error is temporary and the partner keeps its message.
	if err := x.partner.checkSigners(x.now()); err != nil {
		return err
	}
	policy := x.policy(x.partner, x.now())
	policy.HeaderVerified = func(signer *x509.Certificate) error {
		if err := x.replays.admitOnce(x.partner, r, x.now()); err != nil {
			return err
		}
		x.proof = &proof{r, signer}
		if err := x.claimant.Proved(x.partner.Name, x.confirm); err != nil {
			return refusalOf(err)
		}
		return nil
	}
	if err := r.Verify(ctx, policy); err != nil {
		return err
	}
	return x.confirm()
}

// checkSecret checks the password or the HTTP credentials, where the agreement asks for them.
func (x *exchange) checkSecret(r *ebms.Received) error {
	switch p := x.partner; {
	case p.showsPassword(&r.Message):
		if r.Token == nil || !r.Token.HasPassword(p.Password) || r.Token.Username != p.Username {
			return ebms.Errorf(ebms.FailedAuthentication, "the request lacks the agreed user name and password")
		}
	case !p.Sign:
		if name, err := x.Identify(x.request); err != nil || name != p.Name {
			return ebms.Errorf(ebms.FailedAuthentication, "the request lacks the party's HTTP credentials")
		}
	}
	return nil
}

// confirm has a request go on under the settings that are now in force, or refuses it if its proof does not
// hold under them. A slow partner chooses how long its request and the answer last.
func (x *exchange) confirm() error {
	door, inForce := x.current()
	if !inForce {
		return errNoGateway()
	}
	if door.Settings != x.Settings {
		renewed := *x
		renewed.Door, renewed.partner = door, nil
		// A message for which there is no partner any more is refused below.
		_ = renewed.findPartner(&x.proof.request.Message)
		if !x.proves(door, renewed.partner) {
			return errProofOutdated()
		}
		*x = renewed
	}
	return x.checkProofStands()
}

// checkProofStands refuses a request whose proof a reload has made worthless, even one that is still under way.
func (x *exchange) checkProofStands() error {
	door, isGateway := x.latest()
	if isGateway && (door.Settings == x.Settings || x.proves(door, door.Partners[x.partner.Name])) {
		return nil
	}
	return errProofOutdated()
}

// proves reports whether the request's proof also holds for p, which is a partner of another door or nil.
func (x *exchange) proves(door Door, p *Partner) bool {
	switch {
	case p == nil, p.Name != x.partner.Name, p.Encrypt && !x.partner.Encrypt:
		return false
	case p.Sign && (x.proof.signer == nil || !slices.ContainsFunc(p.Signers, x.proof.signer.Equal)):
		return false
	}
	there := exchange{Door: door, request: x.request, partner: p}
	return there.checkSecret(x.proof.request) == nil
}

// errProofOutdated is temporary, so that the partner keeps its message and shows its present credentials.
func errProofOutdated() error {
	return ebms.Errorf(ebms.Other, "the agreement or its credentials changed while the request was under way")
}

func errNoGateway() error {
	return ebms.Errorf(ebms.ProcessingModeMismatch, "this node is no AS4 gateway any more")
}
