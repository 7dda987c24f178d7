package relay

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/host"
)

// A reload's rights are in force before its sync ends, and its handlers only afterwards.
func TestRemovedCredentialEndsBeforeTheRightsOfItsReloadBegin(t *testing.T) {
	const as4Pull = `<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"><s:Header>
<Messaging xmlns="http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/core/200704/"><SignalMessage>
<MessageInfo><Timestamp>2000-01-01T00:00:00Z</Timestamp><MessageId>1@erp</MessageId></MessageInfo><PullRequest/>
</SignalMessage></Messaging></s:Header><s:Body/></s:Envelope>`
	var switched atomic.Pointer[func() bool]
	hasSwitched := func() bool {
		ask := switched.Load()
		return ask != nil && (*ask)() && switched.CompareAndSwap(ask, nil)
	}
	hung, released := make(chan struct{}), make(chan struct{})
	disk := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		isSync := op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
		if isSync && strings.HasSuffix(op.Path, ".log") && hasSwitched() {
			close(hung)
			<-released
		}
		return nil
	}))
	config := mustLoad(t, `
parties:
  a: {token: [old-token-of-party-a, kept-token-of-party-a]}
  hr: {token: only-token-of-party-hr}
  erp: {token: old-token-of-party-erp, as4: {id: erp, sign: false, encrypt: false, compress: false}}
peers: {edge: {token: old-token-of-the-link, may_send_as: x, may_send_to: a}}
as4: {id: hub}
routes: [{to: erp, as4: {channel: default}}, {to: "*", mailbox: {}}]`)
	node := serveConfig(t, host.With(t.Context(), host.Host{Disk: disk}), config)
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	call := func(method, path, token, body string) *httptest.ResponseRecorder {
		request := httptest.NewRequest(method, path, strings.NewReader(body))
		request.Header.Set("Authorization", "Bearer "+token)
		request.Header.Set("Content-Type", "application/soap+xml")
		answered := make(chan *httptest.ResponseRecorder, 1)
		go func() {
			answer := httptest.NewRecorder()
			node.Handler().ServeHTTP(answer, request)
			answered <- answer
		}()
		return receive(t, answered)
	}

	config = node.plan().config
	config.Parties, config.Peers = maps.Clone(config.Parties), maps.Clone(config.Peers)
	erp, edge := config.Parties["erp"], config.Peers["edge"]
	erp.Tokens, edge.Tokens = []Secret{"new-token-of-party-erp"}, []Secret{"new-token-of-the-link"}
	config.Parties["erp"], config.Peers["edge"] = erp, edge
	config.Parties["a"] = Party{Tokens: []Secret{"kept-token-of-party-a"}, MayRead: []string{"hr"}}
	reloaded := make(chan error, 1)
	switched.Store(new(func() bool { return node.home.engine.CheckReader("a", "hr") == nil }))
	go func() {
		_, err := node.Reconfigure(t.Context(), config)
		reloaded <- err
	}()
	receive(t, hung)

	for _, c := range []struct {
		method, path, token, body string
		want                      int
	}{
		{http.MethodPost, "/v1/mailboxes/hr/pull", "old-token-of-party-a", "", http.StatusUnauthorized},
		{http.MethodGet, "/v1/messages", "old-token-of-party-a", "", http.StatusUnauthorized},
		{http.MethodPost, channel.Path + string(channel.Pull), "old-token-of-the-link", "", http.StatusUnauthorized},
		{http.MethodPost, "/as4", "old-token-of-party-erp", as4Pull, http.StatusServiceUnavailable},
		{http.MethodPost, "/v1/mailboxes/hr/pull", "kept-token-of-party-a", "", http.StatusOK},
	} {
		if got := call(c.method, c.path, c.token, c.body); got.Code != c.want {
			t.Errorf("%s with %s: %d %.100s", c.path, c.token, got.Code, got.Body)
		}
	}
	release()
	if err := receive(t, reloaded); err != nil {
		t.Fatal(err)
	}
}
