package peer

import (
	"context"
	"sync"

	"github.com/relay/relay/internal/link"
)

type direction int

const (
	outward direction = iota
	inward
)

// health shows a dialled link as up only while both of its directions work.
type health struct {
	control link.Control

	mu     sync.Mutex
	failed [2]bool
}

func (h *health) set(d direction, fault error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failed[d] = fault != nil; fault != nil {
		h.control.Down(fault)
	} else if h.failed == [2]bool{} {
		h.control.Up()
	}
}

// ended notes how a direction's session ended, and returns that for the control to show.
func (h *health) ended(ctx context.Context, d direction, err error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failed[d] = h.failed[d] || ctx.Err() == nil
	return err
}
