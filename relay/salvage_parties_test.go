package relay_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/salvage"
	"github.com/relay/relay/internal/testkit/lab"
)

func startWithGeneration(l *lab.Lab) *lab.Node {
	return l.Start("edge", "parties: {a: {token: "+lab.Token("a")+", may_send_to: [b]}, b: {token: "+lab.Token("b")+", generation: 1}}\n"+
		"routes: [{to: b, mailbox: {}}]")
}

// salvageWithoutTables loses all that was written before the node's last start.
func salvageWithoutTables(t *testing.T, n *lab.Node) {
	t.Helper()
	// The spare copy of the store's id is synced once a second.
	time.Sleep(2 * time.Second)
	n.Kill()
	dir := n.Config.Data + "/journal/"
	names, _ := n.Disk.List(dir)
	for _, name := range names {
		if strings.HasSuffix(name, ".sst") {
			if err := n.Disk.Remove(dir + name); err != nil {
				t.Fatal(err)
			}
		}
	}
	onItsDisk := host.With(t.Context(), host.Host{Disk: n.Disk})
	if _, err := salvage.Salvage(onItsDisk, n.Config.Data, "/salvaged", func(salvage.Finding) {}); err != nil {
		t.Fatal(err)
	}
	n.Config.Data = "/salvaged"
}

func TestSalvageStillTellsAPartyFromItsSuccessor(t *testing.T) {
	for name, c := range map[string]struct {
		generation, letters int
		state               hop.State
	}{"the same": {1, 1, hop.Stored}, "a successor": {2, 0, hop.Failed}} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				n := startWithGeneration(l)
				n.Restart()
				n.As("a").Send("b", "order", "order")
				salvageWithoutTables(t, n)
				b := n.Config.Parties["b"]
				b.Generation = c.generation
				n.Config.Parties["b"] = b
				n.Start()
				n.As("admin").Call(http.MethodPost, "/v1/admin/links/mailbox/b/resume", "")
				state := n.As("a").Status("order").State
				if letters := len(n.As("b").Pull(time.Second).Messages); state != c.state || letters != c.letters {
					t.Errorf("the message is %s, and the party got %d", state, letters)
				}
			})
		})
	}
}
