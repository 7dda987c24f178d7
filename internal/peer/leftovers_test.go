package peer_test

import (
	"crypto/sha256"
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/channel"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
)

func (s slowLine) keepNothingAtTheLastNode() {
	s.last.Config.Retention = new(time.Duration(0))
	s.last.Restart()
	time.Sleep(time.Minute)
}

func (s slowLine) awaitFragment(l *lab.Lab, payload []byte) {
	l.Await("the first fragment", func() bool { return len(s.last.FilesWith(payload[:32])) > 0 })
}

func (s slowLine) expectNoTrace(t *testing.T, payload []byte) {
	t.Helper()
	if files := s.last.FilesWith(payload[:32]); len(files) > 0 {
		t.Errorf("the settled payload can be read in %v", files)
	}
}

func TestPayloadThatWasBegunInFragmentsLeavesNoneBehind(t *testing.T) {
	testkit.Bulky(t)
	overSlowLines(t, func(t *testing.T, l *lab.Lab, s slowLine) {
		s.keepNothingAtTheLastNode()
		s.first.Throttle(50_000)
		s.last.Throttle(50_000)
		payload := noise(1, 600_000)
		s.acme.Send("erp", "late", string(payload), "Relay-Expires", time.Now().Add(5*time.Second).UTC().Format(time.RFC3339))
		s.awaitFragment(l, payload)
		s.acme.Await("late", hop.Failed)

		// The line becomes so fast that the payload is no longer large.
		s.first.Throttle(100 << 20)
		s.last.Throttle(100 << 20)
		time.Sleep(10 * time.Second)
		s.globex.Send("erp", "other", string(noise(2, 8_000_000)))
		s.globex.Await("other", hop.Forwarded)
		s.first.As("admin").Call(http.MethodPost, "/v1/admin/messages/acme/late/retry", "")
		expectIDs(t, s.erp, "other", "late")
		s.expectNoTrace(t, payload)
	})
}

func TestChannelThatStartsOverLeavesNoFragmentsBehind(t *testing.T) {
	testkit.Bulky(t)
	for _, end := range []string{"first", "last"} {
		t.Run("at the "+end+" node", func(t *testing.T) {
			overSlowLines(t, func(t *testing.T, l *lab.Lab, s slowLine) {
				s.keepNothingAtTheLastNode()
				payload := noise(1, 3_000_000)
				s.acme.Send("erp", "large", string(payload))
				s.awaitFragment(l, payload)
				admin, link := s.first.As("admin"), "/v1/admin/links/peer/last"
				if end == "last" {
					admin, link = s.last.As("admin"), "/v1/admin/links/peer/first"
				}
				admin.Call(http.MethodPost, link+"/pause", "")
				admin.Call(http.MethodPost, link+"/resume", `{"edge": "latest"}`)
				expectIDs(t, s.erp, "large")
				s.expectNoTrace(t, payload)
			})
		})
	}
}

func TestFragmentsGoOnceTheirUploadIsGivenUp(t *testing.T) {
	testkit.Bulky(t)
	for name, giveUp := range map[string]func(slowLine){
		"expired": func(s slowLine) { s.acme.Await("large", hop.Failed) },
		"discarded": func(s slowLine) {
			s.first.As("admin").Call(http.MethodPost, "/v1/admin/messages/acme/large/discard", "")
		},
		"expired while its node was off": func(s slowLine) {
			s.first.Kill()
			time.Sleep(10 * time.Second)
			s.first.Start()
		},
		"its node was wiped": func(s slowLine) { s.first.Wipe() },
	} {
		t.Run(name, func(t *testing.T) {
			overEachLink(t, "", func(t *testing.T, l *lab.Lab, s slowLine) {
				s.first.Throttle(50_000)
				s.last.Throttle(50_000)
				payload := noise(1, 1_200_000)
				s.acme.Send("erp", "large", string(payload), "Relay-Expires", time.Now().Add(10*time.Second).UTC().Format(time.RFC3339))
				s.awaitFragment(l, payload)
				giveUp(s)
				l.Await("the fragments to go", func() bool { return len(s.last.FilesWith(payload[:32])) == 0 })
				s.globex.Send("erp", "next", string(noise(2, 300_000)))
				expectIDs(t, s.erp, "next")
			})
		})
	}
}

// pushFragment has the edge store a part of a payload.
func (c *caller) pushFragment(payload []byte, from, to int) {
	c.t.Helper()
	batch := after(c.tip)
	batch.Fragment = &channel.Fragment{Digest: sha256.Sum256(payload), Offset: int64(from)}
	c.must(channel.Push, withBatch(batch, channel.Frames{}.Fragment(payload[from:to])))
	c.tip = batch
}

func TestFragmentsOfAProgramGoOnceItCallsWithoutGoingOn(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		c, payload := newCaller(t, l), noise(1, 3000)
		c.pushFragment(payload, 0, 1000)
		c.report()
		// An outage gives nothing up.
		time.Sleep(11 * time.Minute)
		c.open()
		c.pushFragment(payload, 1000, 2000)

		for range 13 {
			time.Sleep(time.Minute)
			c.report()
		}
		l.Await("the fragments to go", func() bool { return len(c.edge.FilesWith(payload[:32])) == 0 })
		c.pushFragment(payload, 0, 3000)
	})
}
