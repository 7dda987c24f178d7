package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/relay/relay/internal/store"
)

// routesFollowed is the checkpoint that holds a digest of the routes which the queues agree with.
const routesFollowed = "engine/routes"

// routesUnderWay holds the digest of routes that the backlog has only partly moved to.
const routesUnderWay = "engine/routes-under-way"

func (r *rules) routesDigest() []byte {
	sum := sha256.New()
	for _, route := range r.Routes {
		fmt.Fprintf(sum, "%q %q %q\n", route.To, route.Kind, route.Name)
	}
	return sum.Sum(nil)
}

// followRoutes moves the backlog to where changed routes now lead, in order and before anything new
// is accepted. It changes nothing unless all of it can move.
func (e *Engine) followRoutes(ctx context.Context) error {
	digest := e.rules.routesDigest()
	var strayed []store.Queue
	var refusal error
	var followed bool
	err := e.view(func(r store.Reader) {
		if followed = bytes.Equal(r.Checkpoint(routesFollowed), digest); followed {
			return
		}
		// A group's first messages are then in one queue and the rest in another. Only that move keeps their order.
		if begun := r.Checkpoint(routesUnderWay); begun != nil && !bytes.Equal(begun, digest) {
			refusal = errors.New("moving the backlog to changed routes broke off: start once with those routes, then change them again")
			return
		}
		for queue := range r.Queues() {
			var strays bool
			if strays, refusal = e.rules.checkBacklog(r, queue); refusal != nil {
				return
			} else if strays {
				strayed = append(strayed, queue)
			}
		}
	})
	if err != nil || followed {
		return err
	}
	if refusal != nil {
		return refusal
	}
	for _, queue := range strayed {
		e.log.Info().Str("link", string(queue)).Msg("moving the backlog to where the routes now lead")
		for next := uint64(1); next != 0; {
			err := e.update(ctx, func(c *change) error {
				// If the node stops half way, the old routes must not pass for followed.
				c.PutCheckpoint(routesFollowed, nil)
				c.PutCheckpoint(routesUnderWay, digest)
				next = c.reroute(queue, next)
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return e.update(ctx, func(c *change) error {
		c.PutCheckpoint(routesFollowed, digest)
		c.PutCheckpoint(routesUnderWay, nil)
		return nil
	})
}

// checkBacklog reports whether any of a queue's backlog belongs elsewhere. What a peer has confirmed stays.
func (r *rules) checkBacklog(in store.Reader, queue store.Queue) (strays bool, err error) {
	marks := readMarks(in, queue)
	for number, raw := range in.Unsettled(queue, marks.highest+1) {
		record := in.Decode(raw)
		switch route := r.routeOf(record); {
		case route == nil:
			return false, fmt.Errorf("messages for %q wait in %s, and no route leads there now: keep a route for it until they are delivered",
				record.Envelope.To, queue)
		case route.queue(record.Envelope.To) == queue:
			if kind, _ := splitQueue(queue); kind == Mailbox && !strays {
				return false, nil
			}
		case number <= marks.carried():
			return false, fmt.Errorf("%s may or may not have delivered message %q, so it cannot take another way: "+
				"run with the old route until the link is up, then change it", queue, record.Envelope.ID)
		default:
			strays = true
		}
	}
	return strays, nil
}

// reroute moves one step of a queue's strays, and returns where to go on, or zero.
func (c *change) reroute(queue store.Queue, from uint64) (next uint64) {
	var step budget
	for number, raw := range c.Unsettled(queue, max(from, c.Count(queue.HighestMark())+1)) {
		if !step.spend(len(raw)) {
			return number
		}
		record := c.Decode(raw)
		route := c.rules.routeOf(record)
		if route.queue(record.Envelope.To) == queue {
			continue
		}
		// It keeps its position, so that a hold on its group still knows it. One that has to be put
		// in sequence is parked, and finds its place on release.
		if m := c.takeFromQueue(queue.Place(number), record); route.mustSequence(record) {
			c.park(m)
		} else {
			c.putInQueue(m, route)
		}
	}
	return 0
}
