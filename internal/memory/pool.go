package memory

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/relay/relay/hop"
)

// limits are in bytes.
type limits struct {
	// share is the most that one holder may have, and common the most that large holders may have together.
	share, common int64
	// A holder may have its allowance for as long as total is not reached, whatever the large ones do.
	allowance, total int64
	// keptFromLinks is the part of total that the allowances of links' calls leave, since one receiver can hang behind many links.
	keptFromLinks int64
	// brief says that no holder waits for the network, so small ones can be kept waiting for the sake of a large one.
	brief bool
}

// A Pool is memory that holders, such as parties, claim and give back. It is safe for concurrent use.
type Pool struct {
	limits
	// gauge may be nil.
	gauge *gauge

	mu   sync.Mutex
	used int64
	// large is the part of used that holders beyond their allowance have.
	large   int64
	holders map[string]*holder
	// line has the holders that wait, the one whose turn is next first.
	line []*holder
	// saving says that the common part is kept for a holder in the line. Smaller claims would
	// otherwise pass a large one for ever.
	saving bool
	// reserved is what that holder needs, if the pool is brief and only allowances are in its way.
	reserved int64
	// growing is what the claims that wait in Grow already hold.
	growing int64
}

type holder struct {
	name    string
	held    int64
	claims  int
	waiting []*Claim
}

// linkPrefix begins no party's name.
const linkPrefix = "relay:link/"

// CallsOf returns the holder of a link's calls.
func CallsOf(link string) string { return linkPrefix + link }

// A Claim is part of a pool. A nil one holds nothing, and has room for anything.
type Claim struct {
	pool   *Pool
	holder *holder
	size   int64
	// These are for a claim that waits.
	least, most int64
	// mayGrow says that the claim is from ClaimForUnknown.
	mayGrow bool
	granted chan struct{}
}

func newPool(l limits) *Pool { return &Pool{limits: l, holders: map[string]*holder{}} }

// ErrFull is the refusal of a request for which there is no room.
func ErrFull() error {
	return hop.Errorf(hop.QuotaExceeded, "too much is under way: finish sending requests and reading their answers, then try again")
}

// Claim waits for room for size bytes, and fails with ErrFull once ctx has ended. What is larger than a
// holder's share counts as that share, and so has it to itself.
func (p *Pool) Claim(ctx context.Context, name string, size int64) (*Claim, error) {
	return p.ClaimUpTo(ctx, name, size, size)
}

// ClaimUpTo is Claim for work that can make do with less. It takes as much as there is room for.
func (p *Pool) ClaimUpTo(ctx context.Context, name string, least, most int64) (*Claim, error) {
	c := p.Empty(name)
	c.least, c.most = min(least, p.share), most
	return p.await(ctx, c)
}

// ClaimNow is ClaimUpTo for work that cannot wait. It returns nil if there is no room, or if the holder already waits for some.
func (p *Pool) ClaimNow(name string, least, most int64) *Claim {
	c := p.Empty(name)
	c.least, c.most = min(least, p.share), most
	if !p.grantOrQueue(c) {
		c.Release()
		return nil
	}
	return c
}

// ClaimForUnknown is Claim for something whose size is only known to be at most most. A holder that has next to
// nothing does not wait for that much: it gets what there is room for, and calls Grow if that proves too little.
func (p *Pool) ClaimForUnknown(ctx context.Context, name string, most int64) (*Claim, error) {
	c := p.Empty(name)
	c.least, c.most, c.mayGrow = min(most, p.share), most, true
	return p.await(ctx, c)
}

func (p *Pool) await(ctx context.Context, c *Claim) (*Claim, error) {
	if p.grantOrQueue(c) {
		return c, nil
	}
	select {
	case <-c.granted:
		return c, nil
	case <-ctx.Done():
		c.Release()
		return nil, ErrFull()
	}
}

// Empty returns a claim of no bytes, for work that cannot wait and grows with Resize.
func (p *Pool) Empty(name string) *Claim {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.holders[name]
	if h == nil {
		h = &holder{name: name}
		p.holders[name] = h
	}
	h.claims++
	return &Claim{pool: p, holder: h}
}

func (p *Pool) grantOrQueue(c *Claim) (granted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := c.holder
	if len(h.waiting) == 0 {
		if p.grant(c) {
			return true
		}
		p.line = append(p.line, h)
	}
	c.granted = make(chan struct{})
	h.waiting = append(h.waiting, c)
	p.serve()
	return false
}

// room is how much more a holder may have now.
func (p *Pool) room(h *holder) int64 {
	left := p.total - p.used - p.reserved
	if strings.HasPrefix(h.name, linkPrefix) {
		left -= p.keptFromLinks
	}
	room := max(0, min(p.allowance-h.held, left))
	if p.saving {
		return room
	}
	common := p.common - p.used
	if p.brief {
		common = min(p.common-p.largeBeside(h)-h.held, p.total-p.used)
	}
	return max(room, min(p.share-h.held, common))
}

// largeBeside is what the large holders other than h have.
func (p *Pool) largeBeside(h *holder) int64 { return p.large - p.heldIfLarge(h) }

func (p *Pool) heldIfLarge(h *holder) int64 {
	if h.held > p.allowance {
		return h.held
	}
	return 0
}

// needs is the least that a waiting claim can be granted.
func (p *Pool) needs(c *Claim) int64 {
	const start = 4 * Small
	if c.mayGrow && c.holder.held+start <= p.allowance {
		return min(start, c.least)
	}
	return c.least
}

func (p *Pool) grant(c *Claim) bool {
	room := p.room(c.holder)
	if room < p.needs(c) {
		return false
	}
	c.set(min(room, c.most))
	return true
}

// serve grants what it can. A holder that is served goes to the end of the line.
func (p *Pool) serve() {
	p.saving, p.reserved = false, 0
	for i := 0; i < len(p.line); {
		h := p.line[i]
		next := h.waiting[0]
		if !p.grant(next) {
			p.saveFor(h, p.needs(next))
			i++
			continue
		}
		close(next.granted)
		h.waiting = h.waiting[1:]
		p.line = slices.Delete(p.line, i, i+1)
		if len(h.waiting) > 0 {
			p.line = append(p.line, h)
		}
	}
}

// saveFor keeps room for the first holder in the line that its share does not hold back.
func (p *Pool) saveFor(h *holder, needs int64) {
	if p.saving || h.held+needs > p.share {
		return
	}
	p.saving = true
	if p.brief && p.largeBeside(h)+h.held+needs <= p.common {
		p.reserved = needs
	}
}

func (c *Claim) set(size int64) {
	others := c.pool.largeBeside(c.holder)
	c.pool.gauge.add(size - c.size)
	c.pool.used += size - c.size
	c.holder.held += size - c.size
	c.pool.large = others + c.pool.heldIfLarge(c.holder)
	c.size = size
}

// Size is how many bytes the claim holds.
func (c *Claim) Size() int64 { return c.size }

// Resize makes the claim one of size bytes, without waiting. If there is no room to grow, it reports false and changes nothing.
func (c *Claim) Resize(size int64) bool {
	if c == nil {
		return true
	}
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	size = min(size, p.share)
	if size-c.size > p.room(c.holder) {
		return false
	}
	c.set(size)
	p.serve()
	return true
}

// Grow waits until the claim has at least size bytes, and fails with ErrFull once ctx has ended.
// It fails at once if those who wait here would hold so much that they could only wait for each other.
func (c *Claim) Grow(ctx context.Context, size int64) error {
	if c == nil || size <= c.size || c.Resize(size) {
		return nil
	}
	p, had := c.pool, c.size
	defer p.addGrowing(-had)
	if p.addGrowing(had)+size > p.common {
		return ErrFull()
	}
	more, err := p.Claim(ctx, c.holder.name, min(size, p.share)-had)
	if err != nil {
		return err
	}
	defer more.Release()
	p.mu.Lock()
	defer p.mu.Unlock()
	c.set(had + more.size)
	more.set(0)
	return nil
}

// addGrowing returns the new sum.
func (p *Pool) addGrowing(bytes int64) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.growing += bytes
	return p.growing
}

// Release gives the memory back. Calling it again is harmless.
func (c *Claim) Release() {
	if c == nil {
		return
	}
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	h := c.holder
	if h == nil {
		return
	}
	c.set(0)
	c.holder = nil
	if c.granted != nil {
		h.waiting = slices.DeleteFunc(h.waiting, func(other *Claim) bool { return other == c })
		p.line = slices.DeleteFunc(p.line, func(other *holder) bool { return len(other.waiting) == 0 })
	}
	h.claims--
	if h.claims == 0 {
		delete(p.holders, h.name)
	}
	p.serve()
}
