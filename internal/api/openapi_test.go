package api

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/metrics"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/testkit"
)

// A tour calls a listener, and holds each request and answer against the document that it serves.
type tour struct {
	client
	router routers.Router
	// unvisited holds the operations that no call has reached yet.
	unvisited map[*openapi3.Operation]bool
}

var pathVariable = regexp.MustCompile(`\{\w+\}|\*`)

func newTour(c client, listener string) *tour {
	t := c.t
	served := c.get("/openapi.json")
	equal(t, served.status, http.StatusOK)
	document, err := openapi3.NewLoader().LoadFromData([]byte(served.body))
	must(t, err)
	must(t, document.Validate(t.Context()))
	tour := &tour{client: c, unvisited: map[*openapi3.Operation]bool{}}
	tour.router, err = legacy.NewRouter(document)
	must(t, err)

	undescribed := map[string]bool{}
	must(t, chi.Walk(c.server.Config.Handler.(*router), func(method, path string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		// HEAD goes with every GET, and the hop protocol's own router takes only POST.
		if method != http.MethodHead && (method == http.MethodPost || !strings.HasPrefix(path, "/hop/")) {
			undescribed[method+" "+pathVariable.ReplaceAllString(path, "{}")] = true
		}
		return nil
	}))
	var offered []string
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			route := method + " " + pathVariable.ReplaceAllString(path, "{}")
			offered = append(offered, route)
			for _, p := range slices.Concat(item.Parameters, operation.Parameters) {
				if p.Value.In != openapi3.ParameterInPath {
					offered = append(offered, route+" "+p.Value.In+" "+p.Value.Name)
				}
			}
			if tour.unvisited[operation] = true; !undescribed[route] {
				t.Errorf("the document has %s, which is not routed", route)
			}
			delete(undescribed, route)
		}
	}
	testkit.Promised(t, "testdata/"+listener+"-routes.txt", offered)
	if len(undescribed) > 0 {
		t.Errorf("the document in internal/api/openapi lacks %q", slices.Sorted(maps.Keys(undescribed)))
	}
	return tour
}

// visit takes a request as "METHOD path", and a body in JSON unless headers say otherwise.
func (v *tour) visit(status int, line, body string, headers ...string) answer {
	t := v.t
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	if body != "" && !strings.Contains(fmt.Sprint(headers), "Content-Type") {
		headers = append(headers, "Content-Type: application/json")
	}
	got := v.call(method, path, strings.NewReader(body), headers...)
	if got.status != status {
		t.Fatalf("%s: got %d %s, want %d", line, got.status, got.body, status)
	}
	request := httptest.NewRequest(method, path, strings.NewReader(body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	route, variables, err := v.router.FindRoute(request)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	delete(v.unvisited, route.Operation)
	options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc}
	asked := &openapi3filter.RequestValidationInput{Request: request, PathParams: variables, Route: route, Options: options}
	if err := openapi3filter.ValidateRequest(t.Context(), asked); err != nil && status < http.StatusBadRequest {
		t.Errorf("%s: %v", line, err)
	}
	answered := &openapi3filter.ResponseValidationInput{
		RequestValidationInput: asked, Status: status, Header: got.header, Body: io.NopCloser(strings.NewReader(got.body)), Options: options,
	}
	if err := openapi3filter.ValidateResponse(t.Context(), answered); err != nil {
		t.Errorf("%s: %v", line, err)
	}

	response := route.Operation.Responses.Status(status)
	if status >= http.StatusBadRequest {
		response = route.Operation.Responses.Default()
	} else if response == nil {
		t.Fatalf("%s: the document lacks the status %d", line, status)
	}
	if media := response.Value.Content[got.header.Get("Content-Type")]; media != nil && media.Schema != nil {
		var value any
		must(t, json.Unmarshal([]byte(got.body), &value))
		v.wantDescribed(line+": ", value, media.Schema.Value)
	}
	return got
}

// wantDescribed finds the fields that a schema lacks. The schemas themselves allow more, so that a
// client which was made from one release can read the next.
func (v *tour) wantDescribed(at string, value any, schema *openapi3.Schema) {
	v.t.Helper()
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			v.wantDescribed(at, item, schema.Items.Value)
		}
	case map[string]any:
		described := propertiesOf(schema)
		for name, field := range value {
			if property := described[name]; property != nil {
				v.wantDescribed(at+name+".", field, property.Value)
			} else if len(described) > 0 {
				v.t.Errorf("%s%s is not in the document", at, name)
			}
		}
	}
}

func propertiesOf(schema *openapi3.Schema) openapi3.Schemas {
	all := openapi3.Schemas{}
	maps.Copy(all, schema.Properties)
	for _, part := range slices.Concat(schema.AllOf, schema.AnyOf) {
		maps.Copy(all, propertiesOf(part.Value))
	}
	return all
}

// look visits lists, none of which may be empty.
func (v *tour) look(prefix string, paths ...string) {
	v.t.Helper()
	for _, path := range paths {
		if got := v.visit(http.StatusOK, "GET "+prefix+path, ""); strings.Contains(got.body, `":[],"next"`) {
			v.t.Errorf("%s is empty, so its items were not checked", path)
		}
	}
}

func (v *tour) subscribe(list, path string) {
	v.t.Helper()
	const definition = `{"recipient":"erp","filter":"body.total > 1","consumer":{"mailbox":"audit"},` +
		`"policy":{"expiry":"1h","retry":{"attempts":3,"backoff":1.5}},"continuity":{"Filter":"Atomic"}}`
	tag := v.visit(http.StatusCreated, "PUT "+path, definition, "If-None-Match: *").header.Get("ETag")
	v.visit(http.StatusOK, "PUT "+path, definition, "If-Match: "+tag)
	v.visit(http.StatusOK, "POST "+path+"/dry-run?limit=5", `{"filter":"true"}`)
	v.visit(http.StatusOK, "POST "+path+"/pause", "")
	v.visit(http.StatusOK, "POST "+path+"/resume", "")
	v.look("", path, list)
	v.visit(http.StatusOK, "DELETE "+path+"?waiting=discard", "")
}

func (v *tour) end() {
	v.visit(http.StatusOK, "GET /openapi.json", "")
	for operation := range v.unvisited {
		v.t.Errorf("no call checks the operation %s", operation.OperationID)
	}
}

func TestPartnerDocumentFitsItsRoutesAndAnswers(t *testing.T) {
	v := newTour(start(t, engine.Config{}, func(o *PartnerOptions) {
		// Both have wire formats and tests of their own, so only their routes are checked here.
		o.Hop, o.AS4 = Hop(HopOptions{Peers: o.Parties}), func(w http.ResponseWriter, r *http.Request, _ auth.Claimant) { http.NotFound(w, r) }
	}), "partner")
	v.visit(http.StatusAccepted, "POST /v1/to/erp?id=1&group=g&sequence=1&type=invoice", `{"total":2}`,
		"Relay-Last: true", "Relay-Conversation: c", "Relay-In-Reply-To: 0", "Relay-Idempotent: true", "Relay-Expires: 1h", "Relay-Property-A: b",
		"traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "tracestate: a=b")
	v.visit(http.StatusAccepted, "POST /v1/to/erp?id=large", strings.Repeat("x", link.MaxInline+1),
		"Content-Type: application/octet-stream", "Relay-Wait: delivered", "Relay-Wait-Timeout: 1ms")
	v.visit(http.StatusUnprocessableEntity, "POST /v1/to/erp?id=1", "{}")
	v.visit(http.StatusAccepted, "POST /v1/batch", `[{"to":"erp","id":3,"body":{"a":1}},{"to":"erp","body_base64":"AA==","properties":{"a":1}}]`)
	v.visit(http.StatusBadRequest, "POST /v1/batch", `[{"id":4}]`)

	v.visit(http.StatusOK, "POST /v1/mailboxes/empty/pull", "")
	lease := decode[leaseAnswer](v.visit(http.StatusOK, "POST /v1/mailboxes/erp/pull?max=10&wait=1s&lease=1m", ""), http.StatusOK)
	v.visit(http.StatusOK, "GET "+lease.Messages[1].BodyURL, "")
	v.visit(http.StatusPartialContent, "GET "+lease.Messages[1].BodyURL, "", "Range: bytes=0-9")
	v.visit(http.StatusOK, "POST /v1/mailboxes/erp/extend", fmt.Sprintf(`{"lease":%q,"for":"2m"}`, lease.Lease))
	v.visit(http.StatusOK, "POST /v1/mailboxes/erp/ack", fmt.Sprintf(`{"lease":%q,"refuse":[{"from":"anonymous","id":"3","reason":"no"}],
		"later":[{"from":"anonymous","id":"1","after":"1h","reason":"busy"}]}`, lease.Lease))
	v.look("/v1/messages", "/1", "/3", "?state=failed&limit=5")
	v.subscribe("/v1/subscriptions", "/v1/subscriptions/s")
	v.visit(http.StatusUnauthorized, "POST /hop/v1/report", "")
	v.visit(http.StatusNotFound, "POST /as4", "")
	v.end()
}

func TestAdminDocumentFitsItsRoutesAndAnswers(t *testing.T) {
	config := withParties(nil)
	config.Routes = append([]engine.Route{{To: "orders", Kind: engine.Kafka}}, mailboxes()...)
	config.Parties["audit"] = engine.Party{MayRead: pattern.List{"erp"}}
	node := start(t, config)
	acme, erp := node.as("acme"), node.as("erp")
	for _, query := range []string{"erp?id=done", "erp?id=dead&group=g", "erp?id=parked&group=g", "erp?group=n&sequence=2", "orders"} {
		acme.post("/v1/to/"+query, "{}", "Relay-Conversation: c").receipt()
	}
	acme.post("/v1/to/nobody", "")
	erp.post("/v1/mailboxes/erp/ack", fmt.Sprintf(`{"lease":%q,"refuse":[{"from":"acme","id":"dead"}]}`, erp.pull("erp", "").Lease))
	err := node.engine.Issue(t.Context(), engine.Ref{From: "acme", ID: "done"}, &link.Evidence{Party: "acme", ContentType: "text/xml", Data: []byte("<a/>"), Keep: patience})
	must(t, err)

	v := newTour(listen(t, node.engine, Admin(AdminOptions{
		Engine: node.engine, Member: soleMember(t), Metrics: metrics.New(auth.NewFailures(zerolog.Nop())).Handler(node.engine, node.engine),
		Reload: func(context.Context, string) (Changes, error) {
			return Changes{[]string{"parties.a"}, []string{}, []string{}, []string{}}, nil
		},
	})), "admin")
	const post = "POST /v1/admin/"
	v.visit(http.StatusNoContent, post+"links/kafka/orders/pause", "")
	v.look("/", "", "console/app.js", "healthz", "readyz", "metrics")
	v.look("/v1/admin/", "summary", "parties", "actions", "ways-in", "links", "dead-letters?from=acme", "held-groups", "gaps", "receipts",
		"messages?party=erp&since=2020-01-01T00:00:00Z", "messages/acme/dead", "messages/acme/dead/payload", "messages/acme/done/receipt?role=issued")
	v.visit(http.StatusNotFound, "GET /v1/admin/messages/acme/unknown", "")
	v.visit(http.StatusNoContent, post+"links/kafka/orders/resume", `{"after":0}`)
	v.visit(http.StatusNoContent, post+"links/mailbox/all/resume", "")
	v.visit(http.StatusNoContent, post+"messages/acme/parked/discard", "")
	v.visit(http.StatusNoContent, post+"messages/acme/dead/retry", "")
	v.visit(http.StatusAccepted, post+"messages/acme/done/replay", "")
	v.visit(http.StatusAccepted, post+"replay", `{"to":"erp","since":"2020-01-01T00:00:00Z","until":"2999-01-01T00:00:00Z","key":"k"}`)
	for _, action := range []string{"retry", "discard", "replay"} {
		v.visit(http.StatusOK, post+"bulk/"+action, `{"messages":[{"from":"acme","id":"done"}]}`)
	}
	v.visit(http.StatusNoContent, post+"gaps/skip", `{"from":"acme","to":"erp","group":"n","missing":1}`)
	v.visit(http.StatusOK, post+"reload", "")
	v.visit(http.StatusOK, post+"backup", "")
	v.look("/v1/admin/", "cluster")
	v.visit(http.StatusOK, post+"cluster/move", `{"recipient":"erp","member":"a"}`)
	v.visit(http.StatusConflict, post+"cluster/rebuild", "")
	v.subscribe("/v1/admin/subscriptions", "/v1/admin/subscriptions/"+engine.Operator+"/s")
	v.end()
}
