package sim

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"
)

// A boundary is a moment in a node's work, as its disk or its network sees it. The empty one is none.
type boundary string

const (
	beforeSync     boundary = "before a sync"
	afterSync      boundary = "after a sync"
	beforeTrim     boundary = "before a trim"
	duringRecovery boundary = "during recovery"
	beforeIntake   boundary = "before intake"
	beforeReceipt  boundary = "before the receipt"
	afterReceipt   boundary = "after the receipt"
	beforeHop      boundary = "before a hop"
	afterHop       boundary = "after a hop"
	afterLease     boundary = "after a lease"
	beforeAck      boundary = "before an ack"
	afterAck       boundary = "after an ack"
	beforeCall     boundary = "before a webhook"
	afterCall      boundary = "after a webhook"
	afterFencing   boundary = "after fencing"
	beforeProduce  boundary = "before produce"
	afterProduce   boundary = "after produce"
	beforeCommit   boundary = "before commit"
	afterCommit    boundary = "after commit"
	afterFetch     boundary = "after a fetch"
)

var (
	// nodeBoundaries are those with no request or reply on its way.
	nodeBoundaries = []boundary{beforeSync, afterSync, beforeTrim, duringRecovery, afterReceipt}
	boundaries     = slices.Concat(nodeBoundaries, []boundary{
		beforeIntake, beforeReceipt, beforeHop, afterHop, afterLease, beforeAck, afterAck, beforeCall, afterCall,
		afterFencing, beforeProduce, afterProduce, beforeCommit, afterCommit, afterFetch,
	})
)

// A kind is a kind of fault.
type kind string

const (
	powerCut    kind = "power"
	stopped     kind = "stop"
	syncError   kind = "fsync"
	diskAtFloor kind = "floor"
	diskFull    kind = "full"
	lost        kind = "lose"
	delayed     kind = "delay"
	repeated    kind = "repeat"
	cutOff      kind = "cutoff"
	paused      kind = "pause"
	openTxn     kind = "txn"
	lostTail    kind = "tail"
	clockJump   kind = "clock"
	restored    kind = "restore"
	wiped       kind = "wipe"
)

var kinds = []kind{powerCut, stopped, syncError, diskAtFloor, diskFull, lost, delayed, repeated, cutOff, paused, openTxn, lostTail, clockJump, restored, wiped}

func (k kind) onWire() bool    { return k == lost || k == delayed || k == repeated }
func (k kind) losesDisk() bool { return k == restored || k == wiped }

// A strike is a kind of fault at a boundary.
type strike struct {
	kind kind
	at   boundary
}

func (s strike) possible() bool {
	if s.kind.onWire() {
		return !slices.Contains(nodeBoundaries, s.at)
	}
	// What a lost disk held is learnt from its node, which answers only once it has recovered.
	return !s.kind.losesDisk() || s.at != duringRecovery
}

// A fault waits for its boundary to be reached once more than it skips.
type fault struct {
	strike
	skips  int
	random *rand.Rand
}

// duration is as often within the time-outs of nodes and clients as beyond them.
func (f *fault) duration() time.Duration {
	return between(f.random, 10*time.Millisecond, oneOf(f.random, time.Second, 8*time.Second, 45*time.Second))
}

// inflict does to a node what is not done on a wire. It calls struck if and when the fault takes effect.
func (f *fault) inflict(l *life, struck func()) {
	m, w := l.machine, l.machine.world
	switch f.kind {
	case powerCut, stopped, paused, restored, wiped:
		if l.end(f) {
			struck()
		}
	case syncError:
		m.volume.trouble(&trouble{err: syscall.EIO, once: true, until: time.Now().Add(5 * time.Second), struck: struck})
		w.schedule.later(5*time.Second, nil)
	case diskAtFloor, diskFull:
		lasts := 2*time.Second + f.duration()
		t := &trouble{free: oneOf[uint64](f.random, 0, 100<<20), until: time.Now().Add(lasts), struck: struck}
		if f.kind == diskFull {
			t.free, t.err = 0, syscall.ENOSPC
		}
		m.volume.trouble(t)
		w.schedule.later(lasts, nil)
	case cutOff:
		m.cutOff.Add(1)
		struck()
		w.schedule.later(f.duration(), func() { m.cutOff.Add(-1) })
	case clockJump:
		f.jumpClock(m)
		struck()
	case openTxn:
		w.schedule.later(0, func() {
			if err := w.kafka.holdTransaction(f.random.Uint64(), 5*time.Second+f.duration(), struck); err != nil {
				w.problem("another producer's transaction: %w", err)
			}
		})
	case lostTail:
		w.kafka.loseTail(f, struck)
	case lost, delayed, repeated:
		struck()
	}
}

// jumpClock stays within the hour for which the repeat of an acknowledgement is recognised. A clock
// that goes back prolongs leases by as much, so a long jump back is put right after a while.
func (f *fault) jumpClock(m *machine) {
	jump := oneOf(f.random, between(f.random, time.Second, 50*time.Minute), -between(f.random, time.Second, 50*time.Minute), -f.duration())
	m.skew.Add(int64(jump))
	if jump < -time.Minute {
		m.world.schedule.later(f.duration(), func() { m.skew.Add(-int64(jump)) })
	}
}
