package api

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

// How many messages a list or a pull returns.
const (
	defaultCount = 100
	maxCount     = 1000
)

func (p *partner) status(x *exchange, party string) error {
	status, err := p.statusOf(x, party)
	return answerWith(x, http.StatusOK, status, err)
}

func (p *partner) statusOf(x *exchange, party string) (engine.Status, error) {
	id := x.pathValue("*")
	if id == "" {
		return engine.Status{}, hop.Errorf(hop.NotFound, "the path names no id; GET /v1/messages lists")
	}
	return p.engine.OwnStatus(engine.Ref{From: party, ID: id})
}

type messageList struct {
	Messages []engine.Status `json:"messages"`
	Next     string          `json:"next"`
}

func (p *partner) list(x *exchange, party string) error {
	query, err := readListQuery(x)
	if err != nil {
		return err
	}
	return answerPage(x, func() (messageList, error) { return p.listOf(party, query) })
}

func (p *partner) listOf(party string, query engine.Query) (messageList, error) {
	page, err := p.engine.List(party, query)
	return messageList{page.Items, page.Next}, err
}

func readListQuery(x *exchange) (engine.Query, error) {
	values, err := x.query("state", "group", "limit", "after")
	if err != nil {
		return engine.Query{}, err
	}
	return readQuery(values)
}

func readPaging(values url.Values) (paging engine.Paging, err error) {
	paging.After = values.Get("after")
	paging.Limit, err = parseCount("limit", values.Get("limit"), defaultCount, maxCount)
	return paging, err
}

// readQuery reads the parameters that senders and operators share.
func readQuery(values url.Values) (query engine.Query, err error) {
	query.Group = values.Get("group")
	switch state := hop.State(strings.ToLower(values.Get("state"))); state {
	case "", hop.Stored, hop.Forwarded, hop.Delivered, hop.Failed:
		query.State = state
	case "overdue":
		query.Overdue = true
	default:
		return query, invalid("state is %.64q; it must be stored, forwarded, delivered, failed or overdue", state)
	}
	query.Paging, err = readPaging(values)
	return query, err
}
