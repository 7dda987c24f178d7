package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/testkit"
)

func TestLeasesKeepLittleOfLargeEnvelopes(t *testing.T) {
	testkit.Bulky(t)
	const count, mostPerMessage = 1000, 1200
	run(t, routed(engine.Mailbox), func(t *testing.T, n *node) {
		long := strings.Repeat("x", 1000)
		var request link.Request
		for i := range count {
			request.Messages = append(request.Messages, submission(fmt.Sprint(i, long[:250], "/", i, long), func(s *link.Submission) {
				s.InReplyTo, s.ContentType = long, long
			}))
		}
		_, err := n.Accept(t.Context(), request)
		n.check(err)
		lease, err := n.Pull(t.Context(), "b", "b", engine.Pull{Max: count, Lease: time.Hour})
		n.check(err)
		lease.Messages = nil

		// The journal is in memory too, so what counts is what the mailbox frees when it is closed.
		with := liveBytes()
		n.CloseMailboxes()
		if held := (with - liveBytes()) / count; held > mostPerMessage {
			t.Errorf("the lease held %d bytes for each message", held)
		}
		if ack := n.ack("b", lease, fmt.Sprint(7, long)); ack.Delivered != count-1 || ack.Failed != 1 {
			t.Errorf("the acknowledgement gave %+v", ack)
		}
		n.verify()
	})
}
