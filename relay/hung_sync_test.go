package relay

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
)

func TestMetricsShowASyncThatDoesNotEnd(t *testing.T) {
	const metric = "relay_journal_sync_under_way_seconds"
	var hanging atomic.Bool
	hung, released := make(chan struct{}), make(chan struct{})
	disk := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		isSync := op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
		if isSync && strings.HasSuffix(op.Path, ".log") && hanging.CompareAndSwap(true, false) {
			close(hung)
			<-released
		}
		return nil
	}))
	node := serveConfig(t, host.With(t.Context(), host.Host{Disk: disk}), mustLoad(t, ""))
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	hanging.Store(true)
	sent := make(chan error, 1)
	go func() {
		_, err := node.Send(t.Context(), hop.Envelope{To: "acme"}, nil)
		sent <- err
	}()
	receive(t, hung)
	if seconds := node.scrape(t)[metric]; seconds <= 0 {
		t.Fatalf("%s is %v", metric, seconds)
	}
	release()
	if err := receive(t, sent); err != nil {
		t.Fatal(err)
	}
	await(t, "the metric to be 0 again", func() bool { return node.scrape(t)[metric] == 0 })
}
