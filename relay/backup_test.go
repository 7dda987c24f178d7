package relay

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/backup"
	"github.com/relay/relay/internal/engine"
)

func (s served) backUp(t *testing.T) string {
	t.Helper()
	status, answer := exchange(http.DefaultClient, http.MethodPost, s.adminURL+"/v1/admin/backup", "")
	if status != http.StatusOK {
		t.Fatalf("backup: %d %.200s", status, answer)
	}
	return answer
}

// restoredFrom closes the node, and returns one with its configuration that runs on a backup.
func (s served) restoredFrom(t *testing.T, copied string) served {
	t.Helper()
	config := s.plan().config
	config.Data = filepath.Join(t.TempDir(), "restored")
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if _, _, err := backup.Restore(t.Context(), strings.NewReader(copied), config.Data); err != nil {
		t.Fatal(err)
	}
	return serveConfig(t, t.Context(), config)
}

func (s served) send(t *testing.T, from, to string, ids ...string) {
	t.Helper()
	for _, id := range ids {
		if _, err := s.Send(t.Context(), hop.Envelope{From: from, To: to, ID: id, Group: "g"}, strings.NewReader(id)); err != nil {
			t.Fatal(err)
		}
	}
}

func (s served) awaitState(t *testing.T, from, id string, state hop.State) {
	t.Helper()
	await(t, id+" to be "+string(state), func() bool {
		status, err := s.home.engine.Status(engine.Ref{From: from, ID: id})
		return err == nil && status.State == state
	})
}

// take pulls from a mailbox, and acknowledges what came.
func (s served) take(t *testing.T, mailbox string, most int) []pulledMessage {
	t.Helper()
	var lease struct {
		Lease    string
		Messages []pulledMessage
	}
	path := "/v1/mailboxes/" + mailbox
	if err := json.Unmarshal([]byte(s.post(t, path+"/pull?max="+strconv.Itoa(most), "", http.StatusOK)), &lease); err != nil {
		t.Fatal(err)
	}
	for i, m := range lease.Messages {
		if m.BodyURL != "" {
			_, body := exchange(http.DefaultClient, http.MethodGet, s.url+m.BodyURL, "")
			lease.Messages[i].Body = []byte(body)
		}
	}
	if lease.Lease != "" {
		s.post(t, path+"/ack", fmt.Sprintf(`{"lease":%q}`, lease.Lease), http.StatusOK)
	}
	return lease.Messages
}

func TestBackupUnderLoadRestoresAllThatWasAcknowledgedAndUnsettled(t *testing.T) {
	got := newTally(t, 200)
	node := serveText(t, fmt.Sprintf("retention: 0s\nroutes: [{to: busy, webhook: {url: '%s'}}, {to: b, mailbox: {}}]", got.url))
	large := bytes.Repeat([]byte("large "), 300_000)
	node.post(t, "/v1/to/b?id=large", string(large), http.StatusAccepted)
	_, stopBusy := flood(t, node.Node, "busy", got.admit)
	sent, stop := flood(t, node.Node, "b", func(ctx context.Context) bool { return ctx.Err() == nil })
	await(t, "a backlog", func() bool { return sent.Load() >= 200 })
	got.await(t, "", 20)
	acknowledged := int(sent.Load())
	copied := node.backUp(t)
	stopBusy()
	total := stop()

	restored := node.restoredFrom(t, copied)
	for _, link := range listed[engine.LinkStatus](t, restored, "/links") {
		if link.Health != engine.Stopped || !strings.Contains(link.LastError, "restored from a backup") {
			t.Errorf("%+v", link)
		}
	}
	restored.operate(t, "/links/mailbox/b/resume")
	if first := restored.take(t, "b", 1); len(first) != 1 || !bytes.Equal(first[0].Body, large) {
		t.Fatal("the large payload is not restored")
	}
	next, count := map[string]int{}, 0
	for pulled := restored.take(t, "b", 1000); len(pulled) > 0; pulled = restored.take(t, "b", 1000) {
		for _, m := range pulled {
			if string(m.Body) != strconv.Itoa(next[m.Group]) {
				t.Fatalf("group %s: got %s, want %d", m.Group, m.Body, next[m.Group])
			}
			next[m.Group]++
			count++
		}
	}
	if count < acknowledged || count > total {
		t.Errorf("%d are restored, of %d acknowledged before the backup and %d in all", count, acknowledged, total)
	}
}

// A pair is an edge whose party a sends to b, and a hub with the mailbox of b.
type pair struct {
	edge served
	// hub stays at one address when it is replaced.
	hub atomic.Pointer[served]
}

func eachKindOfPeer(t *testing.T, test func(*testing.T, *pair)) {
	for _, kind := range []string{"http", "kafka"} {
		t.Run(kind, func(t *testing.T) {
			p := &pair{}
			front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.hub.Load().Handler().ServeHTTP(w, r) }))
			t.Cleanup(front.Close)
			common, toEdge := "", "token: token-of-both-peers"
			toHub := toEdge + ", url: " + front.URL
			if kind == "kafka" {
				common = fmt.Sprintf("kafka: {brokers: %q}\n", startKafka(t, "in", "out")[0])
				toEdge, toHub = "kafka: {send: out, receive: in}", "kafka: {send: in, receive: out}"
			}
			p.hub.Store(new(serveText(t, common+"node: hub\nparties: {b: {}}\nroutes: [{to: b, mailbox: {}}]\n"+
				"peers: {edge: {"+toEdge+", retry: {probe: 20ms}, may_send_as: [a], may_send_to: [b]}}")))
			p.edge = serveText(t, common+"node: edge\nparties: {a: {may_send_to: [b]}}\nroutes: [{to: b, peer: hub}]\n"+
				"peers: {hub: {"+toHub+", retry: {probe: 20ms}}}")
			test(t, p)
			_ = p.hub.Load().Close() // ends the long polls, for which front would wait
		})
	}
}

// deliver takes the next messages from the hub's mailbox, and waits until the edge knows that.
func (p *pair) deliver(t *testing.T, ids ...string) (got []hop.Envelope) {
	t.Helper()
	hub, last := p.hub.Load(), ids[len(ids)-1]
	hub.awaitState(t, "a", last, hop.Stored)
	lease, err := hub.home.engine.Pull(t.Context(), "b", "b", engine.Pull{Max: 100})
	if err == nil {
		_, err = hub.home.engine.Ack(t.Context(), "b", "b", lease.ID, nil)
	}
	for _, m := range lease.Messages {
		got = append(got, m.Envelope)
	}
	if err != nil || !slices.EqualFunc(got, ids, func(e hop.Envelope, id string) bool { return e.ID == id }) {
		t.Fatalf("got %+v, %v; want %q", got, err, ids)
	}
	p.edge.awaitState(t, "a", last, hop.Delivered)
	return got
}

func TestPeersRecoverByThemselvesFromARestoreOfEitherEnd(t *testing.T) {
	eachKindOfPeer(t, func(t *testing.T, p *pair) {
		p.edge.send(t, "a", "b", "1")
		p.edge.awaitState(t, "a", "1", hop.Forwarded)
		copied := p.edge.backUp(t)
		p.edge.send(t, "a", "b", "2")
		p.deliver(t, "1", "2")
		// The edge has forgotten 2 and the outcome of 1. Its party sends 2 again, and neither is doubled.
		p.edge = p.edge.restoredFrom(t, copied)
		p.edge.send(t, "a", "b", "2", "3")
		p.deliver(t, "3")
		p.edge.awaitState(t, "a", "1", hop.Delivered)
		p.edge.awaitState(t, "a", "2", hop.Delivered)

		// The hub has forgotten 4, which it had acknowledged.
		copied = p.hub.Load().backUp(t)
		p.edge.send(t, "a", "b", "4")
		p.hub.Load().awaitState(t, "a", "4", hop.Stored)
		p.edge.awaitState(t, "a", "4", hop.Forwarded)
		p.hub.Store(new(p.hub.Load().restoredFrom(t, copied)))
		p.hub.Load().operate(t, "/links/mailbox/b/resume")
		p.edge.send(t, "a", "b", "5")
		p.deliver(t, "4", "5")
	})
}

func wantRecords(t *testing.T, client *kgo.Client, ids ...string) {
	t.Helper()
	var got []string
	for _, r := range consume(t, client, len(ids)) {
		got = append(got, string(headerOf(r, "relay-id")))
	}
	if !slices.Equal(got, ids) {
		t.Fatalf("got %v, want %v", got, ids)
	}
}

func TestRestoredKafkaRouteSendsAllThatItHadNeverOfferedWhateverItsPosition(t *testing.T) {
	node, client := serveWithKafka(t, "routes: [{to: orders, kafka: {}}]")
	node.send(t, "a", "orders", "1")
	node.awaitState(t, "a", "1", hop.Delivered)
	node.operate(t, "/links/kafka/orders/pause")
	node.send(t, "a", "orders", "2", "3")
	copied := node.backUp(t)
	node.operate(t, "/links/kafka/orders/resume")
	wantRecords(t, client, "1", "2", "3")

	node = node.restoredFrom(t, copied)
	node.operate(t, "/links/kafka/orders/resume")
	node.send(t, "a", "orders", "4")
	wantRecords(t, client, "2", "3", "4")

	node = node.restoredFrom(t, copied)
	if status, answer := exchange(http.DefaultClient, http.MethodPost, node.adminURL+"/v1/admin/links/kafka/orders/resume", `{"after":3}`); status != http.StatusNoContent {
		t.Fatal(answer)
	}
	node.send(t, "a", "orders", "5")
	wantRecords(t, client, "2", "3", "5")
}
