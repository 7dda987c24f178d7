package as4

import (
	"crypto/sha256"
	"sync"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
)

const (
	// maxSkew is how far from this node's clock a pull request or a password's digest may have been made.
	maxSkew = 5 * time.Minute
	// maxRemembered bounds one generation of a replayGuard.
	maxRemembered = 1 << 20
)

// A replayGuard admits each proof of identity once. It keeps two generations, so it remembers one for as
// long as that is fresh.
type replayGuard struct {
	mu           sync.Mutex
	young, old   map[[16]byte]struct{}
	youngerSince time.Time
}

func (g *replayGuard) admit(proof string, made, now time.Time) error {
	if made.Sub(now).Abs() > maxSkew {
		return ebms.Errorf(ebms.FailedAuthentication, "the request was not made within %s of this gateway's time, %s", maxSkew, now.UTC().Format(time.RFC3339))
	}
	sum := sha256.Sum256([]byte(proof))
	key := [16]byte(sum[:])
	g.mu.Lock()
	defer g.mu.Unlock()
	if now.Sub(g.youngerSince).Abs() > 2*maxSkew {
		g.young, g.old, g.youngerSince = map[[16]byte]struct{}{}, g.young, now
	}
	_, inYoung := g.young[key]
	if _, inOld := g.old[key]; inYoung || inOld {
		return ebms.Errorf(ebms.FailedAuthentication, "the request has been seen before")
	}
	if len(g.young) >= maxRemembered {
		return ebms.Errorf(ebms.Other, "too many requests have come in the last minutes")
	}
	g.young[key] = struct{}{}
	return nil
}

// checkToken lets a plain password pass without a nonce: whoever could replay it could also read it.
func (r *Runtime) checkToken(p *Partner, token *wssec.UsernameToken, now time.Time) error {
	if token == nil || !token.HasPassword(p.Password) || token.Username != p.Username {
		return ebms.Errorf(ebms.FailedAuthentication, "the request lacks the agreed user name and password")
	}
	if token.Nonce == nil || token.Created.IsZero() {
		return nil
	}
	return r.replays.admit(p.Name+"\x00nonce\x00"+string(token.Nonce), token.Created, now)
}
