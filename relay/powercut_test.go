package relay

import (
	"context"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

// A machine serves whichever node has power, and loses the answers of one that has not.
type machine struct {
	node atomic.Pointer[Node]
	// cut, once set, is called in place of the next sync of the journal's log.
	cut atomic.Pointer[func()]
}

func (m *machine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	node, answer := m.node.Load(), httptest.NewRecorder()
	if node != nil {
		node.Handler().ServeHTTP(answer, r)
	}
	if node == nil || node != m.node.Load() {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w)
}

func (m *machine) boot(t *testing.T, disk *vfs.MemFS) *Node {
	watched := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if strings.HasSuffix(op.Path, ".log") && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			if cut := m.cut.Swap(nil); cut != nil {
				(*cut)()
			}
		}
		return nil
	}))
	node, err := Open(host.With(t.Context(), host.Host{Disk: watched}), mustLoad(t, "data: /data\nmin_free: 0\nlog: {level: off}"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	m.node.Store(node)
	return node
}

// sendTwice races a message with its own repeat, and relies on whichever receipt comes first.
func sendTwice(client *partner.Client, duplicates *atomic.Int64) func(context.Context, workload.Message) error {
	return func(ctx context.Context, m workload.Message) error {
		var both sync.WaitGroup
		defer both.Wait()
		// If the loser went on, it would send again what a power cut had lost.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		results := make(chan error, 2)
		for range cap(results) {
			both.Go(func() {
				receipt, err := client.Send(ctx, "erp", m)
				if receipt.Duplicate {
					duplicates.Add(1)
				}
				results <- err
			})
		}
		return <-results
	}
}

func TestPowerCutsLoseNothingThatWasAcknowledgedEvenAsADuplicate(t *testing.T) {
	const cuts, perCut, senders = 6, 100, 8
	var (
		m          machine
		history    workload.History
		duplicates atomic.Int64
	)
	server := httptest.NewServer(&m)
	t.Cleanup(server.Close)
	client, plan := partner.New(server.URL, ""), workload.Plan{Seed: 1, Groups: 2 * senders, MaxFill: 4096}
	random, disk := rand.New(rand.NewPCG(1, 2)), vfs.NewCrashableMem()
	node := m.boot(t, disk)

	for round := range cuts {
		span, send := workload.Span{From: round * perCut, To: (round + 1) * perCut}, sendTwice(client, &duplicates)
		left, sent := make(chan *vfs.MemFS, 1), make(chan error, 1)
		cut, trigger := func() {
			// A node that answers before its sync gets the time to do so.
			time.Sleep(50 * time.Millisecond)
			m.node.Store(nil)
			left <- disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: round % 2 * 50, RNG: random})
		}, plan.Message(span.Middle()).ID
		go func() {
			sent <- plan.Send(t.Context(), &history, span, senders, func(ctx context.Context, message workload.Message) error {
				if message.ID == trigger {
					m.cut.Store(&cut)
				}
				return send(ctx, message)
			})
		}()
		disk = receive(t, left)
		_ = node.Close()
		node = m.boot(t, disk)
		if err := receive(t, sent); err != nil {
			t.Fatal(err)
		}
	}

	mailbox := partner.Mailbox{Client: client, Name: "erp", Max: cuts * perCut * 2, Lease: time.Minute}
	for {
		lease, messages, err := mailbox.Pull(t.Context(), 0)
		if err != nil {
			t.Fatal(err)
		} else if len(messages) == 0 {
			break
		}
		history.Offered(messages...)()
		if settled, err := mailbox.Ack(t.Context(), lease); !settled {
			t.Fatalf("the lease was not settled: %v", err)
		}
	}
	verdict := history.Verdict()
	if err := verdict.Err(); err != nil || verdict.Acknowledged != cuts*perCut || duplicates.Load() == 0 {
		t.Errorf("%v, with %d receipts of duplicates: %v", verdict, duplicates.Load(), err)
	}
}
