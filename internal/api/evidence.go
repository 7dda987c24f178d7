package api

import (
	"net/http"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

func (a *admin) receipts(x *exchange) error {
	return paged(func(paging engine.Paging) (engine.Page[engine.Evidence], error) {
		query := x.request.URL.Query()
		of := engine.Ref{From: query.Get("from"), ID: query.Get("id")}
		if of.From == "" && of.ID != "" {
			return engine.Page[engine.Evidence]{}, invalid("the parameter id needs from")
		}
		return a.engine.Evidence(of, paging)
	}, "from", "id")(x)
}

// receipt serves a signed receipt byte for byte: the latest, if the id has been used more than once.
func (a *admin) receipt(x *exchange) error {
	query, err := x.query("role")
	if err != nil {
		return err
	}
	role, ref := query.Get("role"), x.messageRef()
	if role != "" && role != string(engine.Received) && role != string(engine.Issued) {
		return invalid("role is %.64q; it must be received or issued", role)
	}
	var latest *engine.Evidence
	for paging := (engine.Paging{}); ; {
		page, err := a.engine.Evidence(ref, paging)
		if err != nil {
			return err
		}
		for i, kept := range page.Items {
			if role == "" || role == string(kept.Role) {
				latest = &page.Items[i]
			}
		}
		if paging.After = page.Next; page.Next == "" {
			break
		}
	}
	if latest == nil {
		return hop.Errorf(hop.NotFound, "no signed receipt is kept for message %.200q from %.200q", ref.ID, ref.From)
	}
	protectPayload(x.Header())
	x.Header().Set("Content-Type", latest.ContentType)
	x.WriteHeader(http.StatusOK)
	_, _ = x.Write(latest.Data) // the client sees an answer that is cut off
	return nil
}
