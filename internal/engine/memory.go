package engine

import (
	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

const (
	// MessageMemory is the most that a stored message takes while it is sent.
	MessageMemory = link.MaxInline + streamMemory
	// streamMemory is for the buffers through which a payload is sent.
	streamMemory = 64 << 10
)

// Memory returns the node's budget, from which transports claim what they hold for their callers.
func (e *Engine) Memory() *memory.Budget {
	e.waysIn.budgeted.Do(func() { e.waysIn.memory = memory.NewBudget() })
	return &e.waysIn.memory
}

// MemoryOf is about what a message takes while it is sent.
func MemoryOf(m *link.Message) int64 {
	size := envelopeMemory(&m.Envelope)
	if data, inMemory := m.Payload.Bytes(); inMemory {
		return size + int64(cap(data))
	}
	if _, inFile := m.Payload.(*filePayload); inFile {
		return size + streamMemory
	}
	// It is converted as it is read, perhaps from a payload in memory.
	return MessageMemory
}

func envelopeMemory(e *hop.Envelope) int64 {
	const perEnvelope, perAttribute = 1 << 10, 64
	size := perEnvelope + len(e.ID) + len(e.InReplyTo) + len(e.ContentType) + len(e.TraceState) + len(e.Original)
	for _, attributes := range [...]map[string]string{e.Properties, e.CloudEvent} {
		for name, value := range attributes {
			size += perAttribute + len(name) + len(value)
		}
	}
	return int64(size)
}
