package api

import (
	"net/http"

	"github.com/relay/relay/hop"
)

// frontPath is where a member's admin listener serves all of its API, and the console, for its front.
const frontPath = "/front"

func (a *admin) routeCluster(r *router) {
	ifMember := func(h handler) handler {
		return a.guarded(func(x *exchange) error {
			if a.member == nil {
				return hop.Errorf(hop.NotFound, "this node is not a member of a cluster")
			}
			return h(x)
		})
	}
	r.get("/v1/admin/cluster", ifMember(a.clusterStatus))
	r.post("/v1/admin/cluster/move", ifMember(a.move))
	r.post("/v1/admin/cluster/rebuild", ifMember(func(x *exchange) error { return x.done(a.member.Rebuild(x.request.Context(), x.actor())) }))
}

func (a *admin) clusterStatus(x *exchange) error {
	query, err := x.query("recipient")
	if err != nil {
		return err
	}
	return x.answer(http.StatusOK, a.member.Status(x.request.Context(), query.Get("recipient")))
}

// A MoveRequest asks for a recipient to have another home.
type MoveRequest struct {
	Recipient string `json:"recipient"`
	Member    string `json:"member"`
}

func (a *admin) move(x *exchange) error {
	const form = `a move is {"recipient":"…","member":"…"}`
	asked, err := readJSON[MoveRequest](x, "a move", maxOperationBytes, form)
	if err != nil {
		return err
	}
	if asked.Recipient == "" || asked.Member == "" {
		return invalid("recipient or member is missing; %s", form)
	}
	home, err := a.member.Move(x.request.Context(), x.actor(), asked.Recipient, asked.Member)
	if home.MovingTo != "" {
		return answerWith(x, http.StatusAccepted, home, err)
	}
	return answerWith(x, http.StatusOK, home, err)
}
