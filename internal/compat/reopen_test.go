package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/journal"
)

func TestAllThatAnyReleaseLeftIsFinishedByThisOne(t *testing.T) {
	fresh := leaveUnfinished(t)
	latest := fmt.Sprintf("testdata/format-%d.zip", formatOf(t, fresh))
	if _, err := os.Stat(latest); err != nil && testkit.Recording() && !t.Failed() {
		must(t, os.WriteFile(latest, fresh.zip(t), 0o644))
	}
	t.Run("the latest has every table", func(t *testing.T) { checkTables(t, unzip(t, latest)) })

	archives := map[string]archive{"this release": fresh}
	names, _ := filepath.Glob("testdata/*.zip")
	for _, name := range names {
		archives[filepath.Base(name)] = unzip(t, name)
	}
	for name, a := range archives {
		t.Run(name+"/disks and topics", func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) { newWorld(t, l, a).finish(get[story](t, a, "story.json")) })
		})
		t.Run(name+"/hop requests", func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) { newWorld(t, l, a).callAgain(get[story](t, a, "story.json")) })
		})
	}
}

// viewHub reads the journal of an archive's hub.
func viewHub(t *testing.T, a archive, read func(*journal.Reader) error) {
	j, err := journal.Open(host.With(t.Context(), host.Host{Disk: a.disk(t, "hub")}), journal.Options{Dir: "/data", Node: "hub"})
	must(t, err)
	defer j.Close()
	must(t, j.View(read))
}

// formatOf reads the number where every release keeps it: in JSON, under the key that is one zero byte.
func formatOf(t *testing.T, a archive) int {
	var identity struct{ Format int }
	viewHub(t, a, func(r *journal.Reader) error { return json.Unmarshal(r.Get([]byte{0}), &identity) })
	return identity.Format
}

// tableDeclaration matches a table's name and the first byte of its keys, as the store declares them.
var tableDeclaration = regexp.MustCompile(`(\w+) +table = '(.)'`)

func checkTables(t *testing.T, a archive) {
	shipped, err := testkit.Shipped(t.Context())
	must(t, err)
	var tables [][]string
	for _, text := range shipped {
		tables = append(tables, tableDeclaration.FindAllStringSubmatch(text, -1)...)
	}
	if len(tables) == 0 {
		t.Fatalf("no shipped file declares a table as %s", tableDeclaration)
	}
	viewHub(t, a, func(r *journal.Reader) error {
		for _, table := range tables {
			if first := table[2][0]; !r.Range([]byte{first}, []byte{first + 1}).Next() {
				t.Errorf("nothing is in %s", table[1])
			}
		}
		return nil
	})
}

func (w *world) finish(s story) {
	w.Kafka(clusterID)
	get[topics](w.t, w.archive, "topics.json").fill(w.t, w.Lab)
	time.Sleep(time.Until(s.Ended))
	for node, answers := range s.Answers {
		admin := w.start(node).As("admin")
		for path, answer := range answers {
			var then any
			must(w.t, json.Unmarshal(answer, &then))
			if !includes(lab.Get[any](admin, path), then) {
				w.t.Errorf("%s at %s was\n%s\nand is\n%s", path, node, answer, admin.Call(http.MethodGet, path, ""))
			}
		}
	}
	for node, lease := range s.Leases {
		acknowledge(w.nodes[node], "erp", lease, "")
	}
	w.finishHub(w.nodes["hub"])

	acme := w.nodes["a"].As("acme")
	acme.Send("crm", "moved", "moved")
	equal(w.t, byGroup(w.nodes["a"].As("erp").Collect(2)), "map[g:[moving in-kafka]]")
	equal(w.t, byGroup(w.nodes["a"].As("crm").Collect(1)), "map[g:[moved]]")
	acme.Await("leased", hop.Delivered)
	for name, n := range w.nodes {
		if lines := append(n.Logged("starts over"), n.Logged("is sent again")...); len(lines) > 0 {
			w.t.Errorf("%s did not trust what it had stored: %s", name, lines)
		}
	}
}

func (w *world) finishHub(hub *lab.Node) {
	acme, gateway := hub.As("acme"), w.Gateway("gateway", "hub")
	globex, plant := w.start("edge").As("globex"), w.start("inside").As("plant")
	w.Serve("shop", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	equal(w.t, acme.Send("erp", "settled", "settled").Duplicate, true)
	equal(w.t, string(hub.As("admin").Call(http.MethodGet, "/v1/admin/messages/acme/settled/payload", "")), "settled")
	acme.Send("erp", "second", "second", "Relay-Group", "numbered", "Relay-Sequence", "2")
	operate(hub, "/messages/acme/dead/retry", "")
	operate(hub, "/links/kafka/orders/resume", "")
	must(w.t, connect(w.t, w.Lab).ProduceSync(w.t.Context(), &kgo.Record{Topic: "invoices", Value: []byte("new")}).FirstErr())

	equal(w.t, byGroup(hub.As("erp").Collect(8)),
		"map[:[payload new] g:["+invoice+" in-a-file (large) half (large)] held:[dead parked] numbered:[second third]]")
	equal(w.t, byGroup(hub.As("audit").Collect(4)), "map[g:["+invoice+" "+invoice+"] news:[payload "+news+" payload "+news+"]]")
	equal(w.t, byGroup(plant.Collect(2)), "map[g:["+invoice+" in-fragments (large)]]")
	for _, id := range []string{"leased", "retrying", "paused", "in-fragments"} {
		acme.Await(id, hop.Delivered)
	}
	globex.Await("crossed", hop.Delivered)
	w.Await("every message to be judged", func() bool {
		all := lab.Get[engine.Page[engine.SubscriptionStatus]](hub.As("admin"), "/v1/admin/subscriptions")
		return !slices.ContainsFunc(all.Items, func(s engine.SubscriptionStatus) bool { return s.Unjudged > 0 })
	})

	var committed []string
	for _, r := range readTopics(w.t, w.Lab, "orders")["orders"][0] {
		if r.Commits == nil {
			committed = append(committed, string(r.Value))
		}
	}
	equal(w.t, strings.Join(committed, " "), "committed paused")
	uploaded := 0
	for _, c := range gateway.Calls() {
		uploaded += len(c.Data)
	}
	if uploaded >= len(large) {
		w.t.Errorf("the upload began again, and sent %d bytes", uploaded)
	}
}

// callAgain gives hub an old edge's requests. They need no session, whose terms were the defaults.
func (w *world) callAgain(s story) {
	time.Sleep(time.Until(s.Ended))
	hub, transport := w.startOn(beforeEdge, "hub"), w.Transport()
	for _, c := range s.Calls {
		request, err := http.NewRequestWithContext(w.t.Context(), http.MethodPost, "http://hub/hop/v1/"+c.Operation, bytes.NewReader(c.Request))
		must(w.t, err)
		request.Header = http.Header{"Content-Type": {"application/vnd.relay.hop"}, "Authorization": {"Bearer " + lab.Token("link")}}
		response, err := transport.RoundTrip(request)
		must(w.t, err)
		answer, err := io.ReadAll(response.Body)
		must(w.t, errors.Join(err, response.Body.Close()))
		if response.StatusCode != http.StatusOK {
			w.t.Errorf("%s: %s", c.Operation, answer)
		}
		if len(c.Answer) > 0 {
			body, err := channel.Decode(bytes.NewReader(c.Answer), channel.Limits{Request: channel.MaxRequest, Batch: channel.MaxBatch})
			must(w.t, err)
			equal(w.t, body.Node, "hub")
		}
	}
	equal(w.t, byGroup(hub.As("erp").Collect(2)), fmt.Sprintf("map[g:[%s whole (large)]]", invoice))
}
