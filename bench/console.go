package main

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	overviewTime       metric = "slowest overview, ms"
	lookUpTime         metric = "slowest look-up by id, ms"
	rateWhileSearching metric = "messages/s during a search"
	rateLeftBySearch   metric = "share of the rate that a search leaves"

	timedRequests = 50
)

// operate adds to a turn's figures how long the console's requests take under full intake, and what a search costs that intake.
func (t *trial) operate(ctx context.Context, n *node, l *ledger, taken figures) error {
	intake := singles(l, postSingles(n.address, ""), fullLoad)
	err := intake.during(ctx, func(ctx context.Context) (err error) {
		if err := sleep(ctx, t.warmUp); err != nil {
			return err
		}
		if taken[overviewTime], err = slowest(func(uint32) error { return n.overview(ctx) }); err != nil {
			return err
		}
		taken[lookUpTime], err = slowest(func(group uint32) error { return n.lookUp(ctx, l.firstID(group)) })
		return err
	})
	if err != nil {
		return err
	}
	return alongside(ctx, func(ctx context.Context) error {
		rates, err := t.rates(ctx, intake, nil, l.acknowledgements)
		if err == nil {
			taken[rateWhileSearching], taken[rateLeftBySearch] = rates[0], rates[0]/taken[rate]
		}
		return err
	}, n.searchInVain)
}

func slowest(ask func(turn uint32) error) (milliseconds float64, err error) {
	for turn := range uint32(timedRequests) {
		begin := time.Now()
		if err := ask(turn); err != nil {
			return 0, err
		}
		milliseconds = max(milliseconds, time.Since(begin).Seconds()*1000)
	}
	return milliseconds, nil
}

// overview makes the requests of the console's first page, one after the other.
func (n *node) overview(ctx context.Context) error {
	for _, path := range []string{"summary", "links", "ways-in"} {
		if _, err := inspect[struct{}](ctx, n, path); err != nil {
			return err
		}
	}
	return nil
}

type searchPage struct {
	Messages []struct {
		ID string `json:"id"`
	} `json:"messages"`
	Next string `json:"next"`
}

func (n *node) search(ctx context.Context, query string) (page searchPage, err error) {
	err = call(ctx, http.MethodGet, n.AdminURL+"/v1/admin/messages?"+query, "", nil, &page)
	return page, err
}

func (n *node) lookUp(ctx context.Context, id string) error {
	page, err := n.search(ctx, "id="+id)
	if err == nil && (len(page.Messages) != 1 || page.Messages[0].ID != id) {
		return fmt.Errorf("a search for %s found %v", id, page.Messages)
	}
	return err
}

// searchInVain walks all ids without a pause. No index helps it, and each message's state must be worked out.
func (n *node) searchInVain(ctx context.Context, over *atomic.Bool) (err error) {
	for page := (searchPage{}); err == nil && !over.Load(); {
		page, err = n.search(ctx, "state=forwarded&after="+page.Next)
	}
	return err
}
