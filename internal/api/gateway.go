package api

import (
	"net/http"

	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/memory"
)

// A GatewayHandler serves an AS4 request, and does its own authentication.
type GatewayHandler func(http.ResponseWriter, *http.Request, auth.Claimant)

// strangers is who an AS4 request counts against until its envelope has been read. No party's name has a slash.
const strangers = "as4/"

// A claimant implements auth.Claimant.
type claimant struct {
	*exchange
	// kept is what the handler holds for the request.
	kept int64
	// leaveLobby may be called again.
	leaveLobby func()
}

func (p *partner) asGateway(h GatewayHandler) handler {
	return func(x *exchange) error {
		c := &claimant{exchange: x, leaveLobby: x.enterLobby()}
		defer c.leaveLobby()
		// Whoever has closed this request's connection waits for its room, until it leaves the lobby.
		defer x.release()
		if err := x.enter(p.engine.Memory(), strangers); err != nil {
			return err
		}
		if err := x.occupyConnection(strangers); err != nil {
			return err
		}
		return paced(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h(w, r, c) }))(x)
	}
}

func (c *claimant) Hold(bytes int64) bool {
	fits := c.resize(c.entered, c.entered.Size()-c.kept+bytes)
	if fits {
		c.kept = bytes
	}
	return fits
}

func (c *claimant) Proved(party string, confirm func() error) error {
	kept := c.kept
	c.release()
	c.leaveLobby()
	c.kept, c.occupied, c.confirmCaller = 0, nil, confirm
	if err := c.enter(c.budget, party); err != nil {
		return err
	}
	if !c.Hold(kept) {
		return memory.ErrFull()
	}
	return c.occupyConnection(party)
}
