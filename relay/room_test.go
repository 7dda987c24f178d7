package relay_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

const (
	smallDisk  = 256<<20 + 24<<20 // the default floor, and 24 MiB of room
	twoSenders = `
parties:
  flood: {token: flood-0123456789abcdef, may_send_to: ["*"]}
  quiet: {token: quiet-0123456789abcdef, may_send_to: ["*"]}
  dead: {token: dead-0123456789abcdef}
  live: {token: live-0123456789abcdef}
`
)

func startSmall(l *lab.Lab, name, config string) *lab.Node {
	disk := vfs.NewCrashableMem()
	disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: smallDisk, TotalBytes: smallDisk})
	return l.StartOn(disk, name, config)
}

// sendUntilRefused sends payloads of a size, and returns how many were stored and the refusal.
// The clock stands still meanwhile, so the node goes by its own count of what it has written.
func sendUntilRefused(t *testing.T, from lab.Party, to string, size int) (stored int, refusal string) {
	t.Helper()
	payload := strings.Repeat("x", size)
	for ; stored < 1000; stored++ {
		if answer := from.Try(http.MethodPost, "/v1/to/"+to, payload); answer.Code != http.StatusAccepted {
			return stored, answer.Body.String()
		}
	}
	t.Fatalf("%d messages to %s were all stored", stored, to)
	return stored, ""
}

func wantCode(t *testing.T, refusal string, code hop.Code) {
	t.Helper()
	if !strings.Contains(refusal, fmt.Sprintf(`"code":%q`, code)) {
		t.Fatalf("the refusal is %s, want %s", refusal, code)
	}
}

func TestOnePartysBacklogLeavesTheDiskToTheOthers(t *testing.T) {
	for name, size := range map[string]int{"in the journal": 256 << 10, "in files": 2 << 20} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				n := startSmall(l, "hub", twoSenders)
				stored, refusal := sendUntilRefused(t, n.As("flood"), "dead", size)
				wantCode(t, refusal, hop.QuotaExceeded)
				if stored*size < 8<<20 {
					t.Errorf("only %d bytes were taken", stored*size)
				}
				n.As("quiet").Send("live", "large", strings.Repeat("x", 2<<20))
				n.As("flood").Send("live", "to another", "x")
			})
		})
	}
}

// settleAtOnce is Collect without its wait, in which a node with a small disk would give up what it retains.
func settleAtOnce(reader lab.Party, mailbox string, count int) {
	for count > 0 {
		lease := reader.Pull(time.Minute)
		reader.Call(http.MethodPost, "/v1/mailboxes/"+mailbox+"/ack", `{"lease":"`+lease.Lease+`"}`)
		count -= len(lease.Messages)
	}
}

func TestRetainedMessagesTakeNothingFromAShareOfTheDisk(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startSmall(l, "hub", twoSenders)
		for i := range 4 {
			n.As("quiet").Send("live", fmt.Sprint(i), strings.Repeat("x", 2<<20))
			settleAtOnce(n.As("live"), "live", 1)
		}
		if stored, _ := sendUntilRefused(t, n.As("flood"), "dead", 256<<10); stored < 36 {
			t.Errorf("only %d messages were taken", stored)
		}
	})
}

func TestRetainedEnvelopesAndCopiesTakeNothingFromAShareOfTheDisk(t *testing.T) {
	testkit.Bulky(t)
	for name, subscriptions := range map[string]int{"envelopes": 0, "copies": 19} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				const records = 1000
				n := startSmall(l, "hub", twoSenders)
				for i := range subscriptions {
					n.As("live").Call(http.MethodPut, fmt.Sprint("/v1/subscriptions/s", i), `{"recipient": "live", "consumer": {"mailbox": "live"}}`, "Content-Type", "application/json")
				}
				for i := range records / (subscriptions + 1) {
					n.As("quiet").Send("live", fmt.Sprint(i), "x", "Relay-Property-Note", strings.Repeat("x", 8000))
				}
				settleAtOnce(n.As("live"), "live", records)
				if stored, _ := sendUntilRefused(t, n.As("flood"), "dead", 256<<10); stored < 32 {
					t.Errorf("only %d messages were taken", stored)
				}
			})
		})
	}
}

func TestQuotaThatIsSetMayUseTheWholeDisk(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startSmall(l, "hub", "defaults: {quota: 0}"+twoSenders)
		_, refusal := sendUntilRefused(t, n.As("flood"), "dead", 256<<10)
		wantCode(t, refusal, hop.DiskFull)
	})
}

func TestEnvelopesCountAgainstTheQuota(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := l.Start("hub", "defaults: {quota: 64KiB}"+twoSenders)
		stored := 0
		for n.As("flood").Try(http.MethodPost, "/v1/to/dead", "", "Relay-Property-Bulk", strings.Repeat("x", 8000)).Code == http.StatusAccepted {
			stored++
		}
		if stored == 0 || stored > 8 {
			t.Errorf("%d envelopes of 8 kB were stored", stored)
		}
	})
}

func TestEachTextOfAnEnvelopeCountsAgainstTheQuota(t *testing.T) {
	text := strings.Repeat("x", 255)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := l.Start("hub", "defaults: {quota: 16KiB}"+twoSenders)
		headers := []string{"Relay-Group", text, "Relay-Conversation", text, "Relay-Type", text, "Content-Encoding", text}
		stored := 0
		for n.As("flood").Try(http.MethodPost, "/v1/to/dead", "", headers...).Code == http.StatusAccepted {
			stored++
		}
		if stored == 0 || stored > 16 {
			t.Errorf("%d envelopes of 1 kB were stored", stored)
		}
	})
}

func TestBacklogForOneRecipientLeavesRoomForTheOthers(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := l.Start("hub", "defaults: {quota: 1MiB}"+twoSenders)
		_, refusal := sendUntilRefused(t, n.As("flood"), "dead", 10<<10)
		wantCode(t, refusal, hop.QuotaExceeded)
		n.Restart()
		if stored, _ := sendUntilRefused(t, n.As("flood"), "live", 10<<10); stored < 15 {
			t.Errorf("the other recipient got %d messages", stored)
		}
		n.As("dead").Collect(1)
		n.As("flood").Send("dead", "again", "x")
	})
}

// stalling gives its bytes, and then nothing until its context ends.
type stalling struct {
	io.Reader
	done <-chan struct{}
}

func (s stalling) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if n == 0 {
		<-s.done
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

func TestOnePartysUnfinishedUploadsLeaveTheDiskToTheOthers(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startSmall(l, "hub", twoSenders)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 8 {
			go n.Send(ctx, hop.Envelope{From: "flood", To: "dead"}, stalling{strings.NewReader(strings.Repeat("x", 4<<20)), ctx.Done()}) //nolint:errcheck // it never ends well
			synctest.Wait()
		}
		n.As("quiet").Send("live", "large", strings.Repeat("x", 2<<20))
	})
}

func TestOnePartysSubscriptionsLeaveTheDiskToTheOthers(t *testing.T) {
	leaveCopiesUncollected(t, "")
}

func TestSubscriptionsWithinAQuotaThatIsSetLeaveTheDiskToTheOthers(t *testing.T) {
	leaveCopiesUncollected(t, "subscriptions: {quota: 16MiB}")
}

func leaveCopiesUncollected(t *testing.T, settings string) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startSmall(l, "hub", settings+`
retention: 0s
parties:
  quiet: {token: quiet-0123456789abcdef, may_send_to: [news]}
  dead: {token: dead-0123456789abcdef, may_read: [news]}
  news: {token: news-0123456789abcdef}
routes: [{to: dead, mailbox: {}}, {to: news, mailbox: {}}]
`)
		for _, name := range []string{"one", "two", "three"} {
			n.As("dead").Call(http.MethodPut, "/v1/subscriptions/"+name, `{"recipient": "news", "consumer": {"mailbox": "dead"}}`, "Content-Type", "application/json")
		}
		for i := range 60 {
			n.As("quiet").Send("news", fmt.Sprint(i), strings.Repeat("x", 256<<10))
			lease := n.As("news").Pull(time.Minute)
			n.As("news").Call(http.MethodPost, "/v1/mailboxes/news/ack", `{"lease":"`+lease.Lease+`"}`)
		}
	})
}

func TestOnePartysUncollectedRepliesLeaveTheDiskToTheOthers(t *testing.T) {
	leaveRepliesUncollected(t, "")
}

func TestUncollectedRepliesBeyondAQuotaLeaveTheDiskToTheOthers(t *testing.T) {
	leaveRepliesUncollected(t, "defaults: {quota: 4MiB}\n")
}

func leaveRepliesUncollected(t *testing.T, settings string) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		asked := make(chan struct{})
		l.Serve("shop", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			<-asked
			_, _ = w.Write(make([]byte, 512<<10))
		}))
		n := startSmall(l, "hub", twoSenders+settings+"routes: [{to: shop, webhook: {url: 'http://shop', proxy: none}}, {to: '*', mailbox: {}}]")
		for i := range 60 {
			n.As("flood").Send("shop", fmt.Sprint(i), "?", "Relay-Wait", "reply", "Relay-Wait-Timeout", "1ms")
		}
		close(asked)
		n.As("flood").Await("59", hop.Delivered)
		n.As("quiet").Send("live", "large", strings.Repeat("x", 2<<20))
	})
}

func TestOnePeersBacklogLeavesTheDiskToTheOthers(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := startSmall(l, "hub", twoSenders+`
peers:
  edge: {token: edge-0123456789abcdef, may_send_as: [far], may_send_to: [dead]}
`)
		edge := l.Start("edge", `
parties: {far: {token: far-0123456789abcdef, may_send_to: [dead]}}
peers: {hub: {url: "http://hub", token: edge-0123456789abcdef}}
routes: [{to: dead, peer: hub}]
`)
		for i := range 120 {
			edge.As("far").Send("dead", fmt.Sprint(i), strings.Repeat("x", 256<<10))
		}
		// Less than a second, after which the node would measure its disk again.
		time.Sleep(900 * time.Millisecond)
		if got := edge.Link("hub"); !strings.Contains(got.LastError, string(hop.QuotaExceeded)) {
			t.Errorf("the link is %+v", got)
		}
		hub.As("quiet").Send("live", "large", strings.Repeat("x", 2<<20))
	})
}

func TestDefaultQuotaHoldsForEachSenderOfAnOpenNode(t *testing.T) {
	config, err := loadKafkaConfig(t, "log: {level: 'off'}\nmin_free: 0\ndefaults: {quota: 100KiB}")
	if err != nil {
		t.Fatal(err)
	}
	config.Data = t.TempDir()
	n, err := relay.Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	for _, from := range []string{"one", "another"} {
		stored := 0
		for ; stored < 20; stored++ {
			if _, err = n.Send(t.Context(), hop.Envelope{From: from, To: "dead"}, strings.NewReader(strings.Repeat("x", 10<<10))); err != nil {
				break
			}
		}
		if hop.CodeOf(err) != hop.QuotaExceeded || stored < 7 || stored > 10 {
			t.Errorf("%s stored %d messages of 10 KiB, and then got %v", from, stored, err)
		}
	}
}

func TestSubscriptionsQuotaCountsProperties(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		hub := l.Start("hub", partiesOf("a", "erp")+"subscriptions: {quota: 64KiB}")
		hub.As("erp").Call(http.MethodPut, "/v1/subscriptions/all", `{"recipient":"erp","consumer":{"mailbox":"erp"}}`)
		for range 40 {
			hub.As("a").Call(http.MethodPost, "/v1/to/erp", "", "Relay-Property-Text", strings.Repeat("x", 8000))
		}
		if status := lab.Get[engine.SubscriptionStatus](hub.As("erp"), "/v1/subscriptions/all"); status.Backlog != 9 {
			t.Errorf("64 KiB hold %d copies of 8,000 bytes", status.Backlog)
		}
		hub.As("erp").Collect(40)
		if status := lab.Get[engine.SubscriptionStatus](hub.As("erp"), "/v1/subscriptions/all"); status.BacklogBytes != 0 {
			t.Errorf("%d bytes are still charged", status.BacklogBytes)
		}
	})
}

func TestDeliveredMessageGivesBackAllThatItWasCharged(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		l.Serve("shop", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		hub := l.Start("hub", partiesOf("a", "erp")+"routes: [{to: shop, webhook: {url: 'http://shop', proxy: none}}, {to: erp, mailbox: {}}]")
		a, erp := hub.As("a"), hub.As("erp")
		send := func(to, id string) { a.Send(to, id, "", "Relay-Property-Text", strings.Repeat("x", 8000)) }
		wantNoUsage := func(after string) {
			if usage := lab.Get[engine.Page[engine.PartyStatus]](hub.As("admin"), "/v1/admin/parties").Items[0].Terms[0].Usage; usage != 0 {
				t.Errorf("after %s, %d bytes count against the quota", after, usage)
			}
		}
		send("shop", "called")
		a.Await("called", hop.Delivered)
		wantNoUsage("a call")

		send("erp", "pulled")
		erp.Collect(1)
		wantNoUsage("a lease")

		send("erp", "restored")
		held := onMailbox(t, erp, "pull?lease=1h", "")
		hub.Restart()
		acknowledge(t, erp, held, "")
		wantNoUsage("a lease that outlived a restart")
	})
}

func TestMissingNumbersAreNoWayRoundAShareOfTheDiskAndStillGetIn(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const groups = 26
		n := startSmall(l, "hub", twoSenders)
		flood, payload := n.As("flood"), strings.Repeat("x", 1<<20)
		for group := range groups {
			flood.Send("dead", fmt.Sprint(group), "", "Relay-Group", fmt.Sprint(group), "Relay-Sequence", "2")
		}
		closeGap := func(group int) bool {
			return flood.Try(http.MethodPost, fmt.Sprint("/v1/to/dead?sequence=1&group=", group), payload).Code == http.StatusAccepted
		}
		closed := 0
		for closed < groups && closeGap(closed) {
			closed++
		}
		if closed == groups {
			t.Fatal("one sender has filled the disk")
		}
		n.As("quiet").Send("live", "other", "x")

		n.As("dead").Call(http.MethodPost, "/v1/mailboxes/dead/ack", fmt.Sprintf(`{"lease":%q}`, n.As("dead").Pull(0).Lease))
		if !closeGap(closed) {
			t.Error("the next missing number is refused, although the backlog has drained")
		}
	})
}
