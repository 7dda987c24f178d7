package relay_test

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestLongPollDoesNotOutlastItsToken(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		node := l.Start("hub", "parties: {shop: {may_send_to: '*'}, a: {token: first-token-of-party-a}, b: {token: first-token-of-party-b}}")
		poll := func(party string) <-chan string {
			answered := make(chan string, 1)
			go func() {
				request := httptest.NewRequest(http.MethodPost, "/v1/mailboxes/"+party+"/pull?wait=1m", nil)
				request.Header.Set("Authorization", "Bearer first-token-of-party-"+party)
				answer := httptest.NewRecorder()
				node.Handler().ServeHTTP(answer, request)
				answered <- answer.Body.String()
			}()
			return answered
		}
		replace := func(party string, tokens ...relay.Secret) {
			node.Config.Parties = maps.Clone(node.Config.Parties)
			node.Config.Parties[party] = relay.Party{Tokens: tokens}
			if _, err := node.Reconfigure(t.Context(), node.Config); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
		}
		ofA, ofB := poll("a"), poll("b")
		synctest.Wait()
		replace("b", "first-token-of-party-b", "second-token-of-party-b")
		replace("a", "second-token-of-party-a")
		for _, to := range []string{"a", "b"} {
			if _, err := node.Send(t.Context(), hop.Envelope{From: "shop", To: to, ID: "for-" + to}, nil); err != nil {
				t.Fatal(err)
			}
		}
		if got := <-ofA; strings.Contains(got, "for-a") {
			t.Errorf("the replaced token was given %s", got)
		}
		if got := <-ofB; !strings.Contains(got, "for-b") {
			t.Errorf("the token that was kept was given %s", got)
		}
	})
}

func TestPeersWaitingPullDoesNotOutlastItsToken(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		edge := l.Start("edge", "parties: {a: {may_send_to: b}}\npeers: {hub: {token: first-token-of-the-link}}\nroutes: [{to: b, peer: hub}]")
		hub := l.Start("hub", "parties: {b: {}}\npeers: {edge: {url: 'http://edge', token: first-token-of-the-link, may_send_as: a, may_send_to: b}}")
		time.Sleep(time.Second)
		edge.Config.Peers = map[string]relay.Peer{"hub": {Tokens: []relay.Secret{"second-token-of-the-link"}}}
		if _, err := edge.Reconfigure(t.Context(), edge.Config); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if _, err := edge.Send(t.Context(), hop.Envelope{From: "a", To: "b", ID: "after-the-reload"}, nil); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if stored := hub.As("admin").Call(http.MethodGet, "/v1/admin/messages", ""); strings.Contains(string(stored), "after-the-reload") {
			t.Errorf("the replaced token was given %s", stored)
		}
	})
}

func TestLongPollOfAnOpenNodeEndsWhenItGetsParties(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := startOpen(l)
		answered := make(chan string, 1)
		go func() {
			answered <- hub.As("nobody").Try(http.MethodPost, "http://localhost/v1/mailboxes/erp/pull?wait=1m", "", "Relay-From", "erp").Body.String()
		}()
		synctest.Wait()
		hub.Config.Parties = map[string]relay.Party{
			"a":   {Tokens: []relay.Secret{relay.Secret(lab.Token("a"))}, MaySendTo: []string{"erp"}},
			"erp": {Tokens: []relay.Secret{relay.Secret(lab.Token("erp"))}},
		}
		waysToChange["reload"](t, hub)
		synctest.Wait()
		hub.As("a").Send("erp", "secret", "")
		if got := <-answered; strings.Contains(got, "secret") {
			t.Errorf("a caller without credentials was given %s", got)
		}
	})
}

func TestRequestWhoseBodyOutlastsItsTokenChangesNothing(t *testing.T) {
	for _, request := range []struct{ method, path, body string }{
		{http.MethodPut, "/v1/subscriptions/all", `{"recipient":"erp","consumer":{"mailbox":"erp"}}`},
		{http.MethodPost, "/v1/to/a", "forged"},
		{http.MethodPost, "/v1/batch", `{"to":"a"}`},
	} {
		for tokens, kept := range map[[2]relay.Secret]bool{{"another-token-of-erp", "third-token-of-erp"}: false, {relay.Secret(lab.Token("erp")), "third-token-of-erp"}: true} {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := l.Start("hub", "parties: {a: {}, erp: {token: ["+lab.Token("erp")+", second-token-of-erp], may_send_to: a}}")
				body, rest := io.Pipe()
				slow := httptest.NewRequest(request.method, request.path, body)
				slow.Header.Set("Authorization", "Bearer "+lab.Token("erp"))
				answer := httptest.NewRecorder()
				go hub.Handler().ServeHTTP(answer, slow)
				synctest.Wait()
				hub.Config.Parties = map[string]relay.Party{"a": {}, "erp": {Tokens: tokens[:], MaySendTo: []string{"a"}}}
				waysToChange["reload"](t, hub)
				_, _ = io.WriteString(rest, request.body)
				_ = rest.Close()
				synctest.Wait()
				if kept && answer.Code/100 != 2 || !kept && answer.Code != http.StatusUnauthorized {
					t.Errorf("%s, with its token kept %v: %d %.60s", request.path, kept, answer.Code, answer.Body)
				}
			})
		}
	}
}

func TestWaitForAReplyDoesNotOutlastItsToken(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "erp"))
		answered := make(chan string, 1)
		go func() {
			answered <- hub.As("a").Try(http.MethodPost, "/v1/to/erp?id=question", "", "Relay-Wait", "reply").Body.String()
		}()
		synctest.Wait()
		hub.Config.Parties = map[string]relay.Party{"a": {Tokens: []relay.Secret{"another-token-of-party-a"}}, "erp": hub.Config.Parties["erp"]}
		waysToChange["reload"](t, hub)
		hub.As("erp").Send("a", "answer", "secret", "Relay-In-Reply-To", "question")
		if got := <-answered; strings.Contains(got, "secret") {
			t.Errorf("the replaced token was given %s", got)
		}
		if got := hub.As("a").Call(http.MethodPost, "/v1/mailboxes/a/pull?wait=1m", "", "Authorization", "Bearer another-token-of-party-a"); !strings.Contains(string(got), `"answer"`) {
			t.Errorf("the new token was given %s", got)
		}
	})
}

func TestLongPollDoesNotOutlastTheAuthorityOfItsCertificate(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		before, after := testkit.NewAuthority(t), testkit.NewAuthority(t)
		server := before.Issue(t, "hub", "hub")
		hub := l.Start("hub", partiesOf("a")+fmt.Sprintf("  erp: {subject: erp}\ntls: {cert: %q, key: %q, client_ca: %q}", server.CertFile, server.KeyFile, before.CertFile))
		transport := l.Transport()
		transport.TLSClientConfig = before.ClientConfig(before.Issue(t, "erp"))
		defer transport.CloseIdleConnections()
		answered := make(chan []byte, 1)
		go func() {
			defer close(answered)
			response, err := (&http.Client{Transport: transport}).Post("https://hub:80/v1/mailboxes/erp/pull?wait=1m", "", nil)
			if err == nil {
				defer response.Body.Close()
				body, _ := io.ReadAll(response.Body)
				answered <- body
			}
		}()
		synctest.Wait()
		hub.Config.TLS = &relay.ServerTLS{Cert: server.CertFile, Key: server.KeyFile, ClientCA: after.CertFile}
		waysToChange["reload"](t, hub)
		synctest.Wait()
		hub.As("a").Send("erp", "secret", "")
		if got := string(<-answered); !strings.Contains(got, `"messages":[]`) {
			t.Errorf("a certificate of the dropped authority was given %q", got)
		}
	})
}

func TestAS4PullWhoseBodyOutlastsItsTokenGetsNothing(t *testing.T) {
	const pull = `<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"><s:Header>
<Messaging xmlns="http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/core/200704/"><SignalMessage>
<MessageInfo><Timestamp>2000-01-01T00:00:00Z</Timestamp><MessageId>1@erp</MessageId></MessageInfo><PullRequest/>
</SignalMessage></Messaging></s:Header><s:Body/></s:Envelope>`
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a")+"  erp: {token: "+lab.Token("erp")+`, as4: {id: erp, sign: false, encrypt: false, compress: false}}
as4: {id: hub}
routes: [{to: erp, as4: {channel: default}}]`)
		body, rest := io.Pipe()
		slow := httptest.NewRequest(http.MethodPost, "/as4", body)
		slow.Header.Set("Authorization", "Bearer "+lab.Token("erp"))
		slow.Header.Set("Content-Type", "application/soap+xml")
		answer := httptest.NewRecorder()
		go hub.Handler().ServeHTTP(answer, slow)
		synctest.Wait()

		erp := hub.Config.Parties["erp"]
		erp.Tokens = []relay.Secret{"another-token-of-erp"}
		hub.Config.Parties = map[string]relay.Party{"a": hub.Config.Parties["a"], "erp": erp}
		waysToChange["reload"](t, hub)
		hub.As("a").Send("erp", "order", "secret")
		_, _ = io.WriteString(rest, pull)
		_ = rest.Close()
		synctest.Wait()
		if !strings.Contains(answer.Body.String(), "FailedAuthentication") {
			t.Errorf("the replaced token was given %s", answer.Body)
		}
		got := hub.As("erp").Call(http.MethodPost, "/as4", pull, "Authorization", "Bearer another-token-of-erp", "Content-Type", "application/soap+xml")
		if !strings.Contains(string(got), "secret") {
			t.Errorf("the new token was given %s", got)
		}
	})
}

func TestOperatorsRequestWhoseBodyOutlastsItsTokenChangesNothing(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "erp"))
		body, rest := io.Pipe()
		slow := httptest.NewRequest(http.MethodPut, "/v1/admin/subscriptions/relay:operator/all", body)
		slow.Header.Set("Authorization", "Bearer "+lab.Token("admin"))
		answer := httptest.NewRecorder()
		go hub.AdminHandler().ServeHTTP(answer, slow)
		synctest.Wait()
		hub.Config.Admin.Tokens = []relay.Secret{"another-token-of-the-operators"}
		waysToChange["reload"](t, hub)
		_, _ = io.WriteString(rest, `{"recipient":"erp","consumer":{"mailbox":"a"}}`)
		_ = rest.Close()
		synctest.Wait()
		if answer.Code != http.StatusUnauthorized {
			t.Errorf("%d %.60s", answer.Code, answer.Body)
		}
	})
}

func TestPeersRequestWhoseBodyOutlastsItsTokenIsRefused(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("erp")+"peers: {edge: {token: first-token-of-the-link, may_send_as: a, may_send_to: erp}}")
		// The requests wait for a lock and for the end of their caller's standing at once, so one alone could be refused by chance.
		var answers []*httptest.ResponseRecorder
		var rests []*io.PipeWriter
		for range 8 {
			body, rest := io.Pipe()
			slow := httptest.NewRequest(http.MethodPost, channel.Path+string(channel.Report), body)
			slow.Header.Set("Authorization", "Bearer first-token-of-the-link")
			answer := httptest.NewRecorder()
			answers, rests = append(answers, answer), append(rests, rest)
			go hub.Handler().ServeHTTP(answer, slow)
		}
		synctest.Wait()
		edge := hub.Config.Peers["edge"]
		edge.Tokens = []relay.Secret{"second-token-of-the-link"}
		hub.Config.Peers = map[string]relay.Peer{"edge": edge}
		waysToChange["reload"](t, hub)
		for i, rest := range rests {
			_, _ = rest.Write(channel.Encode(channel.Head{Node: "edge", Store: "store"}, nil))
			_ = rest.Close()
			synctest.Wait()
			if answers[i].Code != http.StatusUnauthorized {
				t.Errorf("request %d got %d", i, answers[i].Code)
			}
		}
	})
}

func TestDownloadDoesNotOutlastItsToken(t *testing.T) {
	payload := make([]byte, 1<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	for _, c := range []struct{ name, caller, method, path string }{
		{"leased payload", "erp", http.MethodGet, ""},
		{"operator's payload", "admin", http.MethodGet, "/v1/admin/messages/a/large/payload"},
		{"backup", "admin", http.MethodPost, "/v1/admin/backup"},
	} {
		t.Run(c.name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				hub := l.Start("hub", partiesOf("a", "erp"))
				hub.As("a").Send("erp", "large", string(payload))
				handler, path := hub.AdminHandler(), c.path
				if c.caller == "erp" {
					handler, path = hub.Handler(), hub.As("erp").Pull(0).Messages[0].BodyURL
				}
				request := httptest.NewRequest(c.method, path, nil)
				request.Header.Set("Authorization", "Bearer "+lab.Token(c.caller))
				reader := slowReader{httptest.NewRecorder(), make(chan struct{})}
				ended := make(chan struct{})
				go func() {
					defer close(ended)
					defer func() { _ = recover() }() // that is how a handler breaks its connection
					handler.ServeHTTP(reader, request)
				}()
				synctest.Wait()

				hub.Config.Admin.Tokens = []relay.Secret{"another-token-of-the-operators"}
				hub.Config.Parties = map[string]relay.Party{"a": {}, "erp": {Tokens: []relay.Secret{"another-token-of-erp"}}}
				waysToChange["reload"](t, hub)
				close(reader.goOn)
				<-ended
				if reader.Code != http.StatusOK || reader.Body.Len() > 64<<10 {
					t.Errorf("the replaced token was given %d and %d bytes", reader.Code, reader.Body.Len())
				}
			})
		})
	}
}

// A slowReader takes nothing of an answer until goOn is closed.
type slowReader struct {
	*httptest.ResponseRecorder
	goOn chan struct{}
}

func (r slowReader) Write(p []byte) (int, error) {
	<-r.goOn
	return r.ResponseRecorder.Write(p)
}

func TestWaitDoesNotOutlastItsToken(t *testing.T) {
	for name, call := range map[string]struct{ path, body, wait string }{
		"message": {"/v1/to/erp", "", "delivered"},
		"reply":   {"/v1/to/erp", "", "reply"},
		"batch":   {"/v1/batch", `{"to":"erp"}`, "delivered"},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				node := l.Start("hub", partiesOf("a", "erp"))
				answered := make(chan *httptest.ResponseRecorder, 1)
				go func() {
					answered <- node.As("a").Try(http.MethodPost, call.path, call.body, "Relay-Wait", call.wait, "Relay-Wait-Timeout", "1m")
				}()
				time.Sleep(time.Second)
				node.Config.Parties = maps.Clone(node.Config.Parties)
				node.Config.Parties["a"] = relay.Party{Tokens: []relay.Secret{"another-token-of-party-a"}}
				if _, err := node.Reconfigure(t.Context(), node.Config); err != nil {
					t.Fatal(err)
				}
				time.Sleep(time.Second)
				node.As("erp").Collect(1)
				if answer := <-answered; answer.Code != http.StatusAccepted || !strings.Contains(answer.Body.String(), `"state":"stored"`) {
					t.Errorf("the removed token got %d %s", answer.Code, answer.Body)
				}
			})
		})
	}
}
