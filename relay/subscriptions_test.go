package relay

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/relay/relay/internal/engine"
)

// wantAnswer checks an answer's status, and that it has a text.
func wantAnswer(t *testing.T, status int, text, method, url, body string, headers ...string) string {
	t.Helper()
	got, answer := exchange(http.DefaultClient, method, url, body, headers...)
	if got != status || !strings.Contains(answer, text) {
		t.Fatalf("%s %s %.100s: got %d %s, want %d with %s", method, url, body, got, answer, status, text)
	}
	return answer
}

func TestSubscriptionOverHTTP(t *testing.T) {
	s := serveText(t, "{}")
	url := s.url + "/v1/subscriptions/large"
	const start = `{"recipient":"orders","consumer":{"mailbox":"audit"}`
	wantAnswer(t, 412, "PreconditionFailed", "PUT", url, start+`}`, "If-Match", "*")
	wantAnswer(t, 201, `"version":1`, "PUT", url, start+`,"filter":"body.total > 100","continuity":{"default":"Atomic"}}`, "If-None-Match", "*")
	shown := wantAnswer(t, 200, `"continuity":{"AllDefault":"Atomic"}`, "GET", url, "")
	wantAnswer(t, 200, `"version":1`, "PUT", url, shown)
	wantAnswer(t, 404, "NotFound", "GET", url, "", "Relay-From", "another")
	wantAnswer(t, 404, "NotFound", "DELETE", url+"%001", "")
	wantAnswer(t, 403, "admin listener", "GET", url, "", "Relay-From", engine.Operator)

	s.post(t, "/v1/to/orders?id=small", `{"total":5}`, 202)
	s.post(t, "/v1/to/orders?id=big", `{"total":500}`, 202)
	if got := s.pull(t, "audit"); len(got) != 1 || got[0].Original != "big" || got[0].Subscription != "large" || got[0].SubscriptionVersion != 1 {
		t.Errorf("%+v", got)
	}
	wantAnswer(t, 200, `"examined":2,"matched":1,"failed":0,"items":[{"from":"anonymous","id":"small"`, "POST", url+"/dry-run", `{"filter":"body.total < 100"}`)

	const rule = `<Continuity property='Filter'> Atomic </Continuity>`
	inXML := func(rules string) string {
		return `,"continuity":"<SubscriptionContinuityPolicy xmlns='urn:x'>` + rules + `</SubscriptionContinuityPolicy>"}`
	}
	wantAnswer(t, 200, `"continuity":{"Filter":"Atomic"},"version":2`, "PUT", url, start+inXML(rule), "If-Match", `"1.1"`)
	wantAnswer(t, 412, "PreconditionFailed", "DELETE", url, "", "If-Match", `"1.1"`)
	for rest, want := range map[string]string{
		`,"filter":"body.total >"}`:                                 "line 1, column 13",
		`,"continuity":{"Filter":"Atomic","Filter":"Atomic"}}`:      "twice",
		`,"continuity":{"default":"Atomic","AllDefault":"Atomic"}}`: "twice",
		inXML(rule + rule):                                          "twice",
		inXML("<Continuity"):                                        "XML",
		inXML("Atomic"):                                             "outside",
		inXML("<Continuity property='Filter'>Atomic" + rule + "</Continuity>"):        "does not belong",
		inXML("<Continuity property='Filter' property='default'>Atomic</Continuity>"): "one property",
		`,"continuity":"<SubscriptionContinuityPolicy/>` + rule + `"}`:                "does not belong",
		`,"paused":true}`:                         "/pause",
		`,"continuity":{"Colour":"Atomic"}}`:      "Colour",
		`,"continuity":{"Filter":"Sometimes"}}`:   "Sometimes",
		`,"policy":{"expiry":"soon"}}`:            "duration",
		`,"policy":{"retry":{"interval":"1ns"}}}`: "at least",
		`,"filtre":"false"}`:                      "not known",
	} {
		wantAnswer(t, 400, want, "PUT", url, start+rest)
	}
	wantAnswer(t, 403, "does not allow", "PUT", url, `{"recipient":"orders","consumer":{"webhook":{"url":"https://hooks.example"}}}`)

	shown = wantAnswer(t, 200, `"state":"paused"`, "POST", s.adminURL+"/v1/admin/subscriptions/anonymous/large/pause", "")
	wantAnswer(t, 200, `"state":"paused"`, "PUT", url, shown)
	wantAnswer(t, 403, "only an operator", "POST", url+"/resume", "")
	wantAnswer(t, 200, `"state":"active"`, "POST", s.adminURL+"/v1/admin/subscriptions/anonymous/large/resume", "")
	wantAnswer(t, 200, `"waiting":1`, "DELETE", url, "")
	wantAnswer(t, 404, "NotFound", "GET", url, "")
	if all := listed[engine.SubscriptionStatus](t, s, "/subscriptions"); len(all) != 1 || all[0].State != engine.SubscriptionDeleted {
		t.Errorf("%+v", all)
	}
}

const subscribingParties = `
kafka: {brokers: ["127.0.0.1:9092"]}
parties:
  acme: {token: acme-0123456789abcdef, may_send_to: [orders]}
  globex:
    token: globex-0123456789abcdef
    may_read: [orders, acme]
    subscriptions: {webhook_hosts: ["127.0.0.*"], networks: [127.0.0.1/32], topics: ["globex.*"], max: 2}
routes: [{to: globex, mailbox: {}}]
`

var (
	asAcme   = []string{"Authorization", "Bearer acme-0123456789abcdef"}
	asGlobex = []string{"Authorization", "Bearer globex-0123456789abcdef"}
)

func TestAgreementLimitsSubscriptions(t *testing.T) {
	s := serveText(t, subscribingParties)
	url := s.url + "/v1/subscriptions/"
	to := func(consumer string) string { return `{"recipient":"orders","consumer":` + consumer + `}` }
	wantAnswer(t, 403, "may not read", "PUT", url+"s", to(`{"mailbox":"acme"}`), asAcme...)
	wantAnswer(t, 403, "may not read", "POST", url+"s/dry-run", `{"recipient":"orders"}`, asAcme...)
	for _, consumer := range []string{
		`{"mailbox":"acme"}`, `{"mailbox":"unread"}`, `{"kafka":{"topic":"orders"}}`,
		`{"webhook":{"url":"http://hooks.example/127.0.0.1"}}`, `{"webhook":{"url":"http://127.0.0.2/"}}`,
	} {
		wantAnswer(t, 403, "Forbidden", "PUT", url+"s", to(consumer), asGlobex...)
	}
	wantAnswer(t, 400, "topic", "PUT", s.adminURL+"/v1/admin/subscriptions/relay:operator/s", to(`{"kafka":{"topic":"relay-state"}}`))
	wantAnswer(t, 201, "", "PUT", s.adminURL+"/v1/admin/subscriptions/relay:operator/s", to(`{"mailbox":"acme"}`))
	wantAnswer(t, 201, "", "PUT", url+"one", to(`{"mailbox":"globex"}`), asGlobex...)
	wantAnswer(t, 201, "", "PUT", url+"two", to(`{"mailbox":"globex"}`), asGlobex...)
	wantAnswer(t, 403, "allows 2", "PUT", url+"three", to(`{"mailbox":"globex"}`), asGlobex...)
	wantAnswer(t, 200, `"items":[]`, "GET", s.url+"/v1/subscriptions", "", asAcme...)
}

func TestWebhookConsumerFollowsChangesAndRevokedRights(t *testing.T) {
	calls := make(chan string, 16)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/wrong" {
			w.WriteHeader(http.StatusGone)
		}
		calls <- strings.Join([]string{r.URL.Path, string(body), r.Header.Get("Relay-Subscription-Version"), r.Header.Get("X-Key")}, " ")
	}))
	defer receiver.Close()
	wantCall := func(want string) {
		t.Helper()
		if got := receive(t, calls); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	s := serveText(t, subscribingParties)
	url := s.url + "/v1/subscriptions/s"
	status := func() (status engine.SubscriptionStatus) {
		_ = json.Unmarshal([]byte(wantAnswer(t, 200, "", "GET", url, "", asGlobex...)), &status)
		return status
	}
	reload := func(old, replacement string) {
		t.Helper()
		config := mustLoad(t, strings.Replace(subscribingParties, old, replacement, 1))
		now := s.plan().config
		config.Data, config.Listen, config.Admin, config.Log = now.Data, now.Listen, now.Admin, now.Log
		if _, err := s.Reconfigure(t.Context(), config); err != nil {
			t.Fatal(err)
		}
	}

	shown := wantAnswer(t, 201, `"X-Key":"[secret]"`, "PUT", url,
		`{"recipient":"orders","consumer":{"webhook":{"url":"`+receiver.URL+`/wrong","headers":{"X-Key":"hush"}}}}`, asGlobex...)
	s.post(t, "/v1/to/orders?group=g", "1", 202, asAcme...)
	wantCall("/wrong 1 1 hush")
	await(t, "the link to stop", func() bool { return status().Consumers[0].Health == engine.Stopped })
	wantAnswer(t, 200, `"version":2`, "PUT", url, strings.ReplaceAll(shown, "/wrong", "/right"), asGlobex...)
	wantCall("/right 1 1 hush")
	await(t, "the old link to go", func() bool { return len(listed[engine.LinkStatus](t, s, "/links")) == 2 && status().Backlog == 0 })

	reload("networks: [127.0.0.1/32]", "networks: []")
	s.post(t, "/v1/to/orders?group=g", "2", 202, asAcme...)
	reload("may_read: [orders, acme]", "may_read: []")
	s.post(t, "/v1/to/orders?group=g", "3", 404, asAcme...)
	if now := status(); now.State != engine.SubscriptionRevoked || now.Backlog != 1 || len(calls) > 0 {
		t.Fatalf("%+v", now)
	}
	reload("", "")
	wantCall("/right 2 2 hush")
}
