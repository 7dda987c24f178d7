package sim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/relay"
)

const operatorInterval = 3 * time.Second

// ask calls a node's handler without the network, and decodes a good answer into result, if that is not nil.
func ask(handler http.Handler, bearer relay.Secret, method, path string, body, result any) (status int) {
	var content []byte
	if body != nil {
		content, _ = json.Marshal(body) // maps of text and numbers cannot fail
	}
	request, err := http.NewRequest(method, "http://127.0.0.1"+path, bytes.NewReader(content))
	must(err)
	if bearer != "" {
		request.Header.Set("Authorization", "Bearer "+string(bearer))
	}
	answer := httptest.NewRecorder()
	if handler.ServeHTTP(answer, request); answer.Code == http.StatusOK && result != nil {
		must(json.Unmarshal(answer.Body.Bytes(), result))
	}
	return answer.Code
}

const (
	admin = "/v1/admin/"
	// frontAdmin is the same for a member's front.
	frontAdmin = "/front" + admin
)

// halves returns the root of each admin API that a node has.
func (m *machine) halves() []string {
	if m.config.Cluster != nil {
		return []string{admin, frontAdmin}
	}
	return []string{admin}
}

func list[T any](node *relay.Node, path string) []T {
	var page struct{ Items []T }
	ask(node.AdminHandler(), "", http.MethodGet, path, nil, &page)
	return page.Items
}

// operate is a node's operator, who does what the manual says and only where a known fault or refusal
// explains the need. All else is left for the checker to find as stuck.
func (m *machine) operate() {
	for m.world.sleep(operatorInterval) {
		node := m.node()
		if node == nil {
			continue
		}
		for _, letter := range list[engine.Detail](node, admin+"dead-letters") {
			m.mendDeadLetter(node, letter)
		}
		for _, gap := range list[engine.Gap](node, admin+"gaps") {
			m.mendGap(node, gap)
		}
		for _, link := range list[engine.LinkStatus](node, admin+"links") {
			m.world.noteWaitForRoom(link)
		}
		if m.wasRestored.Load() || m.wasPaused.Load() && m.twins.Load() == 0 {
			for _, half := range m.halves() {
				for _, link := range list[engine.LinkStatus](node, half+"links") {
					m.mendLink(node, half, link)
				}
			}
		}
	}
}

// act does not wait for the answer, which a paused node never gives.
func (m *machine) act(node *relay.Node, path string, body any) {
	m.world.tasks.Go(func() {
		status := ask(node.AdminHandler(), "", http.MethodPost, path, body, nil)
		m.world.story.tell("the operator of %s: %s %v: %d", m.name(), path, body, status)
	})
}

func (w *world) flowFrom(sender string) *flow {
	if i := slices.IndexFunc(w.flows, func(f *flow) bool { return f.sender == sender }); i >= 0 {
		return w.flows[i]
	}
	return nil
}

func (m *machine) mendDeadLetter(node *relay.Node, letter engine.Detail) {
	if letter.From == badName {
		m.act(node, admin+"messages/"+letter.From+"/"+letter.ID+"/discard", nil)
		return
	}
	f := m.world.flowFrom(letter.From)
	if f == nil || m != f.last() && m.config.Cluster == nil {
		return
	}
	// Lost calls count against a webhook's few attempts, and lost leases against those of such a mailbox.
	_, called := f.out.(webhook)
	switch path := admin + "messages/" + letter.From + "/" + letter.ID; {
	case f.wasSkipped(letter.ID):
		m.act(node, path+"/discard", nil)
	case !called && !f.abandons && !f.failedOnce(letter.ID):
	case f.relent(letter.ID):
		m.act(node, path+"/retry", nil)
	default:
		m.act(node, path+"/discard", nil)
	}
}

// mendGap skips the numbers that a lost disk has taken, or whose place it has forgotten.
func (m *machine) mendGap(node *relay.Node, gap engine.Gap) {
	f := m.world.flowFrom(gap.From)
	if f == nil || !f.lostDisk.Load() || gap.First == nil {
		return
	}
	var missing []string
	for _, message := range f.messages() {
		if message.Sequence >= gap.Missing && message.Sequence < gap.First.Sequence {
			if missing = append(missing, message.ID); !f.history.MayBeSkipped(message.ID) {
				return
			}
		}
	}
	f.skip(missing)
	m.act(node, admin+"gaps/skip", map[string]any{"from": gap.From, "to": gap.To, "group": gap.Group, "missing": gap.Missing})
}

// mendLink resumes a Kafka link that has noticed an older copy of its journal, or a second one.
func (m *machine) mendLink(node *relay.Node, half string, link engine.LinkStatus) {
	if link.Health != engine.Stopped {
		return
	}
	var position map[string]any
	switch {
	case link.Kind == engine.Kafka:
	case link.Kind == engine.PeerLink && m.wasPaused.Load():
		position = map[string]any{"edge": "latest"}
	default:
		return
	}
	m.world.story.tell("%s of %s has stopped: %s", link.Name, m.name(), link.LastError)
	m.act(node, half+"links/"+link.Name+"/resume", position)
}

// backlog names what a node still holds or waits for.
func (m *machine) backlog() (items []string) {
	node := m.node()
	if node == nil {
		return []string{m.name() + " is not running"}
	}
	for _, half := range m.halves() {
		items = append(items, m.backlogAt(node, half)...)
	}
	return items
}

func (m *machine) backlogAt(node *relay.Node, half string) (items []string) {
	for _, link := range list[engine.LinkStatus](node, half+"links") {
		if link.Backlog > 0 || link.Health == engine.Stopped {
			items = append(items, fmt.Sprintf("%s: %s is %s with %d: %s", m.name(), link.Name, link.Health, link.Backlog, link.LastError))
		}
	}
	for _, letter := range list[engine.Detail](node, half+"dead-letters") {
		items = append(items, fmt.Sprintf("%s: dead letter %s: %v", m.name(), letter.ID, letter.Trail))
	}
	for _, gap := range list[engine.Gap](node, half+"gaps") {
		items = append(items, fmt.Sprintf("%s: a gap at %d from %s", m.name(), gap.Missing, gap.From))
	}
	for _, held := range list[engine.HeldGroup](node, half+"held-groups") {
		items = append(items, fmt.Sprintf("%s: %d held from %s", m.name(), held.Parked, held.From))
	}
	return items
}
