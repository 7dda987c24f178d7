package engine

import (
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// ShowDeferred implements link.SourceIntake.
func (e *Engine) ShowDeferred(source string, deferred []link.Deferred) {
	c := e.links.get(linkName(Source, source))
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deferred = deferred
}

// Recognises implements link.SourceIntake.
func (e *Engine) Recognises(m *link.Submission) (known, same bool, err error) {
	var identity *store.Identity
	err = e.view(func(r store.Reader) {
		id, _ := idFor(&m.Envelope, m.Author, r.Identity)
		identity = r.Identity(Ref{From: m.From, ID: id})
	})
	if identity == nil {
		return false, false, err
	}
	// A message without a group may have been given its agreement's.
	return true, identity.Digest == m.Payload.Digest() && (m.Group == "" || m.Group == identity.Group), err
}
