package cluster_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/testkit/lab"
)

// A hub is three founders, of which a is the home of erp and crm, and b that of shop.
type hub struct {
	*lab.Lab
	t       *testing.T
	kafka   *lab.Kafka
	a, b, c *lab.Node
}

func configuration(more string, members ...string) string {
	var urls []string
	for _, member := range members {
		urls = append(urls, fmt.Sprintf("%s: http://%[1]s", member))
	}
	return fmt.Sprintf(`
kafka: {brokers: [%q]}
cluster: {name: hub, token: %s, members: {%s}, homes: {erp: a, crm: a, shop: b}, partitions: 3}
parties:
  acme: {token: %s, may_send_to: ["*"]}
  erp: {token: %s, may_read: [news]}
  shop: {token: %s, may_read: [news, erp]}
  crm: {token: %s}
%s`, lab.KafkaAddress, lab.Token("cluster"), strings.Join(urls, ", "), lab.Token("acme"), lab.Token("erp"), lab.Token("shop"), lab.Token("crm"), more)
}

// run gives a test a hub whose members have all joined.
func run(t *testing.T, more string, test func(*testing.T, *hub)) {
	t.Helper()
	t.Parallel()
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		h, config := &hub{Lab: l, t: t, kafka: l.Kafka()}, configuration(more, "a", "b", "c")
		h.a, h.b, h.c = l.Start("a", config), l.Start("b", config), l.Start("c", config)
		h.awaitQuiet(h.a)
		test(t, h)
	})
}

func (h *hub) members() []*lab.Node { return []*lab.Node{h.a, h.b, h.c} }

func status(n *lab.Node) cluster.Status {
	return lab.Get[cluster.Status](n.As("admin"), "/v1/admin/cluster")
}

// awaitQuiet waits until nothing is wrong, and nothing is between a front and a home.
func (h *hub) awaitQuiet(at *lab.Node) {
	h.t.Helper()
	h.Await("a quiet cluster", func() bool {
		s := status(at)
		return len(s.Homes) > 0 && !slices.ContainsFunc(s.Members, func(m cluster.MemberStatus) bool {
			return m.Problem != "" || m.Unforwarded > 0 || m.Lag > 0
		})
	})
}

func askMove(at *lab.Node, recipient, member string) (home cluster.Home, answer *httptest.ResponseRecorder) {
	answer = at.As("admin").Try(http.MethodPost, "/v1/admin/cluster/move", fmt.Sprintf(`{"recipient":%q,"member":%q}`, recipient, member))
	_ = json.Unmarshal(answer.Body.Bytes(), &home)
	return home, answer
}

func (h *hub) move(recipient, member string) {
	h.t.Helper()
	h.Await("the move of "+recipient, func() bool {
		_, answer := askMove(h.c, recipient, member)
		return answer.Code == http.StatusOK
	})
	h.awaitQuiet(h.c)
}

func ids(letters []lab.Letter) string {
	var all []string
	for _, letter := range letters {
		all = append(all, letter.ID)
	}
	return strings.Join(all, " ")
}

func originals(letters []lab.Letter) string {
	for i := range letters {
		letters[i].ID = letters[i].Original
	}
	return ids(letters)
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func refused(t *testing.T, answer *httptest.ResponseRecorder, status int, text string) {
	t.Helper()
	if answer.Code != status || !strings.Contains(answer.Body.String(), text) {
		t.Errorf("got %d %s, want %d with %q", answer.Code, answer.Body, status, text)
	}
}

func failsWith(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}
