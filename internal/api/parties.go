package api

import (
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/engine"
)

type listedParty struct {
	engine.PartyStatus
	Credentials auth.Holdings `json:"credentials"`
}

func (a *admin) listParties(paging engine.Paging) (engine.Page[listedParty], error) {
	page, err := a.engine.Parties(paging)
	listed := engine.Page[listedParty]{Items: make([]listedParty, len(page.Items)), Next: page.Next}
	for i, party := range page.Items {
		listed.Items[i] = listedParty{party, a.parties.Holdings(party.Name)}
	}
	return listed, err
}
