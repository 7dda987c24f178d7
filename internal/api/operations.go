package api

import (
	"cmp"
	"context"
	"net"
	"net/http"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

const (
	maxOperationBytes = 1 << 20
	maxBulkBytes      = 4 << 20
)

func (a *admin) routeOperations(r *router) {
	get := func(path string, h handler) { r.get("/v1/admin"+path, a.guarded(h)) }
	post := func(path string, h handler) { r.post("/v1/admin"+path, a.guarded(h)) }

	get("/ways-in", a.waysIn)
	get("/links", a.links)
	post("/links/{kind}/{name}/pause", a.pause)
	post("/links/{kind}/{name}/resume", a.resume)

	get("/messages", a.search)
	get("/messages/{from}/{id}", a.inspect)
	get("/messages/{from}/{id}/payload", a.payload)
	post("/messages/{from}/{id}/retry", a.onMessage(a.engine.Retry))
	post("/messages/{from}/{id}/discard", a.onMessage(a.engine.Discard))
	post("/messages/{from}/{id}/replay", a.replay)
	post("/replay", a.replayRange)
	post("/bulk/retry", a.inBulk(a.engine.RetryEach))
	post("/bulk/discard", a.inBulk(a.engine.DiscardEach))
	post("/bulk/replay", a.inBulk(a.engine.ReplayEach))

	get("/messages/{from}/{id}/receipt", a.receipt)
	get("/receipts", a.receipts)

	get("/dead-letters", a.deadLetters)
	get("/held-groups", paged(a.engine.HeldGroups))
	get("/gaps", paged(a.engine.Gaps))
	post("/gaps/skip", a.skipGap)
	get("/actions", paged(a.engine.Actions))

	get("/summary", a.summary)
	get("/parties", paged(a.listParties))
	post("/backup", a.backup)
}

// actor names the operator in the log of actions. All operators share one name, so the address tells them apart.
func (x *exchange) actor() string {
	address, _, _ := net.SplitHostPort(x.request.RemoteAddr)
	return "admin@" + address
}

func (x *exchange) done(err error) error {
	if err == nil {
		x.WriteHeader(http.StatusNoContent)
	}
	return err
}

func answerWith[T any](x *exchange, status int, body T, err error) error {
	// What was read may be newer than the caller's credential. A change has checked that when it was made.
	if method := x.request.Method; method == http.MethodGet || method == http.MethodHead {
		err = cmp.Or(x.checkCaller(), err)
	}
	if err != nil {
		return err
	}
	return x.answer(status, body)
}

type itemList[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next"`
}

// paged serves a list. Parameters other than the paging are for list to read.
func paged[T any](list func(engine.Paging) (engine.Page[T], error), parameters ...string) handler {
	return func(x *exchange) error {
		values, err := x.query(append([]string{"limit", "after"}, parameters...)...)
		if err != nil {
			return err
		}
		paging, err := readPaging(values)
		if err != nil {
			return err
		}
		return answerPage(x, func() (itemList[T], error) {
			page, err := list(paging)
			return itemList[T](page), err
		})
	}
}

func (a *admin) deadLetters(x *exchange) error {
	return paged(func(paging engine.Paging) (engine.Page[engine.Detail], error) {
		return a.engine.DeadLetters(x.request.URL.Query().Get("from"), paging)
	}, "from")(x)
}

func (a *admin) links(x *exchange) error {
	links, err := a.engine.Links()
	return answerWith(x, http.StatusOK, itemList[engine.LinkStatus]{Items: links}, err)
}

func (a *admin) waysIn(x *exchange) error {
	return x.answer(http.StatusOK, itemList[engine.WayIn]{Items: a.engine.WaysIn()})
}

func (x *exchange) linkName() string { return x.pathValue("kind") + "/" + x.pathValue("name") }

func (a *admin) pause(x *exchange) error {
	return x.done(a.engine.Pause(x.request.Context(), x.actor(), x.linkName()))
}

func (a *admin) resume(x *exchange) error {
	const form = `a position is {"after":N} for a Kafka link, and {"edge":"earliest"}, {"edge":"latest"} or {"offsets":{"0":N}} for a source`
	var position *link.Position
	if x.request.ContentLength != 0 {
		given, err := readJSON[link.Position](x, "a position", maxOperationBytes, form)
		if err != nil {
			return err
		}
		if given.After != nil || given.Edge != "" || given.Offsets != nil {
			position = &given
		}
	}
	return x.done(a.engine.Resume(x.request.Context(), x.actor(), x.linkName(), position))
}

func (x *exchange) messageRef() engine.Ref {
	return engine.Ref{From: x.pathValue("from"), ID: x.pathValue("id")}
}

func (a *admin) inspect(x *exchange) error {
	detail, err := a.engine.Inspect(x.messageRef())
	return answerWith(x, http.StatusOK, detail, err)
}

func (a *admin) payload(x *exchange) error {
	m, err := x.holdMessage(func() (link.Message, error) { return a.engine.Message(x.messageRef()) })
	if err != nil {
		return err
	}
	return x.servePayload(a.engine, &m, &a.log)
}

func (a *admin) onMessage(act func(context.Context, string, engine.Ref) error) handler {
	return func(x *exchange) error { return x.done(act(x.request.Context(), x.actor(), x.messageRef())) }
}

func (a *admin) replay(x *exchange) error {
	receipt, err := a.engine.Replay(x.request.Context(), x.actor(), x.messageRef())
	return answerWith(x, http.StatusAccepted, receipt, err)
}

func (a *admin) inBulk(act func(context.Context, string, engine.Bulk) (engine.BulkResult, error)) handler {
	const form = `a bulk action is {"messages":[{"from":"…","id":"…"}]}, and a replay may have a "key"`
	return func(x *exchange) error {
		bulk, err := readJSON[engine.Bulk](x, "a bulk action", maxBulkBytes, form)
		if err != nil {
			return err
		}
		if len(bulk.Messages) == 0 || len(bulk.Messages) > maxCount {
			return invalid("a bulk action takes from 1 to %d messages, not %d", maxCount, len(bulk.Messages))
		}
		result, err := act(x.request.Context(), x.actor(), bulk)
		return answerWith(x, http.StatusOK, result, err)
	}
}

type replayAnswer struct {
	Replayed int `json:"replayed"`
}

func (a *admin) replayRange(x *exchange) error {
	const form = `a replay is {"to":"…","since":"TIME","until":"TIME"}, optionally with "from" and "key"`
	selection, err := readJSON[engine.ReplayRange](x, "a replay", maxOperationBytes, form)
	if err != nil {
		return err
	}
	if selection.To == "" || selection.Since.IsZero() || selection.Until.IsZero() {
		return invalid("to, since or until is missing; %s", form)
	}
	count, err := a.engine.ReplayRange(x.request.Context(), x.actor(), selection)
	return answerWith(x, http.StatusAccepted, replayAnswer{count}, err)
}

type skipRequest struct {
	engine.GroupRef
	Missing uint64 `json:"missing"`
}

func (a *admin) skipGap(x *exchange) error {
	const form = `a gap is {"from":"…","to":"…","group":"…"}, optionally with "missing":N, its first number`
	gap, err := readJSON[skipRequest](x, "a gap", maxOperationBytes, form)
	if err != nil {
		return err
	}
	if gap.From == "" || gap.To == "" || gap.Group == "" {
		return invalid("from, to or group is missing; %s", form)
	}
	return x.done(a.engine.SkipGap(x.request.Context(), x.actor(), gap.GroupRef, gap.Missing))
}
