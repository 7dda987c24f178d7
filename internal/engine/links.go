package engine

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/internal/store"
)

// links holds the control of every link and source, by name.
type links struct {
	mu     sync.RWMutex
	byName map[string]*control
	// frozen queues give out nothing, because their backlog is about to move.
	frozen map[store.Queue]bool
	// coming holds the rules of a reload while that waits for a peer to deliver.
	coming atomic.Pointer[rules]
}

// get returns a control, or nil.
func (l *links) get(name string) *control {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byName[name]
}

func (l *links) all() []*control {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Collect(maps.Values(l.byName))
}

func (l *links) isFrozen(queue store.Queue) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.frozen[queue]
}

func (e *Engine) freeze(queue store.Queue, frozen bool) {
	defer e.wakeQueue(queue)
	e.links.mu.Lock()
	defer e.links.mu.Unlock()
	if !frozen {
		delete(e.links.frozen, queue)
	} else if e.links.frozen == nil {
		e.links.frozen = map[store.Queue]bool{queue: true}
	} else {
		e.links.frozen[queue] = true
	}
}

// wakeQueue has whoever reads a queue look at it again.
func (e *Engine) wakeQueue(queue store.Queue) {
	if kind, _ := splitQueue(queue); kind == Mailbox {
		e.mailboxes.wake(queue)
	} else if c := e.links.get(string(queue)); c != nil && c.lender != nil {
		c.lender.changed.Fire()
	} else if c != nil {
		c.changed.Fire()
	}
}

// A linkTerms is what the engine is told of a link.
type linkTerms struct {
	kind  Kind
	retry RetryPolicy
}

func (c *Config) links() map[string]linkTerms {
	all := map[string]linkTerms{}
	for _, route := range c.Routes {
		all[linkName(route.Kind, route.Name)] = linkTerms{route.Kind, route.Retry}
	}
	for name, peer := range c.Peers {
		all[linkName(PeerLink, name)] = linkTerms{PeerLink, peer.Retry}
	}
	if c.role == home {
		all[linkName(Webhook, OwnFront)] = linkTerms{Webhook, DefaultRetry(PeerLink)}
	}
	for name := range c.Sources {
		all[linkName(Source, name)] = linkTerms{Source, DefaultRetry(Source)}
	}
	return all
}

// OpenLinks makes the links and sources of a configuration known, so that their transports can be
// attached before Reconfigure. Those that are known already stay as they are.
func (e *Engine) OpenLinks(config Config) error {
	return e.view(func(r store.Reader) {
		for name, terms := range config.links() {
			e.openLink(r, name, terms)
		}
	})
}

func (e *Engine) openLink(r store.Reader, name string, terms linkTerms) {
	if e.links.get(name) != nil {
		return
	}
	c := newControl(e, terms.kind, name, terms.retry, r.Link(name))
	switch queue := store.Queue(name); terms.kind {
	case Kafka, PeerLink:
		c.stream = newStream(c, queue, r)
	case Webhook, AS4:
		c.lender = newLender(e, queue)
	case Mailbox, Source:
	}
	e.links.mu.Lock()
	defer e.links.mu.Unlock()
	if e.links.byName == nil {
		e.links.byName = map[string]*control{}
	}
	e.links.byName[name] = c
}

// CloseUnusedLinks forgets the links and sources that the present configuration lacks. The caller has
// stopped their transports.
func (e *Engine) CloseUnusedLinks() {
	e.waysIn.forgetUnused(e.rules())
	used := e.rules().links()
	e.closeLinks(func(name string) bool {
		_, ok := used[name]
		return !ok && !isConsumerLink(name)
	})
}

func (e *Engine) closeLinks(unused func(name string) bool) {
	e.links.mu.Lock()
	defer e.links.mu.Unlock()
	for name, c := range e.links.byName {
		if !unused(name) {
			continue
		}
		if c.lender != nil {
			c.lender.flows.forget()
		}
		delete(e.links.byName, name)
	}
}

func isConsumerLink(link string) bool {
	kind, name := splitQueue(store.Queue(link))
	return kind != Source && strings.HasPrefix(name, subscriptionLinks)
}

// linkOf returns the name of the link that reads a queue. A mailbox route stands for all its mailboxes.
func (r *rules) linkOf(queue store.Queue) string {
	if kind, name := splitQueue(queue); kind == Mailbox {
		return linkName(Mailbox, r.mailboxOf(name).Name)
	}
	return string(queue)
}
