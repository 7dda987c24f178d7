package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A large message for a peer steps aside: it is parked, which holds its group, while its link sends the
// payload ahead. Only memory says why it is parked. A timer keeps asking, so after a restart, or once its
// route has changed, it goes back to its queue like any parked message that has nothing to wait for.
// A payload that the peer has no room for steps aside too, and stands there until it has.

const (
	// maxAside bounds a link's siding. Further large messages become waiters or, in a cluster, keep their place in the queue.
	maxAside = 4096
	// asideRecheck is the timer's interval.
	asideRecheck = 5 * time.Second
	// mediumShare is the part of link.Limit.Large from which a message steps aside if it is one of a backlog.
	mediumShare = 4
)

type asideStage uint8

const (
	standing  asideStage = iota // it waits for its turn, or for room
	uploading                   // the link sends its payload
	uploaded                    // it is back in the queue, and the far end holds its payload
	recalled                    // it is back in the queue, being small enough to go whole
)

// An aside is a message on a siding. Only its stage changes.
type aside struct {
	queue store.Queue
	lane  store.Lane
	// record has only what names, dates, orders and routes the message.
	record store.Record
	stage  asideStage
	// message is set for an upload, and belongs to the stream.
	message link.Message
}

func (a *aside) isParked() bool { return a.stage == standing || a.stage == uploading }

// A siding holds one stream's asides, oldest first.
type siding struct {
	asides []*aside
	// bySender counts those of each sender.
	bySender map[string]int
	// large is the stream's last link.Limit.Large.
	large int64
	// largest is the most that the peer takes of one payload, or zero until the link has said.
	largest int64
	// recalledThrough is the queue's tail after the last recall.
	recalledThrough uint64
}

// fits reports whether a payload need not wait for room. One that the peer would never take goes on, for the link to turn it back.
func (own *siding) fits(e *hop.Envelope, far *farSpace, ahead int64) bool {
	return far.fits(e, ahead) || own.largest > 0 && e.Size > own.largest
}

// lacksRoom reports whether an aside waits for room, and not just for its turn.
func (own *siding) lacksRoom(a *aside, far *farSpace) bool {
	return a.stage == standing && !own.fits(&a.record.Envelope, far, 0)
}

// hasPlaceFor reports whether a sender has fewer asides than it leaves places for.
func (own *siding) hasPlaceFor(from string) bool {
	return own.bySender[from] < maxAside-len(own.asides)
}

// sidings is shared by the streams and the writer. Its lock is never held across a wait.
type sidings struct {
	mu      sync.Mutex
	byLane  map[store.Lane]*aside
	byQueue map[store.Queue]*siding
}

// with calls f under the lock.
func (all *sidings) with(queue store.Queue, f func(*siding)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byQueue == nil {
		all.byLane, all.byQueue = map[store.Lane]*aside{}, map[store.Queue]*siding{}
	}
	if all.byQueue[queue] == nil {
		all.byQueue[queue] = &siding{bySender: map[string]int{}}
	}
	f(all.byQueue[queue])
}

// drop needs the lock.
func (all *sidings) drop(a *aside) {
	if all.byLane[a.lane] == a {
		delete(all.byLane, a.lane)
		s := all.byQueue[a.queue]
		s.asides = slices.DeleteFunc(s.asides, func(other *aside) bool { return other == a })
		from := a.record.Envelope.From
		s.bySender[from]--
		if s.bySender[from] == 0 {
			delete(s.bySender, from)
		}
	}
}

// add puts a message on a siding, in place of any other of its lane.
func (all *sidings) add(queue store.Queue, record *store.Record, resent bool) {
	e := &record.Envelope
	a := &aside{queue: queue, lane: record.Lane(), record: store.Record{
		Envelope: hop.Envelope{From: e.From, ID: e.ID, To: e.To, Group: e.Group, Sequence: e.Sequence, Size: e.Size, Digest: e.Digest},
		StoredAt: record.StoredAt, Position: record.Position, Back: record.Back, Copy: record.Copy,
	}}
	if resent {
		_, a.record.SentTo = splitQueue(queue)
	}
	all.with(queue, func(s *siding) {
		if old := all.byLane[a.lane]; old != nil {
			all.drop(old)
		}
		all.byLane[a.lane] = a
		s.asides = append(s.asides, a)
		s.bySender[e.From]++
	})
}

// parkedAt returns the aside that is parked at a position of a lane, or nil.
func (all *sidings) parkedAt(lane store.Lane, position uint64) *aside {
	all.mu.Lock()
	defer all.mu.Unlock()
	if a := all.byLane[lane]; a != nil && a.isParked() && a.record.Position == position {
		return a
	}
	return nil
}

// giveUp takes a message that has failed off its siding.
func (all *sidings) giveUp(lane store.Lane, position uint64) {
	if a := all.parkedAt(lane, position); a != nil {
		all.with(a.queue, func(*siding) { all.drop(a) })
	}
}

// mayStepAside reports whether a payload is large enough for that, if many wait with it.
func (all *sidings) mayStepAside(queue store.Queue, size int64) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.byQueue[queue]
	return s != nil && s.large > 0 && size*mediumShare > s.large
}

// isFullFor reports whether a sender has all its places on a siding.
func (all *sidings) isFullFor(queue store.Queue, from string) (full bool) {
	all.with(queue, func(own *siding) { full = !own.hasPlaceFor(from) })
	return full
}

// turnsAway reports whether a record would hold up others in the queue, and has no place on the siding either.
func (all *sidings) turnsAway(queue store.Queue, record *store.Record, far *farSpace) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	own, e := all.byQueue[queue], &record.Envelope
	if own == nil || own.hasPlaceFor(e.From) {
		return false
	}
	if a := all.byLane[record.Lane()]; a != nil && a.record.Position == record.Position {
		return false
	}
	return e.Size > own.large || !own.fits(e, far, 0)
}

// standsAside reports whether a parked message waits on a siding, and if so sets the timer that asks again.
func (c *change) standsAside(lane store.Lane, position uint64) bool {
	a := c.engine.sidings.parkedAt(lane, position)
	if a == nil {
		return false
	}
	if route := c.rules.routeOf(&a.record); route == nil || route.queue(a.record.Envelope.To) != a.queue {
		c.engine.sidings.giveUp(lane, position)
		return false
	}
	// A round time gives a lane one timer however often it is stirred, and lets all lanes share a write.
	c.setTimer(store.At(c.now.Time().Truncate(asideRecheck).Add(asideRecheck)), store.RetryTimer, string(lane))
	return true
}

// isHeldUp reports whether a hold is one for operators to see: a group's, and not for a payload on its way.
func (e *Engine) isHeldUp(lane store.Lane, hold *store.Hold) bool {
	e.sidings.mu.Lock()
	defer e.sidings.mu.Unlock()
	a := e.sidings.byLane[lane]
	return groupOf(lane).To != "" && (a == nil || hold.Floor < a.record.Position)
}

// stepsAside decides on a record that could otherwise be offered. queued counts it and those behind it,
// and ahead is the bytes that were offered before it.
func (s *stream) stepsAside(record *store.Record, queued uint64, large int64, far *farSpace, ahead int64) (steps bool) {
	e := &record.Envelope
	isLarge := e.Size*int64(min(queued, mediumShare)) > large
	if large == 0 || !isLarge && far.fits(e, ahead) {
		return false
	}
	all := &s.engine.sidings
	all.with(s.queue, func(own *siding) {
		a := all.byLane[record.Lane()]
		rejoined := a != nil && !a.isParked() && a.queue == s.queue && a.record.Position == record.Position
		wants := isLarge && !rejoined || !own.fits(e, far, ahead)
		steps = wants && (rejoined || own.hasPlaceFor(e.From))
	})
	return steps
}

// recall keeps one portion of the asides that can go whole in the queue, and no more, so that others pass between them.
func (s *stream) recall(ctx context.Context, large int64) error {
	all := &s.engine.sidings
	for large > 0 {
		var lanes []store.Lane
		all.with(s.queue, func(own *siding) {
			own.large = large
			if s.read >= own.recalledThrough {
				lanes = all.pickRecalls(own, s.room.far.Load(), s.pendingBytes())
			}
		})
		if len(lanes) == 0 {
			break
		}
		if err := s.sendBack(ctx, lanes...); err != nil {
			return err
		}
		var tail uint64
		if err := s.engine.view(func(r store.Reader) { tail = r.Count(s.queue.Tail()) }); err != nil {
			return err
		}
		all.with(s.queue, func(own *siding) { own.recalledThrough = tail })
	}
	return nil
}

// pickRecalls needs the lock. It forgets the last portion, which has been read.
func (all *sidings) pickRecalls(own *siding, far *farSpace, pending int64) (lanes []store.Lane) {
	var bytes int64
	for _, a := range slices.Clone(own.asides) {
		switch size := a.record.Envelope.Size; {
		case a.stage == recalled:
			all.drop(a)
		case a.stage == standing && bytes+size <= own.large && own.fits(&a.record.Envelope, far, pending+bytes):
			a.stage = recalled
			bytes += size
			lanes = append(lanes, a.lane)
		}
	}
	return lanes
}

func (s *stream) sendBack(ctx context.Context, lanes ...store.Lane) error {
	return s.engine.update(ctx, func(c *change) error {
		for _, lane := range lanes {
			c.stir(lane)
		}
		return nil
	})
}

func (s *stream) Uploads(most int, bytes int64) (messages []link.Message, err error) {
	s.gate.Lock()
	defer s.gate.Unlock()
	all, empty := &s.engine.sidings, false
	all.with(s.queue, func(own *siding) {
		own.largest = bytes
		empty = len(own.asides) == 0
	})
	if empty || !s.resumed || !s.isOpen() {
		return nil, nil
	}
	err = s.engine.view(func(r store.Reader) {
		// Each one that has ended makes room for another.
		for again := true; again; {
			var chosen []*aside
			all.with(s.queue, func(own *siding) { chosen = own.chooseUploads(most, &s.room, s.pendingBytes()) })
			messages, again = nil, false
			for _, a := range chosen {
				switch {
				case !s.isUnderWay(r, a):
					all.with(s.queue, func(*siding) { all.drop(a) })
					again = true
				case a.stage == uploading:
					messages = append(messages, s.uploadOf(r, a))
				}
			}
		}
	})
	return messages, err
}

// chooseUploads needs the lock. It returns the uploads under way, after beginning as many as there is room for.
func (own *siding) chooseUploads(most int, room *peerRoom, ahead int64) (chosen []*aside) {
	far := room.far.Load()
	for _, a := range own.asides {
		switch e := &a.record.Envelope; {
		case a.stage == uploaded:
			chosen = append(chosen, a)
		case a.stage != uploading:
		case own.fits(e, far, ahead):
			chosen = append(chosen, a)
			ahead += far.rest(e)
		default:
			// It would keep its place from a payload that has room.
			a.stage, a.message = standing, link.Message{}
		}
	}
	for len(chosen) < most {
		// No sender takes the last place too, so that another's upload can begin at once.
		next := own.nextUpload(chosen, max(most-1, 1), room, ahead)
		if next == nil || !fitsBeside(chosen, next, own.largest) {
			break
		}
		next.stage = uploading
		chosen = append(chosen, next)
		ahead += far.rest(&next.record.Envelope)
	}
	return chosen
}

// fitsBeside reports whether another upload keeps all within so many bytes. One that never could is not sent.
func fitsBeside(chosen []*aside, next *aside, bytes int64) bool {
	left := bytes
	for _, a := range chosen {
		if size := a.record.Envelope.Size; size <= bytes {
			left -= size
		}
	}
	size := next.record.Envelope.Size
	return size <= left || size > bytes
}

// nextUpload returns the oldest aside with room of the sender that has the fewest uploads, if that is below perSender.
func (own *siding) nextUpload(chosen []*aside, perSender int, room *peerRoom, ahead int64) (next *aside) {
	fewest, far := perSender, room.far.Load()
	for _, a := range own.asides {
		e := &a.record.Envelope
		// A far end keeps fragments by their payload's digest, so equal payloads go one after the other.
		twin := slices.ContainsFunc(chosen, func(other *aside) bool { return other.record.Envelope.Digest == e.Digest })
		if a.stage != standing || e.Size <= own.large || twin || !own.fits(e, far, ahead) {
			continue
		}
		// The message could not follow its payload, so the upload would be given up.
		if room.isHeldBack(e.From, e.To) {
			continue
		}
		count := 0
		for _, other := range chosen {
			if other.record.Envelope.From == e.From {
				count++
			}
		}
		if count < fewest {
			next, fewest = a, count
		}
	}
	return next
}

// isUnderWay reports whether an upload's message is still where its stage says, and unconfirmed.
func (s *stream) isUnderWay(r store.Reader, a *aside) bool {
	identity := r.Identity(a.record.Ref())
	switch {
	case identity == nil || identity.State.Final():
		return false
	case a.stage == uploading:
		return identity.Place == a.lane.Place(store.Parked, a.record.Position)
	}
	return identity.Place.Queue() == s.queue && identity.Place.Number > s.confirmed
}

func (s *stream) uploadOf(r store.Reader, a *aside) link.Message {
	if a.message.Payload == nil {
		a.message = s.engine.outbound(entry{Record: r.Record(a.lane.Place(store.Parked, a.record.Position))})
		if _, inMemory := a.message.Payload.Bytes(); inMemory {
			a.message.Payload = &recordPayload{s.engine, a.record.Ref(), a.message.Size, a.message.Digest}
		}
	}
	return a.message
}

func (s *stream) Rejoin(ctx context.Context, m *link.Message) error {
	s.gate.Lock()
	defer s.gate.Unlock()
	var lanes []store.Lane
	s.engine.sidings.with(s.queue, func(own *siding) {
		for _, a := range own.asides {
			if a.stage == uploading && a.record.Ref() == (Ref{From: m.From, ID: m.ID}) {
				a.stage, a.message = uploaded, link.Message{}
				lanes = append(lanes, a.lane)
			}
		}
	})
	return s.sendBack(ctx, lanes...)
}

func (s *stream) Unfinish(digest hop.Digest) {
	all := &s.engine.sidings
	all.with(s.queue, func(own *siding) {
		for _, a := range slices.Clone(own.asides) {
			if a.stage == uploaded && a.record.Envelope.Digest == digest {
				all.drop(a)
			}
		}
	})
}

func (s *stream) Holds(digest hop.Digest) (holds bool) {
	far := s.room.far.Load()
	s.engine.sidings.with(s.queue, func(own *siding) {
		holds = slices.ContainsFunc(own.asides, func(a *aside) bool { return a.record.Envelope.Digest == digest && !own.lacksRoom(a, far) })
	})
	return holds
}

// countAside adds the messages on a link's siding, and those behind them, to its backlog. It shows the link as down for one without room.
func (e *Engine) countAside(r store.Reader, queue store.Queue, status *LinkStatus) {
	if !queue.LeadsToPeer() {
		return
	}
	e.countWaitingForRoom(r, queue, status)
	var asides []*aside
	room, withoutRoom := e.roomOf(queue), map[*aside]*hop.Error{}
	e.sidings.with(queue, func(own *siding) {
		asides = slices.Clone(own.asides)
		for _, a := range asides {
			if room != nil && a.stage == standing {
				withoutRoom[a] = room.whyWaiting(&a.record.Envelope)
			}
		}
	})
	for _, a := range asides {
		if hold := r.Hold(a.lane); hold != nil && hold.Parked > 0 && hold.Floor >= a.record.Position {
			status.Backlog += uint64(hold.Parked)
			status.Oldest = earlier(status.Oldest, a.record.StoredAt.Time())
			if why := withoutRoom[a]; why != nil && status.Health == Up {
				status.Health, status.Since, status.LastError = Down, hold.Since.Time(), fmt.Sprintf("%v; others go on", why)
			}
		}
	}
}
