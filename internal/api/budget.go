package api

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/memory"
)

// About what some work takes in memory, in bytes.
const (
	pageWork = 2 << 20
	// subscriptionWork is for any change of one, since each has the journal's writer copy their index.
	subscriptionWork = 2 << 20
)

// An account is an exchange's part of the node's memory budget.
type account struct {
	// budget is nil until the caller is known. Nothing large is read or written before that.
	budget *memory.Budget
	holder string
	// entered is for the request itself, held for what it sends and receives, and working for what it does in between.
	entered, held, working *memory.Claim
	// occupied is for its connection.
	occupied *memory.Claim
	// visitor is set while it is in the lobby.
	visitor *visitor
}

func (x *exchange) chargeTo(budget *memory.Budget, holder string) {
	x.budget, x.holder = budget, holder
	if c := x.connection(); c != nil && c.keep != nil {
		c.keep(c.conn)
	}
}

func (a *account) release() {
	a.working.Release()
	a.held.Release()
	a.entered.Release()
	a.occupied.Release()
}

// enter is chargeTo for a caller other than an operator, whose request counts even if it only waits.
func (x *exchange) enter(budget *memory.Budget, holder string) error {
	const perRequest, perHeader = 24 << 10, 100
	x.chargeTo(budget, holder)
	size := perRequest + len(x.request.RequestURI)
	for name, values := range x.request.Header {
		for _, value := range values {
			size += perHeader + len(name) + len(value)
		}
	}
	x.entered.Release()
	x.entered = budget.Requests.Empty(holder)
	if !x.resize(x.entered, int64(size)) {
		// An idle connection takes nearly as much. In HTTP/2 it is shared.
		if x.request.ProtoMajor == 1 {
			x.Header().Set("Connection", "close")
		}
		return memory.ErrFull()
	}
	return nil
}

// patience bounds a wait for room, which must end before the server's own deadline for reading does.
func (x *exchange) patience() (context.Context, context.CancelFunc) {
	return context.WithTimeout(x.request.Context(), x.pace.period/2)
}

// claim waits for room.
func (x *exchange) claim(pool *memory.Pool, size int64) (*memory.Claim, error) {
	ctx, cancel := x.patience()
	defer cancel()
	return pool.Claim(ctx, x.holder, size)
}

// hold waits until the exchange may keep size bytes while it waits for the network. Only its first claim counts.
func (x *exchange) hold(size int64) (err error) {
	if size > memory.Small && x.held == nil && x.budget != nil {
		x.held, err = x.claim(x.budget.Transfers, size)
	}
	return err
}

// holdUnknown is hold for a body of at most limit bytes. It may get less, so the body is read with readHeld.
func (x *exchange) holdUnknown(limit int64) (err error) {
	if limit > memory.Small && x.held == nil && x.budget != nil {
		ctx, cancel := x.patience()
		defer cancel()
		x.held, err = x.budget.Transfers.ClaimForUnknown(ctx, x.holder, limit)
	}
	return err
}

// holdAtLeast waits until an earlier claim has grown to size bytes.
func (x *exchange) holdAtLeast(size int64) error {
	ctx, cancel := x.patience()
	defer cancel()
	return x.held.Grow(ctx, size)
}

// readHeld is readAtMost that waits for room for limit bytes before it reads beyond what the exchange holds.
func (x *exchange) readHeld(r io.Reader, what string, limit int64) ([]byte, error) {
	if x.held == nil || x.held.Size() >= limit {
		return readAtMost(r, what, limit)
	}
	first, err := io.ReadAll(io.LimitReader(r, x.held.Size()))
	if err != nil || int64(len(first)) < x.held.Size() {
		return first, err
	}
	if err := x.holdAtLeast(limit); err != nil {
		return nil, err
	}
	return readAtMost(io.MultiReader(bytes.NewReader(first), r), what, limit)
}

// holdNow is hold for what is already in memory, and so cannot wait. It reports whether there was room.
func (x *exchange) holdNow(size int64) bool {
	if size > memory.Small && x.held == nil {
		x.held = x.budget.Transfers.Empty(x.holder)
	}
	return x.held.Resize(size)
}

// work waits until the exchange may use size bytes, which it keeps until it answers.
func (x *exchange) work(size int64) (err error) {
	x.working, err = x.claim(x.budget.Work, size)
	return err
}

// holdMessage loads a message once there is room for any, and goes on holding what that one takes.
func (x *exchange) holdMessage(load func() (link.Message, error)) (link.Message, error) {
	if err := x.hold(engine.MessageMemory); err != nil {
		return link.Message{}, err
	}
	m, err := load()
	if err == nil {
		x.held.Resize(engine.MemoryOf(&m))
	}
	return m, err
}

// answerPage makes a part of a list once there is room for that work, and answers with it.
func answerPage[T any](x *exchange, list func() (T, error)) error {
	if err := x.work(pageWork); err != nil {
		return err
	}
	page, err := list()
	if err != nil {
		return err
	}
	return x.sendPage(page)
}

// sendPage answers with a part of a list, unless there is no room to keep it until it is read.
func (x *exchange) sendPage(page any) error {
	if err := x.checkCaller(); err != nil {
		return err
	}
	text, err := json.Marshal(page)
	if err != nil {
		return err
	}
	if !x.holdNow(int64(len(text))) {
		return memory.ErrFull()
	}
	x.beginJSON(http.StatusOK, plainJSON)
	_, err = x.Write(append(text, '\n'))
	abortOn(err)
	return nil
}
