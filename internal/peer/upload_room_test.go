package peer_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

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
