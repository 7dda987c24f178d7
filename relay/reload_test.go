package relay

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit"
)

// A reloadable node runs from a file that its test rewrites.
type reloadable struct {
	served
	t    *testing.T
	path string
}

func serveFile(t *testing.T, text string) reloadable {
	r := reloadable{t: t, path: filepath.Join(t.TempDir(), "relay.yaml")}
	r.write(text)
	config, err := LoadConfig(r.path, func(c *Config) { c.Listen, c.Admin.Listen = "127.0.0.1:0", "127.0.0.1:0" })
	if err != nil {
		t.Fatal(err)
	}
	r.served = serveConfig(t, t.Context(), config)
	return r
}

func (r reloadable) write(text string) {
	if err := os.WriteFile(r.path, []byte(text), 0o600); err != nil {
		r.t.Fatal(err)
	}
}

func (r reloadable) try(text string) (status int, answer string) {
	r.write(text)
	return exchange(http.DefaultClient, http.MethodPost, r.adminURL+"/v1/admin/reload", "")
}

func (r reloadable) become(text string) (changes Changes) {
	r.t.Helper()
	status, answer := r.try(text)
	if err := json.Unmarshal([]byte(answer), &changes); status != http.StatusOK || err != nil {
		r.t.Fatalf("reload: %d %s", status, answer)
	}
	return changes
}

func TestAddingAPartnerToAHubOfAThousandFailsNoRequest(t *testing.T) {
	got := newTally(t, 200)
	hub := func(partners int) string {
		var parties, routes strings.Builder
		for i := range partners {
			fmt.Fprintf(&parties, "  p%d: {token: token-of-partner-%[1]d, may_send_to: ['*']}\n", i)
			fmt.Fprintf(&routes, "  - {to: p%d, webhook: {url: '%s/p%[1]d'}}\n", i, got.url)
		}
		return "parties:\n" + parties.String() + "routes:\n" + routes.String()
	}
	first := 1000
	if testing.Short() { // The race detector finds as much among few.
		first = 50
	}
	n := serveFile(t, hub(first))
	var senders sync.WaitGroup
	var sent atomic.Int64
	sending, stop := context.WithCancel(t.Context())
	defer stop()
	for i := range 8 {
		senders.Go(func() {
			for number := 0; got.admit(sending); number++ {
				status, answer := exchange(http.DefaultClient, http.MethodPost, fmt.Sprintf("%s/v1/to/p%d?group=%[2]d", n.url, i),
					strconv.Itoa(number), "Authorization", fmt.Sprint("Bearer token-of-partner-", i))
				if sent.Add(1); status != http.StatusAccepted {
					t.Errorf("%d %s", status, answer)
				}
			}
		})
	}
	for partners := first + 1; partners <= first+3; partners++ {
		got.await(t, "", int(sent.Load())+20)
		name := fmt.Sprint("p", partners-1)
		changes := n.become(hub(partners))
		if !slices.Equal(changes.Added, []string{"parties." + name, "routes." + name}) || len(changes.Changed)+len(changes.Removed) > 0 {
			t.Errorf("%+v", changes)
		}
		n.post(t, "/v1/to/"+name+"?group="+name, "0", http.StatusAccepted, "Authorization", fmt.Sprint("Bearer token-of-partner-", partners-1))
		got.await(t, "/"+name, 1)
	}
	stop()
	senders.Wait()
	got.await(t, "", int(sent.Load())+3)
}

func TestRouteThatChangesItsLinkTakesItsBacklogAlongInOrder(t *testing.T) {
	got := newTally(t, 1000)
	webhook := func(to, name, path string) string {
		return fmt.Sprintf("{to: '%s', name: %s, webhook: {url: '%s%s'}}", to, name, got.url, path)
	}
	n := serveFile(t, "routes: [{to: '*', mailbox: {}}]")
	sent, stop := flood(t, n.Node, "b", got.admit)
	await(t, "a backlog", func() bool { return sent.Load() > 700 })
	for _, step := range []struct{ routes, path string }{
		{webhook("*", "all", "/from-a-mailbox"), "/from-a-mailbox"},
		{webhook("b", "b", "/split-off") + "," + webhook("*", "all", "/from-a-mailbox"), "/split-off"},
		{webhook("b", "b", "/edited"), "/edited"},
		{"{to: b, mailbox: {}}", ""},
		{webhook("b", "b", "/back"), "/back"},
	} {
		if n.become("routes: [" + step.routes + "]"); step.path != "" {
			got.await(t, step.path, 20)
		}
	}
	got.await(t, "", stop())
	if links := listed[engine.LinkStatus](t, n.served, "/links"); len(links) != 1 {
		t.Errorf("%+v", links)
	}
}

func TestPeerIsAddedChangedAndRemovedUnderLoad(t *testing.T) {
	got := newTally(t, 200)
	const token = "token-of-both-peers"
	hubWith := func(limits string) string {
		return fmt.Sprintf("node: hub\npeers: {edge: {token: %s, may_send_as: [a], may_send_to: [b], limits: {%s}}}\n"+
			"routes: [{to: b, webhook: {url: '%s/hub'}}]", token, limits, got.url)
	}
	hub := serveFile(t, hubWith(""))
	const edgeParties = "node: edge\nparties: {a: {token: token-of-the-party-a, may_send_to: [b]}, b: {}}\n"
	edgeWith := func(limits string) string {
		return edgeParties + fmt.Sprintf("peers: {hub: {url: '%s', token: %s, retry: {probe: 10ms}, limits: {%s}}}\nroutes: [{to: b, peer: hub}]", hub.url, token, limits)
	}
	edge := serveFile(t, edgeParties)
	sent, stop := flood(t, edge.Node, "b", got.admit)
	for _, step := range []func(){
		func() { edge.become(edgeWith("")) },
		func() { hub.become(hubWith("batch: 7")) },
		func() { edge.become(edgeWith("in_flight: 2")) },
	} {
		step()
		got.await(t, "/hub", int(sent.Load())+20)
	}
	got.await(t, "/hub", stop())
	if changes := edge.become(edgeParties); !slices.Contains(changes.Removed, "peers.hub") {
		t.Errorf("%+v", changes)
	}
}

func TestRefusedReloadChangesNothing(t *testing.T) {
	const (
		parties = "drain_timeout: 50ms\nparties: {a: {token: token-of-the-party-a, may_send_to: ['*']}, b: {token: token-of-the-party-b}, c: {}%s}\n"
		routes  = "routes: [{to: b, mailbox: {}}, {to: c, mailbox: {}}]\n"
	)
	withD := fmt.Sprintf(parties, ", d: {token: token-of-the-party-d, may_send_to: [b]}")
	n := serveFile(t, fmt.Sprintf(parties, "")+routes)
	asA, asB := []string{"Authorization", "Bearer token-of-the-party-a"}, []string{"Authorization", "Bearer token-of-the-party-b"}
	n.post(t, "/v1/to/b", "leased", http.StatusAccepted, asA...)
	n.post(t, "/v1/mailboxes/b/pull?lease=1h", "", http.StatusOK, asB...)
	n.post(t, "/v1/to/c?group=g&sequence=2", "in a gap", http.StatusAccepted, asA...)
	for _, c := range []struct{ text, want string }{
		{withD + routes + "retension: 1h", `did you mean \"retention\"`},
		{withD + routes + "node: other", "node: changes only with a restart"},
		{withD + routes + "hop: {listen: '127.0.0.1:0'}", "hop.listen changes its address"},
		{withD + routes + "retention: 0", "becomes 0 only with a restart"},
		{routes, "stops asking for credentials only with a restart"},
		{withD + "routes: [{to: c, mailbox: {}}]", `messages for \"b\" wait in mailbox/b`},
		{withD + "routes: [{to: b, mailbox: {}}]", `messages for \"c\" wait in a gap`},
		{withD + "routes: [{to: '*', webhook: {url: 'http://127.0.0.1:1'}}]", "mailbox/b has 1 messages under way"},
	} {
		if status, answer := n.try(c.text); status/100 != 4 || !strings.Contains(answer, c.want) {
			t.Errorf("want %s, got %d %s", c.want, status, answer)
		}
		n.post(t, "/v1/to/b", "", http.StatusUnauthorized, "Authorization", "Bearer token-of-the-party-d")
		n.post(t, "/v1/to/b?id=after", "", http.StatusAccepted, asA...)
		if links := listed[engine.LinkStatus](t, n.served, "/links"); len(links) != 2 {
			t.Errorf("%+v", links)
		}
	}
	if pulled := n.post(t, "/v1/mailboxes/b/pull", "", http.StatusOK, asB...); !strings.Contains(pulled, `"id":"after"`) {
		t.Errorf("the mailbox stayed frozen: %s", pulled)
	}
	if actions := listed[engine.Action](t, n.served, "/actions"); len(actions) > 0 {
		t.Errorf("%+v", actions)
	}
}

func TestReloadLeavesACallOfAnUntouchedLinkAlone(t *testing.T) {
	called, answer := make(chan context.Context, 2), make(chan struct{})
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		called <- r.Context()
		select {
		case <-answer:
		case <-r.Context().Done():
		}
	}))
	defer receiver.Close()
	defer close(answer)
	config := func(secret, other string) string {
		return fmt.Sprintf("drain_timeout: 1ms\nroutes: [{to: b, webhook: {url: '%s', headers: {Secret: %s}}}, {to: %s, mailbox: {}}]", receiver.URL, secret, other)
	}
	n := serveFile(t, config("old", "c"))
	n.post(t, "/v1/to/b", "", http.StatusAccepted)
	call := receive(t, called)
	if n.become(config("old", "d")); call.Err() != nil || len(called) > 0 {
		t.Fatal("the call was cut off")
	}
	if changes := n.become(config("new", "d")); !slices.Equal(changes.Changed, []string{"routes.b"}) {
		t.Errorf("%+v", changes)
	}
	receive(t, call.Done())
	receive(t, called)
	if actions := listed[engine.Action](t, n.served, "/actions"); len(actions) != 2 || actions[0].Detail != "changed routes.b" {
		t.Errorf("%+v", actions)
	}
}

func TestReloadTakesRenewedCertificatesAndDropsOldCredentials(t *testing.T) {
	before, after, dir := testkit.NewAuthority(t), testkit.NewAuthority(t), t.TempDir()
	install := func(authority *testkit.Authority) {
		server := authority.Issue(t, "server")
		for name, from := range map[string]string{"cert": server.CertFile, "key": server.KeyFile, "ca": authority.CertFile} {
			data, _ := os.ReadFile(from)
			if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	install(before)
	text := fmt.Sprintf("tls: {cert: '%s/cert', key: '%[1]s/key', client_ca: '%[1]s/ca'}\nparties: {a: {subject: a}}", dir)
	n := serveFile(t, text)
	clientOf := func(authority *testkit.Authority) *http.Client {
		transport := &http.Transport{TLSClientConfig: authority.ClientConfig(authority.Issue(t, "a")), ForceAttemptHTTP2: true}
		t.Cleanup(transport.CloseIdleConnections)
		return &http.Client{Transport: transport}
	}
	old, renewed := clientOf(before), clientOf(after)
	expect := func(client *http.Client, want int) {
		t.Helper()
		if status, answer := exchange(client, http.MethodGet, n.url+"/v1/messages", ""); status != want {
			t.Errorf("got %d %s, want %d", status, answer, want)
		}
	}
	expect(old, http.StatusOK)
	expect(renewed, 0)
	install(after)
	if changes := n.become(text); !slices.Equal(changes.Changed, []string{"tls"}) {
		t.Errorf("%+v", changes)
	}
	expect(renewed, http.StatusOK)
	expect(old, http.StatusUnauthorized) // over the connection that it already has
}
