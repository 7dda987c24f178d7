package workload

// A fate is what is known of a message besides its arrivals.
type fate struct {
	refused bool
	told    string
	limits  Limit
}

// The final states in which a sender can see a message.
const (
	Delivered = "delivered"
	Failed    = "failed"
)

// A Limit is a part of the promise that a lost or restored disk has taken from one message.
type Limit uint8

// The limits, which can be joined with |.
const (
	// MayVanish is for a message that was on the lost disk alone.
	MayVanish Limit = 1 << iota
	// MayRepeat is for one whose delivery the lost disk alone may have known of.
	MayRepeat
	// Unconfirmed is for one whose lease the lost disk may have settled without its reader hearing of it.
	Unconfirmed
	// MayStayFailed is for one whose sender may never hear that it was delivered after all.
	MayStayFailed
	// Untraced is for one whose trail is gone, so that its sender cannot ask.
	Untraced
)

func (f fate) has(limit Limit) bool { return f.limits&limit != 0 }

func (h *History) note(id string, change func(*fate)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.fates == nil {
		h.fates = map[string]fate{}
	}
	f := h.fates[id]
	change(&f)
	h.fates[id] = f
}

// Refused records that the recipient turned a message down.
func (h *History) Refused(id string) { h.note(id, func(f *fate) { f.refused = true }) }

// Told records the state that the sender was last shown. A message whose sender never asked is not judged by it.
func (h *History) Told(id, state string) { h.note(id, func(f *fate) { f.told = state }) }

// Excuse narrows the promise for one message.
func (h *History) Excuse(id string, limits Limit) { h.note(id, func(f *fate) { f.limits |= limits }) }

// IsExcused reports whether the promise for a message has been narrowed by a limit.
func (h *History) IsExcused(id string, limit Limit) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.fates[id].has(limit)
}

// Backlog records what the nodes still hold or wait for, in place of what was recorded before.
func (h *History) Backlog(items []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.backlog = items
}

// MayBeSkipped reports whether an operator is right to stop waiting for a message: its sender is done
// with it, and it has been shown to its recipient or may be gone.
func (h *History) MayBeSkipped(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.fates[id]
	return h.acknowledged[id] && (h.received[id] || f.refused || f.has(MayVanish) || f.has(MayRepeat|Unconfirmed) && h.offered()[id])
}

func (h *History) offered() map[string]bool {
	offered := make(map[string]bool, len(h.received))
	for _, a := range h.arrivals {
		offered[a.id] = true
	}
	return offered
}
