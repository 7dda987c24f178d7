package peer_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

func TestBothEndsShowAnOutageAndItsMessagesWait(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		time.Sleep(time.Minute)
		equal(t, "outages of an idle link", len(f.edge.Logged("is down"))+len(f.hub.Logged("is down")), 0)
		f.whileApart(func() {
			f.send(1, 3)
			time.Sleep(time.Minute)
			equal(t, "at the hub", f.hub.Link("edge").Health, engine.Down)
			equal(t, "at the edge", f.edge.Link("hub").LastError, `peer "hub" has not dialled for 30s`)
			equal(t, "state", f.sender.Status("1").State, hop.Stored)
		})
		time.Sleep(2*time.Second + time.Millisecond)
		equal(t, "state after retry.probe", f.sender.Status("3").State, hop.Forwarded)
		equal(t, "at the hub", f.hub.Link("edge").Health, engine.Up)
		equal(t, "at the edge", f.edge.Link("hub").Health, engine.Up)
		expect(t, f.recipient, numbers(1, 3))
	})
}

func TestPausedLinkSendsNothingUntilItIsResumed(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		time.Sleep(time.Second)
		link := "/v1/admin/links/peer/" + f.last.Config.Node
		f.first.As("admin").Call(http.MethodPost, link+"/pause", "")
		time.Sleep(time.Second)
		calls := len(f.gateway.Calls())
		f.send(1, 3)
		expect(t, f.recipient, nil)
		if f.first == f.hub {
			equal(t, "requests of a paused dialler", len(f.gateway.Calls()), calls)
		} else {
			f.erp.Send("acme", "pushed", "")
			f.erp.Await("pushed", hop.Forwarded)
		}
		f.first.As("admin").Call(http.MethodPost, link+"/resume", "")
		expect(t, f.recipient, numbers(1, 3))
	})
}

func TestLongPollDoesNotDelayStopping(t *testing.T) {
	eachWay(t, "", "", func(t *testing.T, _ *lab.Lab, f flow) {
		time.Sleep(time.Second)
		start := time.Now()
		if f.first.Stop(); time.Since(start) > time.Second {
			t.Errorf("stopping took %v", time.Since(start))
		}
	})
}

func TestProxyWithALowerLimitIsNamedAsTheCause(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		f := startDMZ(l, "", "").pushed()
		f.gateway.Meddle(func(call *lab.Call) *lab.Answer {
			if len(call.Raw) > 128<<10 {
				return &lab.Answer{Status: http.StatusRequestEntityTooLarge, Raw: []byte("<html>")}
			}
			return call.Forward()
		})
		payload := noise(1, 200_000)
		f.sender.Send(f.to, "1", string(payload))
		time.Sleep(time.Minute)
		for range 20 {
			time.Sleep(time.Second / 3)
			equal(t, "health", f.hub.Link("edge").Health, engine.Down)
		}
		awaitDown(l, f.hub, "edge", "a proxy on the way needs a lower limit")
		equal(t, "times that it was called up", len(f.hub.Logged("the link is up")), 0)
		reconfigure(f.hub, "edge", func(p *relay.Peer) { p.Limits.Request = 128 << 10 })
		expectPayloads(t, f.recipient, payload)
	})
}
