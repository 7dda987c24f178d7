package engine

import "github.com/relay/relay/internal/link"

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
