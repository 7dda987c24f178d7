package api

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

// status asks every front, since a message and its retries may have gone to any. A home is asked only
// about a message that no front knows, whose front may be away.
func (d *door) status(x *exchange, party string) error {
	var unknown []answered[engine.Status]
	for _, p := range []struct {
		side
		*partner
	}{{frontSide, d.front}, {homeSide, d.home}} {
		answers := gather(x, d, party, p.side, x.request.URL.EscapedPath(), func() (engine.Status, error) { return p.statusOf(x, party) })
		var known []engine.Status
		for _, a := range answers {
			if a.err == nil {
				known = append(known, a.value)
			}
		}
		if len(known) > 0 {
			return x.answer(http.StatusOK, mostTelling(known))
		}
		unknown = append(unknown, answers...)
	}
	return whyNone(unknown)
}

var progress = map[hop.State]int{hop.Stored: 0, hop.Forwarded: 1, hop.Failed: 2, hop.Delivered: 3}

// mostTelling picks, of what members know under one id, the furthest. A failure of other content
// comes first: that was acknowledged too, and must not hide behind a delivery.
func mostTelling(known []engine.Status) engine.Status {
	furthest := slices.MaxFunc(known, func(a, b engine.Status) int { return cmp.Compare(progress[a.State], progress[b.State]) })
	for _, s := range known {
		if s.State == hop.Failed && (s.Digest != furthest.Digest || s.To != furthest.To || s.Group != furthest.Group || s.Sequence != furthest.Sequence) {
			return s
		}
	}
	return furthest
}

func (d *door) list(x *exchange, party string) error {
	query, err := readListQuery(x)
	if err != nil {
		return err
	}
	answers := gather(x, d, party, frontSide, x.request.URL.RequestURI(), func() (messageList, error) { return d.front.listOf(party, query) })
	merge := merger[engine.Status]{limit: query.Limit, key: func(s *engine.Status) string { return engine.Ref{From: s.From, ID: s.ID}.Text() }}
	for _, a := range answers {
		if err := cmp.Or(a.err, merge.add(a.value.Messages, a.value.Next)); err != nil {
			return err
		}
	}
	page := messageList{Messages: []engine.Status{}}
	var runs [][]engine.Status
	runs, page.Next = merge.page()
	for _, run := range runs {
		page.Messages = append(page.Messages, mostTelling(run))
	}
	return x.answer(http.StatusOK, page)
}

// A merger makes one page of the pages that members have for one cursor. Its keys are those of which
// the engine makes cursors, so a cursor means the same at every member.
type merger[T any] struct {
	limit int
	key   func(*T) string
	items []T
	// end is the key up to which every member has looked, or "" if all have reached their list's end.
	end string
}

func (m *merger[T]) add(items []T, next string) error {
	end, err := base64.RawURLEncoding.DecodeString(next)
	if m.items = append(m.items, items...); next != "" && (m.end == "" || string(end) < m.end) {
		m.end = string(end)
	}
	return err
}

// page returns the items in order, those with one key together.
func (m *merger[T]) page() (runs [][]T, next string) {
	slices.SortStableFunc(m.items, func(a, b T) int { return cmp.Compare(m.key(&a), m.key(&b)) })
	last := ""
	for _, item := range m.items {
		switch key := m.key(&item); {
		case key == last:
			runs[len(runs)-1] = append(runs[len(runs)-1], item)
		case m.end != "" && key > m.end:
		case len(runs) == m.limit:
			m.end = last
		default:
			runs, last = append(runs, []T{item}), key
		}
	}
	return runs, base64.RawURLEncoding.EncodeToString([]byte(m.end))
}
