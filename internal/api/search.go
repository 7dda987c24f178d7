package api

import (
	"context"
	"net/url"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/pattern"
)

type searchAnswer struct {
	Messages []engine.Detail `json:"messages"`
	Next     string          `json:"next"`
}

func (a *admin) search(x *exchange) error {
	values, err := x.query("id", "from", "to", "party", "group", "conversation", "state", "standing", "since", "until", "limit", "after")
	if err != nil {
		return err
	}
	query, err := readSearch(values)
	if err != nil {
		return err
	}
	return answerPage(x, func() (searchAnswer, error) {
		page, err := a.searchInTurn(x.request.Context(), values.Get("from"), query)
		return searchAnswer{page.Items, page.Next}, err
	})
}

// searchInTurn lets one walk run at a time, so that operators take one core from intake at most.
func (a *admin) searchInTurn(ctx context.Context, from string, query engine.Query) (engine.Page[engine.Detail], error) {
	if query.Walks() {
		if err := a.scanning.Acquire(ctx); err != nil {
			return engine.Page[engine.Detail]{}, err
		}
		defer a.scanning.Unlock()
	}
	return a.engine.Search(from, query)
}

func readSearch(values url.Values) (engine.Query, error) {
	query, err := readQuery(values)
	if err != nil {
		return query, err
	}
	query.ID, query.Conversation = pattern.Pattern(values.Get("id")), values.Get("conversation")
	query.To, query.Party = values.Get("to"), values.Get("party")
	switch query.Standing = engine.Standing(values.Get("standing")); query.Standing {
	case "", engine.Queued, engine.Waiting, engine.Retrying, engine.Parked, engine.Dead, engine.Settled:
	default:
		return query, invalid("standing is %.64q; it must be queued, waiting, retrying, parked, dead or settled", query.Standing)
	}
	if query.Since, err = parseTime("since", values.Get("since")); err != nil {
		return query, err
	}
	query.Until, err = parseTime("until", values.Get("until"))
	return query, err
}

// parseTime gives the zero time for empty text.
func parseTime(name, text string) (time.Time, error) {
	at, err := time.Parse(time.RFC3339, text)
	if err != nil && text != "" {
		return at, invalid("%s is %.64q; it must be a time such as 2030-01-31T09:00:00Z, with any + written as %%2B", name, text)
	}
	return at, nil
}
