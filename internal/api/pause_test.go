package api

import (
	"net/http"
	"strings"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/memory"
)

// subscribeToItself gives the caller of an open node the subscription s.
func subscribeToItself(node client) {
	node.t.Helper()
	const definition = `{"recipient":"anonymous","consumer":{"mailbox":"copies"}}`
	decode[engine.SubscriptionStatus](node.call(http.MethodPut, "/v1/subscriptions/s", strings.NewReader(definition)), http.StatusCreated)
}

func TestOnlyAnOperatorEndsAnOperatorsPause(t *testing.T) {
	node := openNode(t)
	operator := operate(t, node)
	subscribeToItself(node)
	isPaused := func(a answer) bool { return decode[engine.SubscriptionStatus](a, http.StatusOK).Paused }

	equal(t, isPaused(operator.post("/v1/admin/subscriptions/anonymous/s/pause", "")), true)
	equal(t, isPaused(node.post("/v1/subscriptions/s/pause", "")), true)
	node.post("/v1/subscriptions/s/resume", "").refused(http.StatusForbidden, hop.Forbidden, "an operator")
	equal(t, isPaused(operator.post("/v1/admin/subscriptions/anonymous/s/resume", "")), false)

	equal(t, isPaused(node.post("/v1/subscriptions/s/pause", "")), true)
	equal(t, isPaused(node.post("/v1/subscriptions/s/resume", "")), false)
}

// Each change keeps the journal's writer busy, so a party may have only a few waiting for it.
func TestEveryChangeOfASubscriptionTakesAPartOfItsPartysShare(t *testing.T) {
	simulate(t, engine.Config{}, http1, func(t *testing.T, node client) {
		subscribeToItself(node)
		whole, err := node.engine.Memory().Work.Claim(t.Context(), "anonymous", memory.Share)
		must(t, err)
		defer whole.Release()
		equal(t, node.post("/v1/subscriptions/s/pause", "").status, http.StatusTooManyRequests)
		equal(t, node.post("/v1/subscriptions/s/resume", "").status, http.StatusTooManyRequests)
		equal(t, node.call(http.MethodDelete, "/v1/subscriptions/s", nil).status, http.StatusTooManyRequests)
	})
}
