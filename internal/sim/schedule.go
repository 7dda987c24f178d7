package sim

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const faultsPerRound = 2

// A schedule arms faults, and lets each strike when a node reaches its boundary.
type schedule struct {
	world  *world
	random *rand.Rand
	// offered are the boundaries that the world's topology has.
	offered []boundary
	drawn   []kind
	// A topology may have some faults armed in every round, and be spared some kinds.
	everyRound []strike
	spared     []kind

	mu     sync.Mutex
	armed  []*fault
	struck []strike
	// lingering counts the faults whose effect has not ended.
	lingering int
}

func (s *schedule) offer(boundaries ...boundary) {
	for _, b := range boundaries {
		if !slices.Contains(s.offered, b) {
			s.offered = append(s.offered, b)
		}
	}
}

func (s *schedule) armRound() {
	for _, next := range s.everyRound {
		s.arm(next)
	}
	for range faultsPerRound {
		next := s.draw()
		s.arm(next)
		// Recovery needs a crash before it, and an open transaction matters most to a link that recovers.
		switch {
		case next.at == duringRecovery:
			s.arm(strike{powerCut, beforeSync})
		case next.at == afterFencing, next.kind == openTxn && slices.Contains(s.offered, afterCommit):
			s.arm(strike{powerCut, afterCommit})
		}
		if next.kind == restored {
			s.later(between(s.random, 0, time.Second), s.world.backUp)
		}
	}
}

func (s *schedule) draw() strike {
	for {
		next := strike{oneOf(s.random, append([]kind{powerCut, powerCut, lostTail, lostTail}, kinds...)...), oneOf(s.random, s.offered...)}
		if next.possible() && s.allows(next.kind) && !slices.Contains(s.spared, next.kind) {
			s.drawn = append(s.drawn, next.kind)
			return next
		}
	}
}

// allows keeps a run within what the documented limits speak of: one lost disk, and no second copy beside it.
func (s *schedule) allows(k kind) bool {
	diskLost := slices.ContainsFunc(s.drawn, kind.losesDisk)
	switch k {
	case restored, wiped:
		return !diskLost && !slices.Contains(s.drawn, paused) && !slices.Contains(s.drawn, lostTail)
	case lostTail:
		// What Kafka loses, only its sender's disk still has.
		return !diskLost && s.world.kafka != nil && len(s.world.kafka.peerTopics) > 0
	case paused:
		return !diskLost
	case clockJump:
		return !slices.Contains(s.drawn, clockJump)
	case openTxn:
		return s.world.kafka != nil
	default:
		return true
	}
}

func (s *schedule) arm(next strike) {
	most := 6
	switch next.at {
	case beforeSync, afterSync:
		most = 60
	case beforeHop, afterHop, duringRecovery:
		most = 16
	case beforeTrim, afterFencing:
		most = 1
	}
	f := &fault{next, s.random.IntN(most), stream(s.world.seed, s.random.Uint64())}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.armed = append(s.armed, f)
}

// reach says that one or two nodes are at a boundary. It returns the fault that strikes there, if any.
func (s *schedule) reach(at boundary, sides ...*life) *fault {
	sides = slices.DeleteFunc(sides, func(l *life) bool { return l == nil || l.ended() })
	if at == "" || len(sides) == 0 {
		return nil
	}
	f := s.due(at)
	if f != nil {
		victim := oneOf(f.random, sides...)
		f.inflict(victim, sync.OnceFunc(func() {
			s.world.story.tell("FAULT %s at %s, %s", f.kind, victim.machine.name(), at)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.struck = append(s.struck, f.strike)
		}))
	}
	return f
}

func (s *schedule) due(at boundary) *fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, f := range s.armed {
		if f.at != at || f.kind == restored && !s.world.backedUp() {
			continue
		}
		if f.skips--; f.skips < 0 {
			s.armed = slices.Delete(s.armed, i, i+1)
			return f
		}
	}
	return nil
}

func (s *schedule) strikes() []strike {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.struck)
}

// lasting keeps calm waiting until over is called.
func (s *schedule) lasting() (over func()) {
	s.linger(1)
	return func() { s.linger(-1) }
}

func (s *schedule) linger(change int) (lingering int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lingering += change
	return s.lingering
}

// later keeps calm waiting for a while, and then for f, which may be nil.
func (s *schedule) later(wait time.Duration, f func()) {
	over := s.lasting()
	go func() {
		defer over()
		if s.world.sleep(wait) && f != nil {
			f()
		}
	}()
}

// calm gives the armed faults a last chance at what is under way, and returns once all have passed.
func (s *schedule) calm() {
	s.world.sleep(2 * time.Second)
	s.mu.Lock()
	s.armed = nil
	s.mu.Unlock()
	for deadline := time.Now().Add(patience); s.linger(0) > 0 && time.Now().Before(deadline); {
		s.world.sleep(time.Second)
	}
}
