package kafka

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/kafkatest"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/journal"
)

const (
	sender    = "acme"
	routeName = "out"
	// inbox is the one recipient with a mailbox. All others go to Kafka.
	inbox      = "inbox"
	sourceName = "in"
)

// A node is a real engine on a disk in memory, with one Kafka link and perhaps a source.
type node struct {
	t       *testing.T
	kafka   *testCluster
	name    string
	disk    *vfs.MemFS
	cluster func() *Cluster
	options LinkOptions
	tuning  []kgo.Opt
	source  *Source
	// sourceRights is the pattern of the source's recipients. The default is the inbox.
	sourceRights string
	parties      map[string]engine.Party
	// peer, if set, takes the place of the Kafka route.
	peer       *PeerOptions
	mailbox    string
	maxPayload int64
	peerQuota  int64
	// holdsNothingBack makes the node a peer like those of the last release.
	holdsNothingBack bool

	log    transcript
	engine *engine.Engine
	link   *Link
	stop   func()
}

func (k *testCluster) node(topic string) *node {
	n := &node{t: k.t, kafka: k, name: kafkatest.Name("node"), disk: vfs.NewCrashableMem(), cluster: k.cluster, stop: func() {}}
	n.mailbox, n.maxPayload = inbox, engine.DefaultMaxPayload
	n.options = LinkOptions{Name: routeName, Topic: topic}
	k.t.Cleanup(func() {
		n.stop()
		if k.t.Failed() {
			k.t.Logf("the log of %s:\n%s", n.name, n.log.String())
		}
	})
	return n
}

// start starts the node, or stops it and starts it again on n.disk.
func (n *node) start() *node {
	n.t.Helper()
	n.stop()
	opened := host.With(context.Background(), host.Host{Disk: n.disk, Dial: n.kafka.dial})
	log := zerolog.New(&n.log)
	cluster := n.cluster()
	n.options.Log = log
	n.link = NewLink(cluster, n.options)
	n.link.clientOptions = n.tuning

	j, err := journal.Open(opened, journal.Options{Dir: "data", Node: n.name, Log: log})
	must(n.t, err)
	config := engine.Config{
		Routes: []engine.Route{
			{To: pattern.Pattern(n.mailbox), Kind: engine.Mailbox, Name: inbox, Retention: time.Hour, Retry: engine.DefaultRetry(engine.Mailbox), Lease: time.Minute},
			{To: "*", Kind: engine.Kafka, Name: routeName, Retention: time.Hour, Retry: engine.DefaultRetry(engine.Kafka), Admit: n.link.Admit},
		},
		Sources:  map[string]pattern.List{sourceName: {cmp.Or(n.sourceRights, inbox)}},
		Parties:  n.parties,
		Defaults: engine.DefaultTerms(), MaxPayload: n.maxPayload, Log: log,
	}
	if n.peer != nil {
		retry := engine.DefaultRetry(engine.PeerLink)
		config.Routes[1] = engine.Route{To: "*", Kind: engine.PeerLink, Name: n.peer.Name, Retention: time.Hour, Retry: retry}
		config.Peers = map[string]engine.Peer{n.peer.Name: {MaySendAs: pattern.List{"*"}, MaySendTo: pattern.List{"*"}, Quota: n.peerQuota, Retry: retry}}
		config.Parties = map[string]engine.Party{sender: {MaySendTo: pattern.List{"*"}, Terms: config.Defaults}, n.mailbox: {Terms: config.Defaults}}
	}
	n.engine, err = engine.Open(opened, j, config)
	must(n.t, err)
	run := n.link.Run
	if n.peer == nil {
		must(n.t, n.link.Attach(n.engine.Stream(engine.Kafka, routeName), n.engine))
	} else {
		n.peer.MaxPayload, n.peer.Log = n.maxPayload, log
		var store PeerStore = n.engine
		if n.holdsNothingBack {
			store = withoutRoom{store}
		}
		peer, err := NewPeer(cluster, *n.peer, n.engine.Stream(engine.PeerLink, n.peer.Name), store)
		must(n.t, err)
		run = peer.Run
	}

	ctx, cancel := context.WithCancel(opened)
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	if n.source != nil {
		n.source.Cluster, n.source.Name, n.source.From = cluster, sourceName, cmp.Or(n.source.From, sender)
		running.Go(func() { n.source.Run(ctx, n.engine.Control(engine.Source, sourceName), n.engine, n.engine) })
	}
	n.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		n.engine.Close()
		must(n.t, j.Close())
	})
	return n
}

type withoutRoom struct{ PeerStore }

func (withoutRoom) Room(string) link.Room { return nil }

// snapshot returns what a power cut would leave of the disk.
func (n *node) snapshot() *vfs.MemFS { return n.disk.CrashClone(vfs.CrashCloneCfg{}) }

// message returns a message whose payload is its id.
func message(to, group, id string) link.Submission {
	return link.Submission{Envelope: hop.Envelope{ID: id, From: sender, To: to, Group: group}, Payload: link.Bytes([]byte(id))}
}

func sized(m link.Submission, size int) link.Submission {
	m.Payload = link.Bytes(make([]byte, size))
	return m
}

func (n *node) offer(messages ...link.Submission) error {
	_, err := n.engine.Accept(n.t.Context(), link.Request{Messages: messages})
	return err
}

// accept stores one message for each id, in one group and one request.
func (n *node) accept(to string, ids ...string) {
	n.t.Helper()
	var messages []link.Submission
	for _, id := range ids {
		messages = append(messages, message(to, "g", id))
	}
	must(n.t, n.offer(messages...))
}

// deliver is accept, and waits until Kafka has them.
func (n *node) deliver(to string, ids ...string) {
	n.t.Helper()
	n.accept(to, ids...)
	n.await(ids[len(ids)-1], hop.Delivered)
}

func (n *node) status(id string) engine.Status {
	n.t.Helper()
	status, err := n.engine.Status(engine.Ref{From: sender, ID: id})
	must(n.t, err)
	return status
}

func (n *node) await(id string, want hop.State) engine.Status {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), n.kafka.patience)
	defer cancel()
	status, err := n.engine.Await(ctx, engine.Ref{From: sender, ID: id}, engine.WaitDelivered)
	if must(n.t, err); status.State != want {
		n.t.Fatalf("message %s is %s, want %s; its trail: %+v", id, status.State, want, status.Trail)
	}
	return status
}

func (n *node) expectStored(ids ...string) {
	n.t.Helper()
	for _, id := range ids {
		if status := n.status(id); status.State != hop.Stored {
			n.t.Fatalf("message %s is %s, want it stored; its trail: %+v", id, status.State, status.Trail)
		}
	}
}

func (n *node) awaitFailure(id string, want hop.Code) {
	n.t.Helper()
	trail := n.await(id, hop.Failed).Trail
	if !slices.ContainsFunc(trail, func(e hop.Event) bool { return e.Code == want }) {
		n.t.Fatalf("message %s did not fail with %s: %+v", id, want, trail)
	}
}

func (n *node) awaitLog(text string) {
	n.t.Helper()
	n.kafka.eventually("the log to say "+text, func() bool { return strings.Contains(n.log.String(), text) })
}

func (n *node) linkName(kind engine.Kind) string {
	if kind == engine.PeerLink {
		return "peer/" + n.peer.Name
	}
	if kind == engine.Source {
		return "source/" + sourceName
	}
	return "kafka/" + routeName
}

// awaitLink waits until operators are shown this health, for a reason that contains text.
func (n *node) awaitLink(kind engine.Kind, health engine.Health, text string) {
	n.t.Helper()
	var last engine.LinkStatus
	defer func() {
		if n.t.Failed() {
			n.t.Logf("the link was last seen as %+v", last)
		}
	}()
	n.kafka.eventually(fmt.Sprintf("the link to be %s with %q", health, text), func() bool {
		links, err := n.engine.Links()
		must(n.t, err)
		last = links[slices.IndexFunc(links, func(l engine.LinkStatus) bool { return l.Name == n.linkName(kind) })]
		return last.Health == health && strings.Contains(last.LastError, text)
	})
}

func (n *node) awaitDown(text string) {
	n.t.Helper()
	n.awaitLink(engine.Kafka, engine.Down, text)
}

func (n *node) awaitStopped(kind engine.Kind, text string) {
	n.t.Helper()
	n.awaitLink(kind, engine.Stopped, text)
}

func (n *node) resume(kind engine.Kind, position *link.Position) {
	n.t.Helper()
	must(n.t, n.engine.Resume(n.t.Context(), "operator", n.linkName(kind), position))
}

// pull takes and acknowledges exactly count messages from the inbox.
func (n *node) pull(count int) (messages []link.Message) {
	n.t.Helper()
	for len(messages) < count {
		lease, err := n.engine.Pull(n.t.Context(), n.mailbox, n.mailbox, engine.Pull{Max: 1000, Wait: n.kafka.patience})
		if must(n.t, err); len(lease.Messages) == 0 {
			n.t.Fatalf("the inbox gave %d messages, want %d", len(messages), count)
		}
		for _, m := range lease.Messages {
			body, err := link.ReadAll(m.Payload)
			must(n.t, err)
			m.Payload = link.Bytes(body)
			messages = append(messages, m)
		}
		_, err = n.engine.Ack(n.t.Context(), n.mailbox, n.mailbox, lease.ID, nil)
		must(n.t, err)
	}
	if len(messages) > count {
		n.t.Fatalf("the inbox gave %d messages, want %d", len(messages), count)
	}
	return messages
}

func (n *node) expectInbox(want ...string) {
	n.t.Helper()
	var got []string
	for _, m := range n.pull(len(want)) {
		body, _ := m.Payload.Bytes()
		got = append(got, string(body))
	}
	if !slices.Equal(got, want) {
		n.t.Fatalf("the inbox held %q, want %q", got, want)
	}
}

// A transcript is a log that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func numbered(prefix string, count int) []string {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = fmt.Sprintf("%s%d", prefix, i+1)
	}
	return ids
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
