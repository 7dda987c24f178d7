package as4

import (
	"crypto/sha256"
	"sync"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
)

const (
	// maxSkew is how far from this node's clock a pull request or a password's digest may have been made.
	maxSkew = 5 * time.Minute
	// maxRemembered bounds one generation of a replayGuard. A partner may have three times what is left of it.
	maxRemembered = 1 << 20
)

// A replayGuard admits each proof of identity once. It keeps two generations, so it remembers one for as
// long as that is fresh.
type replayGuard struct {
	limit int

	mu           sync.Mutex
	young, old   map[[8]byte]struct{}
	youngerSince time.Time
	// counts says how many of the young are each partner's.
	counts map[string]int
}

func (g *replayGuard) admit(partner, proof string, made, now time.Time) error {
	if made.Sub(now).Abs() > maxSkew {
		return ebms.Errorf(ebms.FailedAuthentication, "the request was not made within %s of this gateway's time, %s", maxSkew, now.UTC().Format(time.RFC3339))
	}
	sum := sha256.Sum256([]byte(partner + "\x00" + proof))
	key := [8]byte(sum[:])
	g.mu.Lock()
	defer g.mu.Unlock()
	if now.Sub(g.youngerSince).Abs() > 2*maxSkew {
		g.young, g.old, g.youngerSince = map[[8]byte]struct{}{}, g.young, now
		g.counts = map[string]int{}
	}
	_, inYoung := g.young[key]
	if _, inOld := g.old[key]; inYoung || inOld {
		return ebms.Errorf(ebms.FailedAuthentication, "the request has been seen before")
	}
	if g.counts[partner] >= 3*(g.limit-len(g.young)) {
		return ebms.Errorf(ebms.Other, "too many requests have come in the last minutes")
	}
	g.young[key] = struct{}{}
	g.counts[partner]++
	return nil
}

// admitOnce refuses a request whose credentials are good, but have been shown before.
// A plain password passes without a nonce: whoever could replay it could also read it.
func (g *replayGuard) admitOnce(p *Partner, r *ebms.Received, now time.Time) error {
	if token := r.Token; p.showsPassword(&r.Message) && token.Nonce != nil && !token.Created.IsZero() {
		if err := g.admit(p.Name, "nonce\x00"+string(token.Nonce), token.Created, now); err != nil {
			return err
		}
	}
	// Whoever had a copy of a signed pull request could otherwise use up the channel's attempts.
	if pull := pullIn(&r.Message); pull != nil && p.Sign {
		return g.admit(p.Name, "pull\x00"+pull.ID, pull.Timestamp, now)
	}
	return nil
}
