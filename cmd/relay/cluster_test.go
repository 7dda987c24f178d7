package main

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/testkit"
)

func TestOperatorSeesAClusterAndMovesARecipient(t *testing.T) {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	succeed(t, err)
	t.Cleanup(broker.Close)
	addresses := map[string]string{"a": testkit.Address(t), "b": testkit.Address(t)}
	member := func(name string) testNode {
		return openNode(t, fmt.Sprintf(`node: %s
hop: {listen: %q}
kafka: {brokers: [%q]}
cluster: {token: the-token-of-the-members, members: {a: "http://%s", b: "http://%s"}, homes: {erp: a}, partitions: 1}`,
			name, addresses[name], broker.ListenAddrs()[0], addresses["a"], addresses["b"]))
	}
	a := member("a")
	exits(t, 0, "send", a.partner, "erp", saved(t, "order", "an order"), "--id=1", "--group=g")
	exits(t, exitTrouble, "cluster", "status", a.admin).has("b yes - - - -", `member "b" does not answer`, "erp a setting", "Needs attention: b.")
	exits(t, exitFailure, "cluster", "move", a.admin, "erp", "b").has(`"b" is not ready`)
	exits(t, exitFailure, "cluster", "move", a.admin, "erp", "c").has("not one of cluster.members")
	exits(t, exitUsage, "cluster", "move", a.admin, "erp").has("name a recipient, and the member")

	b := member("b")
	exits(t, 0, "send", b.partner, "shop", saved(t, "order", "an order"), "--id=2", "--group=g")
	succeed(t, testkit.Await(t.Context(), func() bool {
		return run(t.Context(), []string{"cluster", "move", a.admin, "erp", "b"}, t.Output(), t.Output()) == 0
	}))
	exits(t, 0, "cluster", "move", b.admin, "erp", "b").has("The home of erp is b.")
	status := jsonLines[cluster.Status](exits(t, 0, "cluster", "status", b.admin, "erp", "--json"))[0]
	if len(status.Homes) != 1 || status.Homes[0].Member != "b" || status.Homes[0].Reason != cluster.ByMove {
		t.Errorf("got %+v", status)
	}
	exits(t, exitFailure, "cluster", "rebuild", b.admin).has("nothing to rebuild")
	exits(t, 0, "status", a.admin+"/front").has("peer/relay:cluster up")
	exits(t, 0, "trace", a.admin+"/front", "1").has("a stored")
	exits(t, 0, "backup", a.admin+"/front", t.TempDir()+"/front.backup")
	exits(t, exitFailure, "cluster", "status", openNode(t, "").admin).has("not a member of a cluster")
}
