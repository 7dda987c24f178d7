package lab

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
)

// Token is the token that a configuration must give a party, for the lab to speak as it.
func Token(name string) string { return name + "-0123456789abcdef" }

// A Party calls a node's API, without crossing the network.
type Party struct {
	node *Node
	name string
}

// As returns a party of the node. The one named admin calls the admin listener.
func (n *Node) As(name string) Party { return Party{n, name} }

// Call returns the body of an answer, which must be a success. Headers are pairs of name and value.
func (p Party) Call(method, path, body string, headers ...string) []byte {
	p.node.lab.t.Helper()
	answer := p.Try(method, path, body, headers...)
	if answer.Code/100 != 2 {
		p.node.lab.t.Fatalf("%s %s at %s: %d %s", method, path, p.node.Config.Node, answer.Code, answer.Body)
	}
	return answer.Body.Bytes()
}

// Try is Call for a request that may be refused.
func (p Party) Try(method, path, body string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(p.node.lab.t.Context(), method, path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+Token(p.name))
	for i := 0; i+1 < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	handler, answer := p.node.Handler(), httptest.NewRecorder()
	if p.name == "admin" {
		handler = p.node.AdminHandler()
	}
	handler.ServeHTTP(answer, request)
	return answer
}

func decode[T any](p Party, answer []byte) (value T) {
	p.node.lab.t.Helper()
	if err := json.Unmarshal(answer, &value); err != nil {
		p.node.lab.t.Fatalf("%v in %.200q", err, answer)
	}
	return value
}

// Send posts a message, in the group "g" unless the headers name another.
func (p Party) Send(to, id, payload string, headers ...string) engine.Status {
	p.node.lab.t.Helper()
	headers = append([]string{"Idempotency-Key", id, "Relay-Group", "g"}, headers...)
	return decode[engine.Status](p, p.Call(http.MethodPost, "/v1/to/"+to, payload, headers...))
}

// Status returns the sender's view of a message.
func (p Party) Status(id string) engine.Status {
	p.node.lab.t.Helper()
	return decode[engine.Status](p, p.Call(http.MethodGet, "/v1/messages/"+url.PathEscape(id), ""))
}

// Await returns the status of a message once it is in a state.
func (p Party) Await(id string, state hop.State) (status engine.Status) {
	p.node.lab.t.Helper()
	p.node.lab.Await("message "+id+" to be "+string(state), func() bool {
		status = p.Status(id)
		return status.State == state
	})
	return status
}

// A Letter is a message from a mailbox.
type Letter struct {
	hop.Envelope
	Body    []byte `json:"body_base64"`
	BodyURL string `json:"body_url"`
}

// A Lease is what one pull of a mailbox gave.
type Lease struct {
	Lease    string
	Messages []Letter
}

// Pull waits for messages in the party's mailbox, and does not settle them.
func (p Party) Pull(wait time.Duration) Lease {
	p.node.lab.t.Helper()
	lease := decode[Lease](p, p.Call(http.MethodPost, "/v1/mailboxes/"+p.name+"/pull?max=1000&wait="+wait.String(), ""))
	for i, letter := range lease.Messages {
		if letter.BodyURL != "" {
			lease.Messages[i].Body = p.Call(http.MethodGet, letter.BodyURL, "")
		}
	}
	return lease
}

// Collect takes and settles messages until it has so many, and then until none has come for a minute.
func (p Party) Collect(least int) (letters []Letter) {
	p.node.lab.t.Helper()
	for start := time.Now(); time.Since(start) < patience; {
		lease := p.Pull(time.Minute)
		if letters = append(letters, lease.Messages...); len(lease.Messages) > 0 {
			p.Call(http.MethodPost, "/v1/mailboxes/"+p.name+"/ack", `{"lease":"`+lease.Lease+`"}`)
			start = time.Now()
		} else if len(letters) >= least {
			break
		}
	}
	return letters
}

// DeadLetters lists the node's dead letters.
func (n *Node) DeadLetters() []engine.Detail {
	n.lab.t.Helper()
	admin := n.As("admin")
	return decode[struct{ Items []engine.Detail }](admin, admin.Call(http.MethodGet, "/v1/admin/dead-letters", "")).Items
}

// Link returns the status of the node's link to a peer.
func (n *Node) Link(peer string) engine.LinkStatus {
	n.lab.t.Helper()
	admin := n.As("admin")
	for _, link := range decode[struct{ Items []engine.LinkStatus }](admin, admin.Call(http.MethodGet, "/v1/admin/links", "")).Items {
		if link.Name == "peer/"+peer {
			return link
		}
	}
	n.lab.t.Fatalf("%s has no peer %s", n.Config.Node, peer)
	return engine.LinkStatus{}
}

// Get decodes the answer to a GET.
func Get[T any](p Party, path string) T {
	p.node.lab.t.Helper()
	return decode[T](p, p.Call(http.MethodGet, path, ""))
}
