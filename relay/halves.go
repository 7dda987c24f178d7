package relay

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/journal"
)

// frontDirectory, in a member's data directory, holds the journal of its front.
const frontDirectory = "front"

// A half is an engine on its journal. Messages come in at a node's front and go out from its home,
// which are one and the same unless it is a member of a cluster.
type half struct {
	journal *journal.Journal
	engine  *engine.Engine
}

// halves returns each half once, the home first.
func (n *Node) halves() []*half {
	if n.front == nil || n.front == n.home {
		return []*half{n.home}
	}
	return []*half{n.home, n.front}
}

// configOf returns what a plan says to one half.
func (n *Node) configOf(p *plan, isHome bool) engine.Config {
	switch {
	case p.config.Cluster == nil:
		return p.engine
	case isHome:
		return p.engine.Home()
	}
	return p.engine.Front(n.admitAtFront)
}

func (n *Node) admitAtFront(envelope *hop.Envelope) error {
	// The front's timers may make a notice before the node serves.
	if s := n.serving.Load(); s != nil {
		return s.member().Admit(envelope)
	}
	return nil
}

func (n *Node) openHalves(ctx context.Context, p *plan) (err error) {
	if n.home, err = n.openHalf(ctx, p, p.config.Data, true); err != nil {
		return err
	}
	if n.front = n.home; p.config.Cluster != nil {
		n.front, err = n.openHalf(ctx, p, filepath.Join(p.config.Data, frontDirectory), false)
	} else if joined, _ := cluster.HasJoined(n.home.engine); joined {
		err = fmt.Errorf("%s belongs to a member of a cluster, whose messages in Kafka would never be read: put the key cluster back", p.config.Data)
	}
	if err != nil {
		return errors.Join(err, n.closeHalves())
	}
	return nil
}

func (n *Node) openHalf(ctx context.Context, p *plan, dir string, isHome bool) (*half, error) {
	config := n.configOf(p, isHome)
	if !isHome {
		config.Log = config.Log.With().Bool("front", true).Logger()
	}
	j, err := journal.Open(ctx, journal.Options{
		Dir: dir, Node: p.config.Node, MinFree: int64(*p.config.MinFree), Scrub: p.scrubbing, Synced: n.metrics.Synced, Log: config.Log,
	})
	if err != nil {
		return nil, err
	}
	if err := p.guardJournal(ctx, j); err != nil {
		return nil, errors.Join(err, j.Close())
	}
	if err := p.checkKeepsDeferring(j); err != nil {
		return nil, errors.Join(err, j.Close())
	}
	e, err := engine.Open(ctx, j, config)
	if err != nil {
		return nil, errors.Join(err, j.Close())
	}
	return &half{j, e}, nil
}

// closeHalves returns why a journal has failed too, if one has.
func (n *Node) closeHalves() (err error) {
	for _, h := range n.halves() {
		h.engine.Close()
		err = errors.Join(err, h.journal.Err(), h.journal.Close())
	}
	return err
}
