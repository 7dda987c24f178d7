package as4_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// A slowRequest has sent all but its last bytes.
type slowRequest struct {
	rest   string
	body   *io.PipeWriter
	answer *httptest.ResponseRecorder
	ended  chan struct{}
}

// postSlowly is post without the last bytes. It returns once the node waits for them, or has answered.
func (w wire) postSlowly(t *testing.T, to http.Handler, withheld int, token string) *slowRequest {
	rest, body := io.Pipe()
	cut := len(w.body) - withheld
	s := &slowRequest{w.body[cut:], body, httptest.NewRecorder(), make(chan struct{})}
	request := httptest.NewRequest(http.MethodPost, "/as4", io.MultiReader(strings.NewReader(w.body[:cut]), rest))
	request.Header.Set("Content-Type", w.contentType)
	request.Header.Set("Authorization", "Bearer "+token)
	go func() {
		defer close(s.ended)
		defer rest.Close()
		to.ServeHTTP(s.answer, request)
	}()
	t.Cleanup(func() {
		body.Close()
		<-s.ended
	})
	synctest.Wait()
	return s
}

func (s *slowRequest) finish() wire {
	_, _ = io.WriteString(s.body, s.rest)
	s.body.Close()
	<-s.ended
	return wire{status: s.answer.Code, contentType: s.answer.Header().Get("Content-Type"), body: s.answer.Body.String()}
}

// changeWest reloads a node with another agreement for west.
func (w world) changeWest(n *lab.Node, change func(*relay.Party)) {
	w.t.Helper()
	config, west := n.Config, n.Config.Parties["west"]
	west.AS4 = new(*west.AS4)
	change(&west)
	config.Parties = map[string]relay.Party{"erp": config.Parties["erp"], "shop": config.Parties["shop"], "west": west}
	_, err := n.Reconfigure(w.t.Context(), config)
	w.check(err)
}

func (w world) replaceCertificate(p *relay.Party) {
	p.AS4.Certificates = []string{as4test.Files(w.t, as4test.Key("stranger")).Cert}
}

func TestAttachmentsThatOutlastTheirAgreementAreRefused(t *testing.T) {
	const unsigned = "sign: false, encrypt: false, "
	for name, c := range map[string]struct {
		setup    setup
		security ebms.Security
		change   func(world, *relay.Party)
		stored   bool
	}{
		"the certificate": {security: westToEast(), change: world.replaceCertificate},
		"the token": {
			setup:  setup{agreement: unsigned, party: "token: " + lab.Token("west")},
			change: func(_ world, p *relay.Party) { p.Tokens = []relay.Secret{"another-0123456789abcdef"} },
		},
		"the action":     {security: westToEast(), change: func(_ world, p *relay.Party) { p.AS4.Actions = []string{"Order"} }},
		"something else": {security: westToEast(), change: func(_ world, p *relay.Party) { p.AS4.Concurrency = 3 }, stored: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, w world) {
				east := w.east(c.setup)
				slow := pack(t, invoice("1@west"), c.security).postSlowly(t, east.Handler(), 60, lab.Token("west"))
				w.changeWest(east, func(p *relay.Party) { c.change(w, p) })
				if got := slow.finish(); (got.status == http.StatusOK) != c.stored {
					t.Errorf("the status is %d", got.status)
				}
				if !c.stored {
					wantNothingStored(t, east)
				}
			})
		})
	}
}

// A slowReader has something happen once it has taken the first bytes of an answer.
type slowReader struct {
	*httptest.ResponseRecorder
	meanwhile func()
}

func (s slowReader) Write(p []byte) (int, error) {
	if s.Body.Len() == 0 {
		s.meanwhile()
	}
	return s.ResponseRecorder.Write(p)
}

func TestPulledMessageDoesNotOutlastThePullersCertificate(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		east := w.east(setup{agreement: "compress: false", route: pulledRoute})
		east.As("erp").Send("west", "1", strings.Repeat("x", 200<<10))
		pull := pack(t, pullRequest("urn:orders"), signedBy("west"))
		request := httptest.NewRequest(http.MethodPost, "/as4", strings.NewReader(pull.body))
		request.Header.Set("Content-Type", pull.contentType)
		answer := slowReader{httptest.NewRecorder(), func() { w.changeWest(east, w.replaceCertificate) }}
		east.Handler().ServeHTTP(answer, request)
		if got := answer.Body.Len(); got == 0 || got > 32<<10 {
			t.Errorf("the puller got %d bytes", got)
		}
	})
}

func TestReceiptThatWaitsGoesToTheURLThatIsThenAgreed(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		before, after := w.standIn("west", accepting), w.standIn("moved", accepting)
		east := w.east(setup{agreement: "receipt: callback", party: "wait: delivered"})
		pack(t, invoice("1@west"), westToEast()).post(east.Handler())
		w.changeWest(east, func(p *relay.Party) { p.AS4.URL = "http://moved/as4" })
		east.As("erp").Collect(1)
		w.Await("the receipt", func() bool { return len(before.seen())+len(after.seen()) > 0 })
		if len(before.seen()) > 0 {
			t.Error("the receipt went to the URL that was removed")
		}
	})
}
