//go:build real

package as4_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// A pythonMessage is a request to testdata/python/peer.py, or its answer.
type pythonMessage struct {
	Action      string `json:"action,omitempty"`
	URL         string `json:"url,omitempty"`
	ContentType string `json:"content_type,omitempty"`
	Body        []byte `json:"body,omitempty"`
	Payload     []byte `json:"payload,omitempty"`
	ID          string `json:"id,omitempty"`
	Tamper      bool   `json:"tamper,omitempty"`
	Error       string `json:"error,omitempty"`
}

func (m pythonMessage) wire() wire {
	return wire{status: http.StatusOK, contentType: m.ContentType, body: string(m.Body)}
}

// startPython returns a way to ask the Python gateways, which have the key of west.
func startPython(t *testing.T) func(pythonMessage) pythonMessage {
	cache, _ := os.UserCacheDir()
	installed := filepath.Join(cache, "relay-test", "as4-peers")
	if _, err := os.Stat(filepath.Join(installed, "installed")); err != nil {
		testkit.Skip(t, "the Python AS4 gateways are not installed (run internal/as4/testdata/python/install)")
	}
	own, relays := as4test.Files(t, as4test.Key("west")), as4test.Files(t, as4test.Key("east"))
	python := exec.CommandContext(t.Context(), filepath.Join(installed, "bin", "python"), "testdata/python/peer.py",
		own.Cert, own.Key, relays.Cert, filepath.Join(installed, "xmlsec", "bin", "xmlsec1"))
	python.Env, python.Stderr = append(os.Environ(), "no_proxy=127.0.0.1"), os.Stderr
	input, _ := python.StdinPipe() // these fail only once it has started
	output, _ := python.StdoutPipe()
	if err := python.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = python.Wait() }) // the test's end has killed it
	var turn sync.Mutex
	answers := json.NewDecoder(output)
	return func(request pythonMessage) (answer pythonMessage) {
		turn.Lock()
		defer turn.Unlock()
		err := json.NewEncoder(input).Encode(request)
		if err == nil {
			err = answers.Decode(&answer)
		}
		if err != nil {
			t.Errorf("Python did not answer %s: %v", request.Action, err)
		}
		return answer
	}
}

// servePeppol runs a node whose agreement has the shape that both packages demand.
func servePeppol(t *testing.T, url string) *relay.Node {
	const accessPoint = `id: {value: POP00000%d, type: "urn:fdc:peppol.eu:2017:identifiers:ap"}, `
	return serve(t, setup{
		gateway:   fmt.Sprintf(accessPoint, 2) + `addresses: {erp: {value: "0088:2222222222222", type: iso6523-actorid-upis}}`,
		agreement: fmt.Sprintf(accessPoint, 1) + `agreement: "urn:fdc:peppol.eu:2017:agreements:tia:ap_provider", ` + url,
	}.config(t, "east", "west"))
}

func callAs[T any](t *testing.T, node *relay.Node, party, path string, body []byte, header http.Header) (answer T) {
	t.Helper()
	request, response := httptest.NewRequest(http.MethodPost, path, bytes.NewReader(body)), httptest.NewRecorder()
	request.Header = header
	request.Header.Set("Authorization", "Bearer "+lab.Token(party))
	node.Handler().ServeHTTP(response, request)
	if err := json.Unmarshal(response.Body.Bytes(), &answer); err != nil || response.Code/100 != 2 {
		t.Fatalf("%s: %d %s", path, response.Code, response.Body)
	}
	return answer
}

func mailOfERP(t *testing.T, node *relay.Node) []lab.Letter {
	t.Helper()
	return callAs[lab.Lease](t, node, "erp", "/v1/mailboxes/erp/pull", nil, http.Header{}).Messages
}

var document = []byte(`<Invoice xmlns="urn:example:invoice"><ID>Köln 4711</ID></Invoice>`)

func TestPythonGateways(t *testing.T) {
	ask := startPython(t)

	t.Run("as4 sends", func(t *testing.T) {
		node := servePeppol(t, "")
		built := ask(pythonMessage{Action: "build", Payload: document})
		check := func(answer wire) pythonMessage { return ask(pythonMessage{Action: "check", Body: []byte(answer.body)}) }
		if got := check(built.wire().with(t, "0088:1111", "0088:6666").post(node.Handler())); got.Error != string(ebms.FailedAuthentication) {
			t.Errorf("a tampered message got %+v", got)
		}
		wantBodies(t, mailOfERP(t, node))
		receipt := built.wire().post(node.Handler())
		if got := check(receipt); got.ID != built.ID || got.Error != "" {
			t.Errorf("the receipt is %+v: %s", got, receipt.body)
		}
		if got := check(receipt.with(t, "Timestamp>2", "Timestamp>1")); !strings.HasPrefix(got.Error, "unverified") {
			t.Errorf("a tampered receipt is %+v", got)
		}
		wantBodies(t, mailOfERP(t, node), string(built.Payload))
	})

	t.Run("as4 receives", func(t *testing.T) {
		opened := make(chan pythonMessage, 16)
		node := servePeppol(t, listen(t, func(_ int, request wire) wire {
			if strings.Contains(request.body, "shop.tampered@") {
				request.body = strings.Replace(request.body, ">deal-7<", ">deal-8<", 1)
			}
			answer := ask(pythonMessage{Action: "receive", ContentType: request.contentType, Body: []byte(request.body)})
			opened <- answer
			return answer.wire()
		}))
		// The package wants a business header that agrees with the properties, and makes one itself.
		payload := ask(pythonMessage{Action: "build", Payload: document}).Payload
		send := func(id string) engine.Status {
			return callAs[engine.Status](t, node, "shop", "/v1/to/west?id="+id, payload, http.Header{
				"Content-Type": {"application/xml"}, "Relay-Wait": {"delivered"}, "Relay-Wait-Timeout": {"3m"}, "Relay-Conversation": {"deal-7"},
				"Relay-Property-As4-Properties": {`[{"name":"originalSender","type":"iso6523-actorid-upis","value":"0088:1111111111111"},` +
					`{"name":"finalRecipient","type":"iso6523-actorid-upis","value":"0088:2222222222222"}]`},
			})
		}
		if status, got := send("good"), next(t, opened); status.State != hop.Delivered || !bytes.Equal(got.Payload, payload) {
			t.Errorf("the message is %+v, and Python says %q", status, got.Error)
		}
		wantInTrail(t, send("tampered"), hop.Refused, string(ebms.FailedAuthentication))
		if got := next(t, opened); got.Payload != nil {
			t.Error("Python has opened a tampered message")
		}
	})

	t.Run("peppol-py sends", func(t *testing.T) {
		node := servePeppol(t, "")
		server := httptest.NewServer(node.Handler())
		defer server.Close()
		request := pythonMessage{Action: "post", URL: server.URL + "/as4", Payload: document, Tamper: true}
		if got := ask(request); !strings.Contains(got.Error, string(ebms.FailedAuthentication)) {
			t.Errorf("a tampered message got %q", got.Error)
		}
		wantBodies(t, mailOfERP(t, node))
		if request.Tamper = false; ask(request).Error != "" {
			t.Errorf("the message got %q", ask(request).Error)
		}
		letters := mailOfERP(t, node)
		if wantBodies(t, letters, string(document)); letters[0].Properties["originalsender"] != "0088:1111111111111" {
			t.Errorf("the properties are %v", letters[0].Properties)
		}
	})
}
