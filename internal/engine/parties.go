package engine

import (
	"iter"
	"maps"
	"slices"

	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/store"
	"github.com/relay/relay/ordering"
)

// A PartyStatus is an operator's view of a party.
type PartyStatus struct {
	Name      string   `json:"name"`
	MaySendTo []string `json:"may_send_to"`
	MayRead   []string `json:"may_read"`
	// Link names the link that leads to the party, if a route does.
	Link string `json:"link,omitempty"`
	// Terms are its overrides, and last its own.
	Terms []TermsStatus `json:"terms"`
}

// TermsStatus is an operator's view of a party's terms towards some recipients.
type TermsStatus struct {
	To         pattern.Pattern `json:"to"`
	Idempotent string          `json:"idempotent"`
	// DuplicateWindow is in seconds.
	DuplicateWindow float64 `json:"duplicate_window"`
	Wait            Wait    `json:"wait"`
	// Quota is zero if there is none. Usage is what counts against it.
	Quota int64  `json:"quota"`
	Usage uint64 `json:"usage"`
}

var idempotenceNames = map[ordering.Idempotence]string{ordering.PerMessage: "perMessage", ordering.Always: "true", ordering.Never: "false"}

// Parties lists the parties by name.
func (e *Engine) Parties(paging Paging) (Page[PartyStatus], error) {
	rules := e.rules()
	return page(e, paging, func(r store.Reader, after string) iter.Seq2[string, *PartyStatus] {
		return func(yield func(string, *PartyStatus) bool) {
			for _, name := range slices.Sorted(maps.Keys(rules.Parties)) {
				if name > after && !yield(name, rules.partyStatus(r, name)) {
					return
				}
			}
		}
	})
}

func (r *rules) partyStatus(in store.Reader, name string) *PartyStatus {
	party := r.Parties[name]
	status := &PartyStatus{Name: name, MaySendTo: append([]string{}, party.MaySendTo...), MayRead: append([]string{}, party.MayRead...)}
	if route := r.match(name); route != nil {
		status.Link = linkName(route.Kind, route.Name)
	}
	for _, c := range r.agreement(name) {
		status.Terms = append(status.Terms, TermsStatus{
			To: c.to, Idempotent: idempotenceNames[c.Idempotent], DuplicateWindow: c.Window.Time.Seconds(), Wait: c.Wait,
			Quota: c.Quota, Usage: in.Count(store.Usage(c.account)),
		})
	}
	return status
}
