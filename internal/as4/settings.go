// Package as4 makes a node an AS4 message handler: a way in, a link, and both ends of a pull.
//
// It only translates between ebMS and the engine. What a partner is sent follows from the stored message and
// the settings alone, so a retry has the same id and digests, and a late receipt can be checked against them.
package as4

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/post"
)

// Settings are all that a node knows of AS4. The caller has checked them; zero means zero, not a default.
type Settings struct {
	// ID is this gateway's PartyId.
	ID ebms.Typed
	// Keys all decrypt, and the first that is valid signs.
	Keys []*wssec.KeyPair
	// Addresses gives senders and recipients their names in originalSender and finalRecipient.
	Addresses map[string]ebms.Typed
	// Gateways names the partner that a name with an address is behind, if any. That one may send under the address too.
	Gateways map[string]string
	// Partners go by their party's name, and Routes by their own.
	Partners   map[string]*Partner
	Routes     map[string]*Route
	MaxPayload int64
	// LargeParts is how many large parts of one partner are worked on at once.
	LargeParts int
	Log        zerolog.Logger
}

// A Partner is another gateway, with the P-Mode that holds in both directions.
type Partner struct {
	Name string
	ID   ebms.Typed
	// Role is the partner's and OwnRole this node's. Empty ones follow from who begins the exchange, and are not checked.
	Role, OwnRole string
	Agreement     ebms.Typed
	// Services and Actions, unless empty, are those that the partner may send.
	Services, Actions pattern.List
	// DeliverTo, if set, is the recipient of all that the partner sends, other than replies.
	DeliverTo string

	Sign, Encrypt, Compress bool
	// Signers may all sign. Payloads are encrypted for the first of Recipients that is valid.
	Signers, Recipients []*x509.Certificate
	KeyReference        wssec.KeyReference
	// Username and Password, if set, are in a UsernameToken of each pull request, and of each request that is not signed.
	Username, Password string

	// Endpoint has no URL if the partner only ever calls this node.
	Endpoint post.Options
	// Callback says that the receipt of a push comes in a request of its own.
	Callback bool
	// WrapReceipts puts the copy in a reception-awareness receipt inside phase4's element.
	WrapReceipts bool
	// ResendAfter is how long a receipt that does not come in a response is waited for.
	ResendAfter time.Duration
	// KeepReceipts is how long signed receipts are kept.
	KeepReceipts time.Duration
}

// A Route is an as4 link.
type Route struct {
	Name    string
	Partner *Partner
	// Channel, if set, is the MPC from which the partner pulls. Otherwise messages are pushed.
	Channel string
	// Service and Action are for messages that name none.
	Service ebms.Typed
	Action  string
}

// Pulled reports whether the route's messages wait for the partner to ask for them.
func (r *Route) Pulled() bool { return r.Channel != "" }

func (s *Settings) partnerWith(ids []ebms.Typed) *Partner {
	for _, id := range ids {
		for _, partner := range s.Partners {
			if partner.ID == id {
				return partner
			}
		}
	}
	return nil
}

func (s *Settings) routeOn(channel string) *Route {
	for _, route := range s.Routes {
		if route.Channel == channel {
			return route
		}
	}
	return nil
}

// policy is what a partner's messages must meet.
func (s *Settings) policy(p *Partner, now time.Time) ebms.Policy {
	policy := ebms.Policy{Keys: s.Keys, Encrypted: p.Encrypt, Now: now}
	if p.Sign {
		policy.Signers = p.Signers
	}
	return policy
}

// errCertificate marks a fault that no message is to blame for.
var errCertificate = errors.New("no certificate can be used")

// security is how to protect a message for a partner.
func (s *Settings) security(p *Partner, m *ebms.Message, now time.Time) (security ebms.Security, err error) {
	security.KeyReference = p.KeyReference
	if p.Sign {
		security.Signer, err = firstValid(s.Keys, func(k *wssec.KeyPair) *x509.Certificate { return k.Certificate }, now, "this node")
	}
	// Whatever answered such a request would be refused.
	if err == nil && (m.User != nil || pullIn(m) != nil) {
		err = p.checkSigners(now)
	}
	if err == nil && p.Encrypt && m.User != nil {
		security.Recipient, err = firstValid(p.Recipients, itself, now, p.Name)
	}
	return security, err
}

// checkSigners fails while no signature of the partner's can verify.
func (p *Partner) checkSigners(now time.Time) error {
	if !p.Sign {
		return nil
	}
	_, err := firstValid(p.Signers, itself, now, p.Name)
	return err
}

func itself(c *x509.Certificate) *x509.Certificate { return c }

func firstValid[T any](all []T, certificate func(T) *x509.Certificate, now time.Time, owner string) (found T, err error) {
	for _, candidate := range all {
		if err = wssec.CheckCertificate(certificate(candidate), now); err == nil {
			return candidate, nil
		}
	}
	return found, fmt.Errorf("%w for %s: %w", errCertificate, owner, err)
}

func pullIn(m *ebms.Message) *ebms.Signal {
	if i := slices.IndexFunc(m.Signals, func(s ebms.Signal) bool { return s.Pull != nil }); i >= 0 {
		return &m.Signals[i]
	}
	return nil
}

// showsPassword reports whether a request to or from the partner has a UsernameToken.
func (p *Partner) showsPassword(m *ebms.Message) bool {
	return p.Password != "" && (!p.Sign || pullIn(m) != nil)
}
