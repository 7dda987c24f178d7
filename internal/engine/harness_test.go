package engine_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/salvage"
)

// A node sends from "a" to "b". Tests run in simulated time, so their sleeps cost nothing.
type node struct {
	*enginetest.Node
	t *testing.T
}

func run(t *testing.T, config engine.Config, test func(*testing.T, *node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &node{enginetest.Start(t, "here", config), t}) })
}

func routed(kind engine.Kind, adjust ...func(*engine.Config)) engine.Config {
	config := engine.Config{Defaults: engine.DefaultTerms(), Routes: []engine.Route{
		{To: "b", Kind: kind, Name: "b", Retention: time.Hour},
		{To: "a", Kind: engine.Mailbox, Name: "a", Retention: time.Hour},
	}}
	for _, f := range adjust {
		f(&config)
	}
	return config
}

func (n *node) powerCut() { n.Node = n.PowerCut() }

func (n *node) restartWith(config engine.Config) error { return n.restartOn(n.Snapshot(), config) }

func (n *node) restartOn(disk *vfs.MemFS, config engine.Config) error {
	n.Close()
	next, err := enginetest.Open(n.t, disk, "here", config)
	if err == nil {
		n.Node = next
	}
	return err
}

func (n *node) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) refused(err error, want hop.Code) {
	n.t.Helper()
	if hop.CodeOf(err) != want {
		n.t.Fatalf("got %v, want %s", err, want)
	}
}

// verify checks that the counters and holds on disk agree with the messages there.
func (n *node) verify() {
	ctx := host.With(n.t.Context(), host.Host{Disk: n.Snapshot()})
	_, err := salvage.Verify(ctx, "/data", "/", func(f salvage.Finding) { n.t.Errorf("verify found %+v", f) })
	n.check(err)
}

func ref(id string) engine.Ref { return engine.Ref{From: "a", ID: id} }

// submission reads "g/id" as a message of group g, whose payload is its id.
func submission(text string, adjust ...func(*link.Submission)) link.Submission {
	group, id, grouped := strings.Cut(text, "/")
	if !grouped {
		group, id = "", text
	}
	s := link.Submission{Envelope: hop.Envelope{From: "a", To: "b", ID: id, Group: group}, Payload: link.Bytes([]byte(id))}
	for _, f := range adjust {
		f(&s)
	}
	return s
}

func numbered(sequence uint64) func(*link.Submission) {
	return func(s *link.Submission) { s.Sequence = sequence }
}

func expiring(in time.Duration) func(*link.Submission) {
	return func(s *link.Submission) { s.Expires = time.Now().Add(in) }
}

func carrying(payload string) func(*link.Submission) {
	return func(s *link.Submission) { s.Payload = link.Bytes([]byte(payload)) }
}

func (n *node) try(text string, adjust ...func(*link.Submission)) (hop.Receipt, error) {
	receipts, err := n.Accept(n.t.Context(), link.Request{Messages: []link.Submission{submission(text, adjust...)}})
	if err != nil {
		return hop.Receipt{}, err
	}
	return receipts[0], nil
}

func (n *node) send(text string, adjust ...func(*link.Submission)) hop.Receipt {
	n.t.Helper()
	receipt, err := n.try(text, adjust...)
	n.check(err)
	return receipt
}

func (n *node) sendAll(texts ...string) {
	n.t.Helper()
	var request link.Request
	for _, text := range texts {
		request.Messages = append(request.Messages, submission(text))
	}
	_, err := n.Accept(n.t.Context(), request)
	n.check(err)
}

func series(format string, count int) (texts []string) {
	for i := range count {
		texts = append(texts, fmt.Sprintf(format, i))
	}
	return texts
}

func (n *node) spool(size int) func(*link.Submission) {
	payload, release, err := n.Spool(n.t.Context(), bytes.NewReader(bytes.Repeat([]byte{'x'}, size)), -1)
	n.check(err)
	// The file then lives by the message's reference alone.
	time.AfterFunc(time.Millisecond, release)
	return func(s *link.Submission) { s.Payload = payload }
}

func (n *node) payloadFiles() int {
	files, err := n.Disk.List("/data/payloads")
	n.check(err)
	return len(files)
}

func (n *node) pull(mailbox string, most int) engine.Lease {
	n.t.Helper()
	lease, err := n.Pull(n.t.Context(), mailbox, mailbox, engine.Pull{Max: most})
	n.check(err)
	return lease
}

func (n *node) ack(mailbox string, lease engine.Lease, refuse ...string) engine.Ack {
	n.t.Helper()
	var refusals []engine.Refusal
	for _, id := range refuse {
		refusals = append(refusals, engine.Refusal{Ref: ref(id), Reason: "no such order"})
	}
	ack, err := n.Ack(n.t.Context(), mailbox, mailbox, lease.ID, refusals)
	n.check(err)
	return ack
}

// drain pulls and acknowledges until the mailbox is empty.
func (n *node) drain(mailbox string) (messages []link.Message) {
	n.t.Helper()
	for lease := n.pull(mailbox, 1000); lease.ID != ""; lease = n.pull(mailbox, 1000) {
		messages = append(messages, lease.Messages...)
		n.ack(mailbox, lease)
	}
	return messages
}

func ids(messages []link.Message) (ids []string) {
	for _, m := range messages {
		ids = append(ids, m.ID)
	}
	return ids
}

func (n *node) want(got []string, want ...string) {
	n.t.Helper()
	if !slices.Equal(got, want) {
		n.t.Fatalf("got %d: %.400s\nwant %d: %.400s", len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

func (n *node) status(id string) engine.Status {
	n.t.Helper()
	status, err := n.Status(ref(id))
	n.check(err)
	return status
}

func (n *node) wantTrail(id string, state hop.State, events ...string) {
	n.t.Helper()
	status := n.status(id)
	got := []string{string(status.State)}
	for _, event := range status.Trail {
		got = append(got, strings.TrimSuffix(event.Event+":"+string(event.Code), ":"))
	}
	n.want(got, append([]string{string(state)}, events...)...)
}

func (n *node) deadLetters() (ids []string) {
	page, err := n.DeadLetters("", engine.Paging{Limit: 1000})
	n.check(err)
	for _, dead := range page.Items {
		ids = append(ids, dead.ID)
	}
	return ids
}

func (n *node) heldGroups() []engine.HeldGroup {
	page, err := n.HeldGroups(engine.Paging{Limit: 1000})
	n.check(err)
	return page.Items
}

func (n *node) link(name string) engine.LinkStatus {
	links, err := n.Links()
	n.check(err)
	return links[slices.IndexFunc(links, func(l engine.LinkStatus) bool { return l.Name == name })]
}

// A receiver is the far end of a lease link.
type receiver struct {
	kind      engine.Kind
	mu        sync.Mutex
	answer    func(*link.Message) link.Result
	calls     int
	delivered []string
}

func (r *receiver) Carry(_ context.Context, m *link.Message) link.Result {
	time.Sleep(time.Millisecond)
	r.mu.Lock()
	defer r.mu.Unlock()
	result := link.Result{Verdict: link.Done}
	if r.calls++; r.answer != nil {
		result = r.answer(m)
	}
	if result.Verdict == link.Done {
		r.delivered = append(r.delivered, m.ID)
	}
	return result
}

func (r *receiver) answers(answer func(*link.Message) link.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = answer
}

func (r *receiver) got(prefix string) (ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range r.delivered {
		if strings.HasPrefix(id, prefix) {
			ids = append(ids, id)
		}
	}
	return ids
}

// failing answers the messages whose id has a prefix with a verdict, and takes the others.
func failing(prefix string, verdict link.Verdict) func(*link.Message) link.Result {
	return func(m *link.Message) link.Result {
		if strings.HasPrefix(m.ID, prefix) {
			return link.Result{Verdict: verdict, Reason: "it said no"}
		}
		return link.Result{Verdict: link.Done}
	}
}

// deliverTo runs the courier for a while.
func (n *node) deliverTo(r *receiver, duration time.Duration) {
	ctx, cancel := context.WithTimeout(n.t.Context(), duration)
	defer cancel()
	n.RunCourier(ctx, n.t.Context(), cmp.Or(r.kind, engine.Webhook), "b", r, 8)
}
