package peer_test

import (
	"bytes"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

const smallRequests = "limits: {request: 128KiB}"

func expectPayloads(t *testing.T, recipient lab.Party, want ...[]byte) {
	t.Helper()
	letters := recipient.Collect(len(want))
	if len(letters) != len(want) {
		t.Fatalf("%d messages came, want %d", len(letters), len(want))
	}
	for i, letter := range letters {
		if !bytes.Equal(letter.Body, want[i]) {
			t.Errorf("message %d is %q with %d bytes, and not the one sent", i+1, letter.ID, len(letter.Body))
		}
	}
}

func TestLargePayloadsCrossInFragmentsAndKeepTheirPlace(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		large := noise(1, 2<<20+1)
		payloads := [][]byte{[]byte("before"), large, large, {}, noise(2, 900_000), []byte("after")}
		f.whileApart(func() {
			for i, id := range numbers(1, len(payloads)) {
				f.sender.Send(f.to, id, string(payloads[i]))
			}
		})
		expectPayloads(t, f.recipient, payloads...)
		f.sender.Await("2", hop.Delivered)
	})
}

// cutAfter lets so many fragments through, then breaks every request, and reports when it has begun to.
func (d dmz) cutAfter(fragments int32) (cut func() bool) {
	var passed atomic.Int32
	d.gateway.Meddle(func(call *lab.Call) *lab.Answer {
		if passed.Load() >= fragments {
			return nil
		}
		answer := call.Forward()
		if answer != nil && len(call.Data)+len(answer.Data) > 0 {
			passed.Add(1)
		}
		return answer
	})
	return func() bool { return passed.Load() >= fragments }
}

func TestPayloadResumesAfterBothNodesAreKilled(t *testing.T) {
	eachWay(t, smallRequests, "", func(t *testing.T, l *lab.Lab, f flow) {
		payload, cut := noise(1, 3<<20), f.cutAfter(12)
		f.sender.Send(f.to, "large", string(payload))
		l.Await("half of the payload", cut)
		f.whileApart(func() {
			expectPayloads(t, f.recipient)
			f.edge.Restart()
			f.hub.Restart()
		})
		expectPayloads(t, f.recipient, payload)
		carried := 0
		for _, batch := range f.batches() {
			carried += len(batch.Data)
		}
		if again := carried - len(payload); again > 5*128<<10 {
			t.Errorf("%d bytes were sent again, which is more than was in flight", again)
		}
	})
}

func TestPayloadStartsAgainWhenItsReceiverIsWiped(t *testing.T) {
	eachWay(t, smallRequests, "", func(t *testing.T, l *lab.Lab, f flow) {
		payload, cut := noise(1, 2<<20), f.cutAfter(4)
		f.sender.Send(f.to, "large", string(payload))
		l.Await("a part of the payload", cut)
		f.whileApart(f.last.Wipe)
		expectPayloads(t, f.recipient, payload)
	})
}

func TestDamagedPayloadFailsWhereItLiesAndTheChannelGoesOn(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		payload := noise(1, 2<<20)
		f.whileApart(func() {
			f.sender.Send(f.to, "large", string(payload), "Relay-Group", "other")
			f.send(1, 2)
			file, err := f.first.Disk.OpenReadWrite(f.first.FilesWith(payload[:32])[0], vfs.WriteCategoryUnspecified)
			if err == nil {
				_, err = file.WriteAt([]byte("damage"), 1000)
				err = errors.Join(err, file.Close())
			}
			if err != nil {
				t.Fatal(err)
			}
		})
		expect(t, f.recipient, numbers(1, 2))
		name := f.first.Config.Node
		equal(t, "trail", trailOf(f.sender.Status("large")), name+" stored, "+name+" failed Damaged")
	})
}
