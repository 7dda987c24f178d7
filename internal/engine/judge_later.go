package engine

import (
	"maps"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/store"
)

// A request waits only so long for its recipients' filters and copies. The rest of its messages are put off: they are
// stored unjudged, and the writer judges them in steps, one lane after another.
const (
	// requestCost is the cost of filters beyond which a request puts messages off. That is about a tenth of a second.
	requestCost = 10 * stepCost
	// trivialCost is no more than storing a message takes, so that putting it off would gain nothing.
	trivialCost = 500
	// maxPutOff is how long a recipient's messages may have to wait for their first step before no more are taken.
	maxPutOff = time.Minute
)

// filterSpending is what filters have cost one request.
type filterSpending struct {
	total int
	// dearest is the most that one message has cost, for each recipient where that was not trivial.
	dearest map[string]int
}

func (s *filterSpending) add(recipient string, cost int) {
	s.total += cost
	if cost <= trivialCost {
		return
	}
	if s.dearest == nil {
		s.dearest = map[string]int{}
	}
	s.dearest[recipient] = max(s.dearest[recipient], cost)
}

// putOff is zero if the request is to judge a message itself. Otherwise it is about how long the
// writer's steps for it will take, with their pauses.
func (s *filterSpending) putOff(recipient string) time.Duration {
	if s.total < requestCost {
		return 0
	}
	return timeInSteps(s.dearest[recipient])
}

func timeInSteps(cost int) time.Duration { return time.Duration(cost) * 2 * stepPause / stepCost }

// A laterLane is the messages of one lane that a request has put off.
type laterLane struct {
	recipient string
	takes     time.Duration
}

// checkPutOff refuses a message that would be put off behind too many others.
func (c *change) checkPutOff(a *arrival) error {
	if to := a.record.Envelope.To; a.judged.isPutOff() && c.engine.judgedBy[to] > c.now.Add(maxPutOff) {
		return hop.Errorf(hop.QuotaExceeded, "too many messages for %.200q wait for the filters or copies of its subscriptions", to)
	}
	return nil
}

// notePutOff has nextStep find a place in line for the lane of a message that was put off.
func (c *change) notePutOff(a *arrival) {
	if !a.judged.isPutOff() {
		return
	}
	if c.later == nil {
		c.later = map[store.Lane]laterLane{}
		maps.DeleteFunc(c.engine.judgedBy, func(_ string, end store.Time) bool { return end < c.now })
	}
	lane := a.record.Lane()
	c.later[lane] = laterLane{a.record.Envelope.To, c.later[lane].takes + a.judged.putOff}
}

// joinLine returns when it is a lane's turn. If thousands asked for steps at once, the writer would have no pause.
func (c *change) joinLine(lane laterLane) store.Time {
	turn := max(c.engine.judgedBy[lane.recipient], c.now.Add(stepPause))
	c.engine.judgedBy[lane.recipient] = turn.Add(lane.takes)
	return turn
}
