package peer_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/lab"
)

// In these tests the backlog that takes the peer's room waits for number 1, so keeping that back would be a deadlock.

func (s slowLine) sendNumber(number, size int) {
	id := strconv.Itoa(number)
	s.acme.Send("erp", id, string(noise(byte(number), size)), "Relay-Group", "z", "Relay-Sequence", id)
}

func TestMissingNumberArrivesWhileThePeerIsBeyondItsShareOfTheDisk(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, _ *lab.Lab, s slowLine) {
		s.sendNumber(2, 3<<20)
		s.acme.Await("2", hop.Forwarded)
		s.leaveRoom(2 << 20)
		s.sendNumber(1, 20<<10)
		expectIDs(t, s.erp, "1", "2")
	})
}

func TestMissingNumberMayExceedThePeersShareOfTheDisk(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, _ *lab.Lab, s slowLine) {
		// However many other groups have a gap.
		for i := range 260 {
			group := "g" + strconv.Itoa(i)
			s.acme.Send("crm", group, "x", "Relay-Group", group, "Relay-Sequence", "2")
		}
		s.sendNumber(2, 1<<20)
		s.acme.Await("2", hop.Forwarded)
		s.leaveRoom(2 << 20)
		s.sendNumber(1, 700<<10)
		expectIDs(t, s.erp, "1", "2")
	})
}

func TestLaterNumberWithoutRoomDoesNotHoldUpTheMissingOne(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, _ *lab.Lab, s slowLine) {
		s.sendNumber(2, 1<<20)
		s.acme.Await("2", hop.Forwarded)
		s.leaveRoom(2 << 20)
		s.sendNumber(3, 700<<10)
		time.Sleep(10 * time.Second)
		s.sendNumber(1, 10)
		expectIDs(t, s.erp, "1", "2", "3")
	})
}

func TestRepeatWithoutRoomDoesNotHoldUpTheMissingNumber(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, _ *lab.Lab, s slowLine) {
		operate := func(action string) {
			s.first.As("admin").Call(http.MethodPost, "/v1/admin/links/peer/last/"+action, "")
		}
		operate("pause")
		s.sendNumber(2, 100<<10)
		backup := s.first.Copy()
		operate("resume")
		s.acme.Await("2", hop.Forwarded)
		s.leaveRoom(250 << 10)
		s.first.RollBack(backup)
		time.Sleep(time.Minute)
		operate("resume")
		time.Sleep(time.Minute)
		s.sendNumber(1, 10)
		expectIDs(t, s.erp, "1", "2")
	})
}

func TestAnotherGroupsGapLetsNoPayloadWithoutRoomStopTheLink(t *testing.T) {
	overEachLink(t, "", func(t *testing.T, _ *lab.Lab, s slowLine) {
		s.acme.Send("erp", "waiting", "x", "Relay-Group", "other", "Relay-Sequence", "2")
		s.acme.Await("waiting", hop.Forwarded)
		s.leaveRoom(150 << 10)
		s.sendNumber(1, 100<<10)
		s.expectOthersToPass(t, 2)
		if state := s.acme.Status("1").State; state == hop.Forwarded {
			t.Error("the payload was written where the peer cannot read past it")
		}
		s.leaveRoom(1 << 30)
		expectIDs(t, s.erp, "1")
	})
}
