package cluster_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/cluster"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// held counts the records of a topic that are not trimmed.
func (h *hub) held(topic string) (records int64) {
	for _, partition := range h.kafka.PartitionInfos(topic) {
		records += partition.HighWatermark - partition.LogStartOffset
	}
	return records
}

func (h *hub) awaitTrimmed(topic string) {
	h.t.Helper()
	h.Await(topic+" to be trimmed", func() bool { return h.held(topic) == 0 })
}

func TestAddedMemberMovesNobody(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		homes := func(at *lab.Node) (all string) {
			for i := range 20 {
				all += lab.Get[cluster.Status](at.As("admin"), fmt.Sprint("/v1/admin/cluster?recipient=r", i)).Homes[0].Member
			}
			return all
		}
		before := homes(h.a)
		equal(t, strings.Contains(before, "a") && strings.Contains(before, "b") && strings.Contains(before, "c"), true)
		d := h.Start("d", configuration("", "a", "b", "c", "d"))
		h.awaitQuiet(d)
		equal(t, homes(d), before)

		// It is answered even by a home that has not been told of it.
		d.As("acme").Send("erp", "1", "")
		equal(t, ids(d.As("erp").Collect(1)), "1")
		d.As("acme").Await("1", hop.Delivered)
		_, answer := askMove(d, "erp", "d")
		refused(t, answer, http.StatusConflict, `does not have \"d\"`)
		for _, member := range h.members() {
			if _, err := member.Reconfigure(t.Context(), withMembers(member.Config, d.Config.Cluster.Members)); err != nil {
				t.Fatal(err)
			}
		}
		h.move("erp", "d")
		h.a.As("acme").Send("erp", "2", "")
		equal(t, ids(h.b.As("erp").Collect(1)), "2")
		_, err := h.a.Reconfigure(t.Context(), h.a.Config)
		failsWith(t, err, `lacks "d", which is the home of "erp"`)
	})
}

func withMembers(config relay.Config, members map[string]string) relay.Config {
	config.Cluster = new(*config.Cluster)
	config.Cluster.Members = members
	return config
}

func TestConfigurationThatWouldMoveARecipientIsRefused(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		h.a.As("acme").Send("erp", "1", "")
		good := h.a.Config
		for want, edit := range map[string]func(*relay.Config){
			`would move "erp" from "a" to "c"`: func(c *relay.Config) { c.Cluster.Homes = map[string]string{"erp": "c"} },
			`lacks "c", which founded`:         func(c *relay.Config) { delete(c.Cluster.Members, "c") },
			"was founded with 3":               func(c *relay.Config) { c.Cluster.Partitions = 4 },
			`belongs to the cluster "hub"`:     func(c *relay.Config) { c.Cluster.Name = "other" },
			"cluster":                          func(c *relay.Config) { c.Cluster = nil },
		} {
			bad := withMembers(good, maps.Clone(good.Cluster.Members))
			edit(&bad)
			_, err := h.a.Reconfigure(t.Context(), bad)
			failsWith(t, err, want)
			h.a.Stop()
			h.a.Config = bad
			failsWith(t, h.a.TryStart(), want)
			h.a.Config = good
			h.a.Start()
		}
		equal(t, ids(h.a.As("erp").Collect(1)), "1")

		// A new member can learn of it only from Kafka.
		d := h.Start("d", strings.Replace(configuration("", "a", "b", "c", "d"), "erp: a", "erp: d", 1))
		h.Await("a refusal", func() bool { return strings.Contains(status(d).Members[3].Problem, `would move "erp"`) })
		refused(t, d.As("acme").Try(http.MethodPost, "/v1/to/erp", ""), http.StatusServiceUnavailable, "contradicts")

		single := h.Start("e", fmt.Sprintf("parties: {erp: {token: %s, may_send_to: [erp]}}", lab.Token("erp")))
		single.As("erp").Send("erp", "1", "")
		single.Stop()
		single.Config.Kafka, single.Config.Cluster = good.Kafka, withMembers(good, map[string]string{"a": "http://a", "b": "http://b", "e": "http://e"}).Cluster
		failsWith(t, single.TryStart(), "a node on its own")
	})
}

func TestTopicsAreTrimmedUpToWhatIsSettled(t *testing.T) {
	run(t, "", func(t *testing.T, h *hub) {
		h.c.As("acme").Send("erp", "1", "")
		time.Sleep(2 * time.Minute)
		equal(t, h.held("hub.to.a") > 0, true)
		h.move("erp", "b")
		time.Sleep(2 * time.Minute)
		equal(t, h.held("hub.to.a") > 0, true)
		equal(t, ids(h.c.As("erp").Collect(1)), "1")
		h.awaitTrimmed("hub.to.a")
		h.awaitTrimmed("hub.outcomes.c")
	})
}

func TestLostHomeIsRebuiltFromKafkaOnAnOperatorsWord(t *testing.T) {
	for name, diskOf := range map[string]func(*lab.Node) *vfs.MemFS{
		"wiped":       func(*lab.Node) *vfs.MemFS { return vfs.NewCrashableMem() },
		"rolled back": (*lab.Node).Copy,
	} {
		t.Run(name, func(t *testing.T) {
			run(t, "", func(t *testing.T, h *hub) {
				acme, rebuild := h.c.As("acme"), "/v1/admin/cluster/rebuild"
				h.move("shop", "a")
				disk := diskOf(h.a)
				acme.Send("erp", "settled", "")
				acme.Send("shop", "settled too", "")
				equal(t, len(h.c.As("erp").Collect(1))+len(h.c.As("shop").Collect(1)), 2)
				h.awaitTrimmed("hub.to.a")
				h.awaitTrimmed("hub.to.b")
				acme.Send("erp", "1", strings.Repeat("x", 3<<20))
				h.a.As("acme").Send("erp", "2", "")
				acme.Send("shop", "moved", "")
				time.Sleep(time.Minute)
				refused(t, h.a.As("admin").Try(http.MethodPost, rebuild, ""), http.StatusConflict, "has not stopped")

				h.a.RollBack(disk)
				h.Await("a stop", func() bool { return strings.Contains(status(h.c).Members[0].Problem, "relay cluster rebuild") })
				h.Await("the front", func() bool {
					return h.a.As("acme").Try(http.MethodPost, "/v1/to/erp?id=3&group=g", "").Code == http.StatusAccepted
				})
				equal(t, len(h.c.As("erp").Pull(10*time.Second).Messages), 0)
				h.a.As("admin").Call(http.MethodPost, rebuild, "")
				equal(t, ids(h.c.As("erp").Collect(3)), "1 2 3")
				equal(t, ids(h.c.As("shop").Collect(1)), "moved")
				for _, id := range []string{"1", "2", "3", "moved"} {
					acme.Await(id, hop.Delivered)
				}
			})
		})
	}
}
