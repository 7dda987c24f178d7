package relay_test

import (
	"bytes"
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/salvage"
	"github.com/relay/relay/internal/testkit/lab"
)

// salvageWithout damages the first write in which each text is logged, and starts the node on what a salvage leaves.
func salvageWithout(t *testing.T, n *lab.Node, texts ...string) {
	t.Helper()
	n.Kill()
	for _, text := range texts {
		log, err := n.Disk.UnsafeGetFileDataBuffer(n.FilesWith([]byte(text))[0])
		if err != nil {
			t.Fatal(err)
		}
		log[bytes.Index(log, []byte(text))] ^= 1
	}
	onItsDisk := host.With(t.Context(), host.Host{Disk: n.Disk})
	if _, err := salvage.Salvage(onItsDisk, n.Config.Data, "/salvaged", func(salvage.Finding) {}); err != nil {
		t.Fatal(err)
	}
	n.Config.Data = "/salvaged"
	n.Start()
}

func TestSalvageTakesNoMessageForDeliveredWhoseFailureIsLost(t *testing.T) {
	const webhook = "routes: [{to: b, webhook: {url: 'http://hook', proxy: none}}]\n"
	for link, config := range map[string]string{
		"kafka/b":   "kafka: {brokers: '127.0.0.1:9092'}\nroutes: [{to: b, kafka: {}}]",
		"webhook/b": webhook,
		"peer/hub":  "routes: [{to: b, peer: hub}]\npeers: {hub: {url: 'http://hub', token: " + lab.Token("edge") + "}}",
	} {
		t.Run(link, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				l.Kafka(kfake.SeedTopics(1, "b"))
				l.Serve("hook", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
				hub := l.Start("hub", webhook+"peers: {edge: {token: "+lab.Token("edge")+", may_send_as: [a], may_send_to: [b]}}")
				n := l.Start("edge", twoParties+config)
				a, admin := n.As("a"), n.As("admin")
				admin.Call(http.MethodPost, "/v1/admin/links/"+link+"/pause", "")
				a.Send("b", "late", "late", "Relay-Expires", time.Now().Add(2*time.Second).UTC().Format(time.RFC3339))
				a.Await("late", hop.Failed)
				admin.Call(http.MethodPost, "/v1/admin/links/"+link+"/resume", "")
				a.Send("b", "other", "other", "Relay-Group", "other")
				a.Await("other", hop.Delivered)
				time.Sleep(5 * time.Second)

				salvageWithout(t, n, "it was not delivered by")
				admin.Call(http.MethodPost, "/v1/admin/links/"+link+"/resume", "")
				time.Sleep(time.Minute)
				// If the channel starts over before the edge has come to the message, its expiry is left to the hub.
				dead := len(n.DeadLetters()) + len(hub.DeadLetters())
				if state := a.Status("late").State; state != hop.Failed || dead != 1 {
					t.Errorf("the message is %s, and there are %d dead letters", state, dead)
				}
			})
		})
	}
}

func TestSalvageLeavesNoMessageWaitingForANumberThatHasPassed(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := l.Start("edge", twoParties+"routes: [{to: b, mailbox: {}}]")
		for _, number := range []string{"2", "1", "3"} {
			n.As("a").Send("b", number, "number "+number, "Relay-Sequence", number)
		}
		salvageWithout(t, n, "number 1")
		n.As("admin").Call(http.MethodPost, "/v1/admin/links/mailbox/b/resume", "")
		if got := len(n.As("b").Collect(1)); got != 2 {
			t.Errorf("%d messages came, want the two that are left", got)
		}
	})
}

func TestSalvageLeavesNoPayloadFileOfALostMessage(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := l.Start("edge", twoParties+"routes: [{to: b, mailbox: {}}]")
		for _, id := range []string{"the lost one", "the kept one"} {
			n.As("a").Send("b", id, string(make([]byte, 1100<<10)))
			time.Sleep(5 * time.Second)
		}
		salvageWithout(t, n, "the lost one")
		time.Sleep(5 * time.Second)
		if files, err := n.Disk.List("/salvaged/payloads"); len(files) != 1 {
			t.Errorf("the payload files are %v, want one: %v", files, err)
		}
	})
}
