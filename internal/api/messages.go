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
	id := x.pathValue("*")
	if id == "" {
		return hop.Errorf(hop.NotFound, "the path names no id; GET /v1/messages lists")
	}
	status, err := p.engine.Status(engine.Ref{From: party, ID: id})
	if err != nil {
		return err
	}
	return x.answer(http.StatusOK, status)
}

type messageList struct {
	Messages []engine.Status `json:"messages"`
	Next     string          `json:"next"`
}

func (p *partner) list(x *exchange, party string) error {
	values, err := x.query("state", "group", "limit", "after")
	if err != nil {
		return err
	}
	query, err := readQuery(values)
	if err != nil {
		return err
	}
	page, err := p.engine.List(party, query)
	return answerWith(x, http.StatusOK, messageList{page.Items, page.Next}, err)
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
