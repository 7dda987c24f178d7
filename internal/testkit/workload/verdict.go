package workload

import (
	"errors"
	"fmt"
	"strings"
)

// A Verdict counts distinct messages, and lists the ids of those that broke the promise.
// A message that was sent and never acknowledged is free to arrive once, or not at all.
type Verdict struct {
	Acknowledged, Received int

	// Lost were acknowledged and never received.
	Lost []string
	// Doubled came again after they were received.
	Doubled []string
	// Reordered were received after a later message of their group.
	Reordered []string
	// Altered came with another payload or group.
	Altered []string
	// NeverSent came from nowhere.
	NeverSent []string
}

// Verdict judges the history so far. What is still on its way counts as lost.
func (h *History) Verdict() Verdict {
	h.mu.Lock()
	defer h.mu.Unlock()
	v := Verdict{Acknowledged: len(h.acknowledged), Received: len(h.received)}

	position := make(map[string]int, len(h.sent))
	for i, s := range h.sent {
		position[s.id] = i
		if h.acknowledged[s.id] && !h.received[s.id] {
			v.Lost = append(v.Lost, s.id)
		}
	}

	settled := make(map[string]bool, len(h.received))
	latest := map[string]int{} // by group, the furthest position received
	for _, a := range h.arrivals {
		at, known := position[a.id]
		if !known {
			v.NeverSent = append(v.NeverSent, a.id)
			continue
		}
		original := h.sent[at]
		if a.sighting != original {
			v.Altered = append(v.Altered, a.id)
		}
		switch {
		case settled[a.id]:
			v.Doubled = append(v.Doubled, a.id)
		case a.settled:
			settled[a.id] = true
			if original.group != "" && at < latest[original.group] {
				v.Reordered = append(v.Reordered, a.id)
			}
			latest[original.group] = max(at, latest[original.group])
		}
	}
	return v
}

type breach struct {
	name string
	ids  []string
}

func (v Verdict) breaches() []breach {
	return []breach{
		{"lost", v.Lost}, {"doubled", v.Doubled}, {"reordered", v.Reordered},
		{"altered", v.Altered}, {"never sent", v.NeverSent},
	}
}

// String returns all the counts on one line.
func (v Verdict) String() string {
	var line strings.Builder
	fmt.Fprintf(&line, "%d acknowledged, %d received", v.Acknowledged, v.Received)
	for _, b := range v.breaches() {
		fmt.Fprintf(&line, ", %d %s", len(b.ids), b.name)
	}
	return line.String()
}

// Err returns nil if the promise was kept, and else names the first few ids of each breach.
func (v Verdict) Err() error {
	const examples = 5
	var errs []error
	for _, b := range v.breaches() {
		if len(b.ids) > 0 {
			errs = append(errs, fmt.Errorf("%d %s, first %.40q", len(b.ids), b.name, b.ids[:min(examples, len(b.ids))]))
		}
	}
	return errors.Join(errs...)
}
