package sim

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/relay"
)

// A machine is the place of one node, which it starts again whenever that has ended.
type machine struct {
	world  *world
	config relay.Config
	volume volume
	// skew is how far its wall clock is ahead, in nanoseconds. While cutOff is above zero it has no network.
	skew   atomic.Int64
	cutOff atomic.Int32

	current atomic.Pointer[life]
	backup  atomic.Pointer[backup]
	// These tell the operator what is to be expected. twins counts the paused lives that are not yet gone.
	wasRestored, wasPaused atomic.Bool
	twins                  atomic.Int32
}

func (w *world) addMachine() *machine {
	port := 8000 + 10*len(w.machines)
	m := &machine{world: w, config: relay.Config{
		Node: string(rune('a' + len(w.machines))), Data: dataDirectory, DrainTimeout: 2 * time.Second,
		Listen: fmt.Sprint("127.0.0.1:", port), Admin: relay.Admin{Listen: fmt.Sprint("127.0.0.1:", port+1)},
		Parties: map[string]relay.Party{}, Peers: map[string]relay.Peer{},
		Log: relay.Log{Level: "off", Format: "json", Output: w.story},
	}}
	if w.story.verbose {
		m.config.Log.Level = "debug"
	}
	w.machines = append(w.machines, m)
	w.schedule.offer(beforeSync, afterSync, beforeTrim, duringRecovery)
	return m
}

func (m *machine) name() string { return m.config.Node }

// node returns nil while none is running.
func (m *machine) node() *relay.Node {
	if l := m.current.Load(); l != nil && !l.ended() {
		return l.node.Load()
	}
	return nil
}

func (m *machine) run() {
	for files := vfs.NewCrashableMem(); files != nil; {
		files = m.live(files)
	}
}

// live runs the node once. It returns the files for the next start, or nil if there is to be none.
func (m *machine) live(files *vfs.MemFS) *vfs.MemFS {
	w, l := m.world, newLife(m, files)
	l.recovers = m.current.Swap(l) != nil
	node, err := l.open()
	if err == nil {
		select {
		case <-l.over:
		case <-node.Done():
			err = node.Close()
		case <-w.ctx.Done():
		}
	}
	if err != nil {
		w.story.tell("%s has stopped: %v", m.name(), err)
		if !l.troubled.Load() && !l.ended() {
			w.problem("%s stopped with nothing wrong with its disk: %w", m.name(), err)
			l.bury()
			return nil
		}
	}
	if l.end(&fault{strike: strike{kind: stopped}, random: stream(w.seed, 0)}); w.ctx.Err() != nil {
		l.bury()
		return nil
	}
	defer w.schedule.lasting()()
	downtime := between(l.cause.random, 10*time.Millisecond, 3*time.Second)
	files = m.succeed(l)
	if !w.sleep(downtime) {
		return nil
	}
	return files
}

// succeed disposes of a life that has ended, and returns the files that it leaves.
func (m *machine) succeed(l *life) *vfs.MemFS {
	switch f, w := l.cause, m.world; f.kind {
	case stopped:
		l.close()
		l.bury()
		// A journal that has failed may not let go of its files, as it would if its process ended.
		if !l.troubled.Load() {
			return l.disk.MemFS
		}
		return l.disk.snapshot(oneOf(f.random, 0, 50, 100), f.random)
	case paused:
		m.wasPaused.Store(true)
		m.twins.Add(1)
		w.schedule.later(3*time.Second+f.duration(), func() {
			w.story.tell("the paused %s wakes", m.name())
			close(l.waking)
			w.sleep(f.duration())
			l.bury()
			m.twins.Add(-1)
		})
		return l.remains
	case restored:
		m.wasRestored.Store(true)
		m.excuseLoss(l, m.backup.Load())
		l.remains = m.backup.Load().files
	case wiped:
		m.excuseLoss(l, nil)
		l.remains = vfs.NewCrashableMem()
	}
	m.world.tasks.Go(l.bury)
	return l.remains
}
