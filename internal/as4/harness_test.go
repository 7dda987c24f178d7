package as4_test

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit/lab"
)

const unregistered = "urn:oasis:names:tc:ebcore:partyid-type:unregistered"

// A world has gateways named east and west, and a stranger. Each name is a host, a PartyId and a key.
type world struct {
	*lab.Lab
	t *testing.T
}

func run(t *testing.T, test func(*testing.T, world)) {
	t.Helper()
	lab.Run(t, func(t *testing.T, l *lab.Lab) { test(t, world{l, t}) })
}

// A setup holds the parts of a node's configuration, in YAML. The node has the parties erp and shop, and its partner.
type setup struct {
	gateway, party, agreement string
	// route follows "to: partner", and by default is a plain as4 link. routes come before it, and rest ends the file.
	route, routes, rest string
}

func (s setup) config(t *testing.T, own, partner string) string {
	keys := as4test.Files(t, as4test.Key(own))
	if s.route == "" {
		s.route = "as4: {}"
	}
	if !strings.Contains(s.gateway, "keys:") {
		s.gateway = fmt.Sprintf("keys: [{cert: %q, key: %q}], %s", keys.Cert, keys.Key, s.gateway)
	}
	if !strings.Contains(s.agreement, "certificate:") && !strings.Contains(s.agreement, "sign: false, encrypt: false") {
		s.agreement = fmt.Sprintf("certificate: %q, %s", as4test.Files(t, as4test.Key(partner)).Cert, s.agreement)
	}
	if !strings.Contains(s.agreement, "url:") {
		s.agreement = fmt.Sprintf(`url: "http://%s/as4", %s`, partner, s.agreement)
	}
	if !strings.Contains(s.agreement, "id:") {
		s.agreement = fmt.Sprintf("id: %s, %s", partner, s.agreement)
	}
	if !strings.Contains(s.gateway, "id:") {
		s.gateway = fmt.Sprintf("id: %s, %s", own, s.gateway)
	}
	return fmt.Sprintf(`
as4: {%s}
parties:
  erp: {token: %s, may_send_to: ["*"]}
  shop: {token: %s, may_send_to: ["*"]}
  %s: {may_send_to: ["*", "!secret"], as4: {proxy: none, %s}, %s}
routes: [%s {to: %[4]s, %[8]s}, {to: "*", mailbox: {}}]
%s`, s.gateway, lab.Token("erp"), lab.Token("shop"), partner, s.agreement, s.party, s.routes, s.route, s.rest)
}

func (w world) east(s setup) *lab.Node { return w.Start("east", s.config(w.t, "east", "west")) }
func (w world) west(s setup) *lab.Node { return w.Start("west", s.config(w.t, "west", "east")) }

func (w world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func party(name, role string) ebms.Party {
	return ebms.Party{IDs: []ebms.Typed{{Type: unregistered, Value: name}}, Role: role}
}

func part(id, contentType, content string) ebms.Part {
	return ebms.Part{ContentID: id, ContentType: contentType, Compressed: true, Payload: link.Bytes([]byte(content))}
}

// invoice is a message from west for the party erp of east.
func invoice(id string, change ...func(*ebms.UserMessage)) *ebms.Message {
	u := &ebms.UserMessage{
		Info: ebms.Info{ID: id, Timestamp: time.Now()}, From: party("west", ebms.InitiatorRole), To: party("east", ebms.ResponderRole),
		Service: ebms.Typed{Value: "urn:billing"}, Action: "Invoice", ConversationID: "deal-7",
		Properties: []ebms.Property{{Name: "finalRecipient", Value: "erp"}},
		Parts:      []ebms.Part{part("invoice@west", "application/xml", "<invoice/>")},
	}
	for _, f := range change {
		f(u)
	}
	return &ebms.Message{User: u}
}

func signedBy(name string) ebms.Security { return ebms.Security{Signer: as4test.Key(name)} }

func westToEast() ebms.Security {
	return ebms.Security{Signer: as4test.Key("west"), Recipient: as4test.Key("east").Certificate}
}

// A wire is a request or an answer as it travels.
type wire struct {
	status            int
	contentType, body string
	references        []wssec.Reference
}

func pack(t *testing.T, m *ebms.Message, security ebms.Security) wire {
	t.Helper()
	packed, err := ebms.Pack(context.Background(), m, security, ebms.Storage{})
	if err != nil {
		t.Fatal(err)
	}
	defer packed.Close()
	body, err := io.ReadAll(packed.Open())
	if err != nil {
		t.Fatal(err)
	}
	return wire{http.StatusOK, packed.ContentType, string(body), packed.References}
}

func (w wire) with(t *testing.T, old, replacement string) wire {
	t.Helper()
	if !strings.Contains(w.body, old) {
		t.Fatalf("no %q in %.3000q", old, w.body)
	}
	w.body = strings.Replace(w.body, old, replacement, 1)
	return w
}

// post hands the request to a node. Headers are pairs of name and value.
func (w wire) post(to http.Handler, headers ...string) wire {
	request, answer := httptest.NewRequest(http.MethodPost, "/as4", strings.NewReader(w.body)), httptest.NewRecorder()
	request.Header.Set("Content-Type", w.contentType)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	to.ServeHTTP(answer, request)
	return wire{status: answer.Code, contentType: answer.Header().Get("Content-Type"), body: answer.Body.String()}
}

// open reads a message for west, which must be signed by signer unless that is empty.
func (w wire) open(t *testing.T, signer string) *ebms.Received {
	t.Helper()
	ctx, policy := context.Background(), ebms.Policy{Keys: []*wssec.KeyPair{as4test.Key("west")}}
	if signer != "" {
		policy.Signers, policy.Encrypted = []*x509.Certificate{as4test.Key(signer).Certificate}, true
	}
	r, err := ebms.Read(ctx, w.contentType, strings.NewReader(w.body), ebms.Storage{})
	if err == nil {
		err = r.Verify(ctx, policy)
	}
	if err == nil {
		err = r.Unpack(ctx)
	}
	if err != nil {
		t.Fatalf("%v in the answer %d %.2000q", err, w.status, w.body)
	}
	return r
}

func (w wire) wantError(t *testing.T, code ebms.Code, text string) {
	t.Helper()
	signal := w.open(t, "").Signals[0]
	if len(signal.Errors) != 1 || signal.Errors[0].Code != code || !strings.Contains(signal.Errors[0].Error(), text) {
		t.Errorf("got %d %v, want %s with %q", w.status, signal.Errors, code, text)
	}
}

func (w wire) wantReceipt(t *testing.T, id string, sent wire) {
	t.Helper()
	signal := w.open(t, "east").Signals[0]
	if err := signal.CheckReceipt(id, sent.references); err != nil || w.status != http.StatusOK {
		t.Errorf("got %d %v: %v", w.status, signal.Errors, err)
	}
}

// receiptFor answers as west would.
func receiptFor(t *testing.T, r *ebms.Received, security ebms.Security) wire {
	return pack(t, r.Receipt().Message(ebms.Info{ID: "receipt@west", RefTo: r.ID(), Timestamp: time.Now()}), security)
}

func errorFor(t *testing.T, id string, code ebms.Code, security ebms.Security) wire {
	return pack(t, ebms.Errorf(code, "no").Message(ebms.Info{ID: "error@west", RefTo: id, Timestamp: time.Now()}), security)
}

// A standIn plays a gateway. It answers nothing at all, and breaks the connection, for a status of zero.
type standIn struct {
	mu       sync.Mutex
	requests []wire
}

func (w world) standIn(host string, answer func(number int, request wire) wire) *standIn {
	s := &standIn{}
	w.Serve(host, s.handler(answer))
	return s
}

func (s *standIn) handler(answer func(number int, request wire) wire) http.Handler {
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request := wire{contentType: r.Header.Get("Content-Type"), body: string(body)}
		s.mu.Lock()
		s.requests = append(s.requests, request)
		number := len(s.requests)
		s.mu.Unlock()
		response := answer(number, request)
		if response.status == 0 {
			panic(http.ErrAbortHandler)
		}
		rw.Header().Set("Content-Type", response.contentType)
		rw.WriteHeader(response.status)
		_, _ = io.WriteString(rw, response.body)
	})
}

func (s *standIn) seen() []wire {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func accepting(int, wire) wire { return wire{status: http.StatusAccepted} }

func admin[T any](t *testing.T, n *lab.Node, path string) []T {
	t.Helper()
	var page struct{ Items, Messages []T }
	if err := json.Unmarshal(n.As("admin").Call(http.MethodGet, "/v1/admin/"+path, ""), &page); err != nil {
		t.Fatal(err)
	}
	return append(page.Items, page.Messages...)
}

func wantNothingStored(t *testing.T, n *lab.Node) {
	t.Helper()
	if stored := admin[engine.Status](t, n, "messages"); len(stored) > 0 {
		t.Errorf("%+v was stored", stored)
	}
}

func wantBodies(t *testing.T, letters []lab.Letter, want ...string) {
	t.Helper()
	if !slices.EqualFunc(letters, want, func(l lab.Letter, body string) bool { return bytes.Equal(l.Body, []byte(body)) }) {
		t.Fatalf("got %.600s, want %.200q", fmt.Sprintf("%s", bodies(letters)), want)
	}
}

func bodies(letters []lab.Letter) (all [][]byte) {
	for _, l := range letters {
		all = append(all, l.Body)
	}
	return all
}

func wantInTrail(t *testing.T, status engine.Status, code hop.Code, text string) {
	t.Helper()
	if !slices.ContainsFunc(status.Trail, func(e hop.Event) bool { return e.Code == code && strings.Contains(e.Reason, text) }) {
		t.Errorf("no %q with %q in %+v", code, text, status.Trail)
	}
}
