package peer_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

func TestPayloadBeyondItsShareOfTheDiskDelaysNoOtherGroup(t *testing.T) {
	const floor, room = 256 << 20, 2 << 20
	for name, size := range map[string]int{"in the middle": 3 * room / 2, "at its end": room - 1000} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, smallRequests, "", func(t *testing.T, l *lab.Lab, f flow) {
				f.last.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: floor + room, TotalBytes: 1 << 30})
				time.Sleep(2 * time.Second)
				payload := noise(1, size)
				f.sender.Send(f.to, "large", string(payload), "Relay-Group", "large")
				f.sender.Send(f.to, "follower", "after", "Relay-Group", "large")
				awaitDown(l, f.first, f.last.Config.Node, "share of the node's disk")
				for _, id := range numbers(1, 3) {
					time.Sleep(2300 * time.Millisecond)
					start := time.Now()
					f.sender.Send(f.to, id, payloadOf(id), "Relay-Group", id)
					lease := f.recipient.Pull(5 * time.Second)
					if waited := time.Since(start); len(lease.Messages) != 1 || waited > 100*time.Millisecond {
						t.Fatalf("%d messages came after %s", len(lease.Messages), waited)
					}
					f.recipient.Call(http.MethodPost, "/v1/mailboxes/"+f.to+"/ack", `{"lease":"`+lease.Lease+`"}`)
				}
				awaitDown(l, f.first, f.last.Config.Node, "share of the node's disk")

				f.last.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1 << 30, TotalBytes: 1 << 30})
				expectPayloads(t, f.recipient, payload, []byte("after"))
				awaitUp(l, f.first, f.last.Config.Node)
			})
		})
	}
}

func TestPayloadBeyondItsShareOfTheDiskHoldsUpNoOtherPayload(t *testing.T) {
	const floor, room = 256 << 20, 8 << 20
	eachWay(t, smallRequests, "", func(t *testing.T, l *lab.Lab, f flow) {
		f.last.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: floor + room, TotalBytes: 1 << 30})
		time.Sleep(2 * time.Second)
		beyond, within := noise(1, room+1<<20), noise(2, room/4)
		f.sender.Send(f.to, "beyond", string(beyond), "Relay-Group", "beyond")
		awaitDown(l, f.first, f.last.Config.Node, "share of the node's disk")
		time.Sleep(10 * time.Second)

		f.sender.Send(f.to, "within", string(within), "Relay-Group", "within")
		lease := f.recipient.Pull(5 * time.Second)
		if len(lease.Messages) != 1 {
			t.Fatalf("%d messages came, want the one that has room", len(lease.Messages))
		}
		f.recipient.Call(http.MethodPost, "/v1/mailboxes/"+f.to+"/ack", `{"lease":"`+lease.Lease+`"}`)
		awaitDown(l, f.first, f.last.Config.Node, "share of the node's disk")

		f.last.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1 << 30, TotalBytes: 1 << 30})
		expectPayloads(t, f.recipient, beyond)
		awaitUp(l, f.first, f.last.Config.Node)
	})
}

// leaveRoom gives the last node so many bytes above its floor, and returns once the first has heard.
func (s slowLine) leaveRoom(bytes uint64) {
	const floor = 256 << 20
	s.last.Disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: floor + bytes, TotalBytes: 1 << 40})
	time.Sleep(time.Minute)
}

// expectOthersToPass sends globex's message to crm once all before it have had their try.
func (s slowLine) expectOthersToPass(t *testing.T, size int) {
	t.Helper()
	time.Sleep(10 * time.Second)
	s.globex.Send("crm", "other", string(noise(0, size)))
	expectIDs(t, s.last.As("crm"), "other")
	s.globex.Await("other", hop.Delivered)
}

func TestPayloadsWithoutRoomLeaveTheirPlacesAmongTheUploads(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, l *lab.Lab, s slowLine) {
		s.leaveRoom(1 << 20)
		for i, sender := range []lab.Party{s.acme, s.acme, s.globex} {
			id := fmt.Sprint(i)
			sender.Send("erp", id, string(noise(byte(i+1), 2<<20+1)), "Relay-Group", id)
		}
		s.expectOthersToPass(t, 300<<10)
		awaitDown(l, s.first, "last", "has no room for a payload")

		s.leaveRoom(1 << 30)
		equal(t, "payloads", len(s.erp.Collect(3)), 3)
		awaitUp(l, s.first, "last")
	})
}

func TestPayloadOfAnyKindWaitsAloneNearAFullDisk(t *testing.T) {
	for name, c := range map[string]struct {
		room, backlog, size int
		headers             []string
	}{
		"small":    {room: 150 << 10, size: 100 << 10},
		"medium":   {room: 1 << 20, backlog: 200 << 10, size: 900 << 10},
		"numbered": {room: 9 << 20, backlog: 7 << 20, size: 2<<20 + 1, headers: []string{"Relay-Sequence", "1"}},
	} {
		t.Run(name, func(t *testing.T) {
			overEachLink(t, "", func(t *testing.T, _ *lab.Lab, s slowLine) {
				s.globex.Send("erp", "backlog", string(noise(1, c.backlog)))
				s.globex.Await("backlog", hop.Forwarded)
				s.leaveRoom(uint64(c.room))
				s.acme.Send("erp", "beyond", string(noise(2, c.size)), c.headers...)
				s.expectOthersToPass(t, 2)
				if trail := trailOf(s.acme.Status("beyond")); !strings.HasSuffix(trail, "parked QuotaExceeded") {
					t.Errorf("the trail of the message that waits is %q", trail)
				}

				s.leaveRoom(1 << 30)
				expectIDs(t, s.erp, "backlog", "beyond")
			})
		})
	}
}

func TestFloodOfSmallMessagesNearAFullDiskStopsNoOtherSender(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, _ *lab.Lab, s slowLine) {
		s.leaveRoom(600 << 10)
		s.last.Stop()
		for _, id := range numbers(1, 80) {
			s.acme.Send("erp", id, strings.Repeat("x", 10<<10))
			time.Sleep(10 * time.Millisecond)
		}
		s.last.Start()
		s.expectOthersToPass(t, 2)
		expectIDs(t, s.erp, numbers(1, 80)...)
	})
}

func TestPayloadWaitsAloneWhileItsPeerIsFarBeyondTheQuota(t *testing.T) {
	testkit.Bulky(t)
	overLink(t, "pushed", smallQuota, func(t *testing.T, l *lab.Lab, s slowLine) {
		s.acme.Send("erp", "huge", strings.Repeat("x", 65<<20))
		s.acme.Await("huge", hop.Forwarded)
		s.globex.Send("crm", "second", string(noise(1, 3<<20)), "Relay-Group", "apart")
		s.expectOthersToPass(t, 100<<10)
		awaitDown(l, s.first, "last", "has no room for a payload")

		s.last.As("admin").Call(http.MethodPost, "/v1/admin/messages/acme/huge/discard", "")
		expectIDs(t, s.last.As("crm"), "second")
	})
}
