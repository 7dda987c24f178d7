package relay

import (
	"bytes"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/as4"
	"github.com/relay/relay/relay/internal/settings"
)

// refuseSharedCredentials refuses each AS4 party as which another could act, unless its agreement allows that.
func (p *plan) refuseSharedCredentials(parties settings.Field) {
	names := slices.Sorted(maps.Keys(p.as4.Partners))
	for _, name := range names {
		if p.config.Parties[name].AS4.SharedCredentials {
			continue
		}
		partner := p.as4.Partners[name]
		i := slices.IndexFunc(names, func(otherName string) bool {
			other := p.as4.Partners[otherName]
			return other != partner && holdsCredentialOf(other, partner) && p.gainsByActingAs(other, partner)
		})
		const remedy = "so that party could act as this one; give each its own, or set shared_credentials: true if one gateway serves both"
		switch at := parties.Key(name).Key("as4"); {
		case i < 0:
		case partner.Sign:
			at.Key("certificate").Fail("has the same key as the party %s, %s", names[i], remedy)
		default:
			at.Key("password").Fail("is also that of the party %s, %s", names[i], remedy)
		}
	}
}

// holdsCredentialOf reports whether a partner has what proves that a request is the owner's.
func holdsCredentialOf(holder, owner *as4.Partner) bool {
	if !owner.Sign {
		return owner.Password != "" && owner.Password == holder.Password
	}
	return slices.ContainsFunc(owner.Signers, func(signer *x509.Certificate) bool {
		sameKey := func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubjectPublicKeyInfo, signer.RawSubjectPublicKeyInfo)
		}
		held := holder.Sign && slices.ContainsFunc(holder.Signers, sameKey) || holder.Encrypt && slices.ContainsFunc(holder.Recipients, sameKey)
		// No signature counts under a certificate that has expired.
		return held && !time.Now().After(signer.NotAfter)
	})
}

// gainsByActingAs reports whether the owner's credential would let a partner do more than it can anyway.
func (p *plan) gainsByActingAs(holder, owner *as4.Partner) bool {
	if len(p.config.Parties[owner.Name].MaySendTo) > 0 || p.hasChannel(owner.Name) {
		return true
	}
	// The owner can only answer what is pushed to it. A host that gets those pushes gives the answers already.
	own, other := owner.Endpoint.URL, holder.Endpoint.URL
	return own != nil && (other == nil || other.Host != own.Host)
}
