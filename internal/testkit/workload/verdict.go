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
	// Failed were never received, and their senders saw that. Vanished and Repeated are within a Limit.
	Failed, Vanished, Repeated int

	// Lost were acknowledged, and neither received nor shown as failed.
	Lost []string
	// Doubled came again after they were received.
	Doubled []string
	// Reordered were received after a later message of their group.
	Reordered []string
	// Altered came with another payload or group.
	Altered []string
	// NeverSent came from nowhere.
	NeverSent []string
	// Misreported were refused or received, and their senders were shown something else.
	Misreported []string
	// Stuck is the backlog that did not drain.
	Stuck []string
}

// Verdict judges the history so far. What is still on its way counts as lost.
func (h *History) Verdict() Verdict {
	h.mu.Lock()
	defer h.mu.Unlock()
	v := Verdict{Acknowledged: len(h.acknowledged), Received: len(h.received), Stuck: h.backlog}
	h.judgeFates(&v)
	h.judgeArrivals(&v)
	return v
}

func (h *History) judgeFates(v *Verdict) {
	offered := h.offered()
	for _, s := range h.sent {
		switch f := h.fates[s.id]; {
		case !h.acknowledged[s.id]:
		case h.received[s.id] || f.has(MayRepeat|Unconfirmed) && offered[s.id]:
			if f.told != "" && f.told != Delivered && !f.has(Untraced) && (f.told != Failed || !f.has(MayStayFailed)) {
				v.Misreported = append(v.Misreported, s.id)
			}
		case f.told == Failed:
			v.Failed++
		case f.has(MayVanish) || f.refused && f.has(Untraced):
			v.Vanished++
		case f.refused:
			v.Misreported = append(v.Misreported, s.id)
		default:
			v.Lost = append(v.Lost, s.id)
		}
	}
}

func (h *History) judgeArrivals(v *Verdict) {
	position := make(map[string]int, len(h.sent))
	for i, s := range h.sent {
		position[s.id] = i
	}
	settledAt := make(map[string]int, len(h.received))
	latest := map[string]int{} // by group, the furthest position received
	offeredInTurn := map[string]bool{}
	for i, a := range h.arrivals {
		at, known := position[a.id]
		if !known {
			v.NeverSent = append(v.NeverSent, a.id)
			continue
		}
		original := h.sent[at]
		if a.sighting != original {
			v.Altered = append(v.Altered, a.id)
		}
		first, settled := settledAt[a.id]
		switch {
		case settled && !a.settled && a.askedAt <= first:
		case settled && a.repeatable && (original.group == "" || at == latest[original.group]):
		case settled && h.fates[a.id].has(MayRepeat):
			v.Repeated++
		case settled:
			v.Doubled = append(v.Doubled, a.id)
		case !a.settled:
			offeredInTurn[a.id] = offeredInTurn[a.id] || at >= latest[original.group]
		default:
			switch settledAt[a.id] = i; {
			case original.group == "" || at >= latest[original.group]:
				latest[original.group] = at
			case offeredInTurn[a.id] && h.fates[a.id].has(MayRepeat):
				// The lost disk had settled that offer, and its reader never heard so.
				v.Repeated++
			default:
				v.Reordered = append(v.Reordered, a.id)
			}
		}
	}
}

type breach struct {
	name string
	ids  []string
}

func (v Verdict) breaches() []breach {
	return []breach{
		{"lost", v.Lost}, {"doubled", v.Doubled}, {"reordered", v.Reordered},
		{"altered", v.Altered}, {"never sent", v.NeverSent},
		{"misreported", v.Misreported}, {"stuck", v.Stuck},
	}
}

// Add counts another history's verdict in.
func (v *Verdict) Add(other Verdict) {
	v.Acknowledged += other.Acknowledged
	v.Received += other.Received
	v.Failed += other.Failed
	v.Vanished += other.Vanished
	v.Repeated += other.Repeated
	v.Lost = append(v.Lost, other.Lost...)
	v.Doubled = append(v.Doubled, other.Doubled...)
	v.Reordered = append(v.Reordered, other.Reordered...)
	v.Altered = append(v.Altered, other.Altered...)
	v.NeverSent = append(v.NeverSent, other.NeverSent...)
	v.Misreported = append(v.Misreported, other.Misreported...)
	v.Stuck = append(v.Stuck, other.Stuck...)
}

// String returns all the counts on one line.
func (v Verdict) String() string {
	var line strings.Builder
	fmt.Fprintf(&line, "%d acknowledged, %d received", v.Acknowledged, v.Received)
	if v.Failed > 0 {
		fmt.Fprintf(&line, ", %d failed visibly", v.Failed)
	}
	if v.Vanished+v.Repeated > 0 {
		fmt.Fprintf(&line, " (with a lost disk, %d vanished and %d repeated)", v.Vanished, v.Repeated)
	}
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
