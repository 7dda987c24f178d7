package sim

import (
	"net/http"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/workload"
	"github.com/relay/relay/relay"
)

// unknown stands for the state of a message that a node has never heard of.
const unknown = "unknown"

// A backup is a copy of a running node's disk, and the states that its messages had at least reached.
type backup struct {
	files  *vfs.MemFS
	states map[string]hop.State
}

func (w *world) backUp() {
	for _, m := range w.machines {
		for m.backup.Load() == nil && w.ctx.Err() == nil {
			l := m.current.Load()
			if node := m.node(); node != nil {
				states := m.states(node)
				if files := l.disk.snapshot(0, stream(w.seed, 0)); l.node.Load() == node && !l.ended() {
					w.story.tell("%s is backed up", m.name())
					m.backup.Store(&backup{files, states})
					break
				}
			}
			w.sleep(refusalTime)
		}
	}
}

func (w *world) backedUp() bool { return w.machines[len(w.machines)-1].backup.Load() != nil }

// states returns what a node says of every message that it may have seen. One that it cannot speak of is left out.
func (m *machine) states(node *relay.Node) map[string]hop.State {
	states := map[string]hop.State{}
	for _, f := range m.world.flows {
		if node == nil || !slices.Contains(f.path, m) {
			continue
		}
		for _, message := range f.messages() {
			var status struct{ State hop.State }
			switch ask(node.AdminHandler(), "", http.MethodGet, "/v1/admin/messages/"+f.sender+"/"+message.ID, nil, &status) {
			case http.StatusOK:
				states[message.ID] = status.State
			case http.StatusNotFound:
				states[message.ID] = unknown
			}
		}
	}
	return states
}

// excuseLoss narrows the promise as docs/guarantees.md does, for each message that the lost disk
// knew more of than its backup, which is nil after a wipe.
func (m *machine) excuseLoss(l *life, kept *backup) {
	held := m.states(l.node.Load())
	for _, f := range m.world.flows {
		if !slices.Contains(f.path, m) {
			continue
		}
		f.lostDisk.Store(true)
		var reported map[string]hop.State
		if kept == nil && m != f.first() {
			reported = f.path[slices.Index(f.path, m)-1].currentStates()
		}
		for _, message := range f.messages() {
			id, copied := message.ID, hop.State(unknown)
			if kept != nil && kept.states[id] != "" {
				copied = kept.states[id]
			}
			if m == f.last() && reported[id] == hop.Delivered {
				f.history.Excuse(id, workload.Unconfirmed)
			}
			if held[id] != unknown && copied != hop.Delivered && reported[id] != hop.Delivered {
				f.history.Excuse(id, f.limits(m, id, held[id], copied))
			}
		}
	}
}

func (m *machine) currentStates() map[string]hop.State { return m.states(m.node()) }

func (f *flow) limits(m *machine, id string, held, copied hop.State) (limits workload.Limit) {
	// A source reads again what its node has lost.
	if _, rereads := f.in.(*fromTopic); m == f.first() && copied == unknown && !rereads {
		limits |= workload.Untraced
		if held != hop.Forwarded && held != hop.Delivered && (held != hop.Failed || m == f.last()) {
			limits |= workload.MayVanish
		}
	}
	if m == f.last() {
		limits |= workload.MayRepeat
	}
	// The hop before sends again only what has no final outcome, so nobody asks after a failure that was mended.
	if f.failedOnce(id) {
		limits |= workload.MayStayFailed
	}
	return limits
}
