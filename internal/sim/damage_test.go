package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/salvage"
	"github.com/relay/relay/internal/testkit/workload"
	"github.com/relay/relay/journal"
	"github.com/relay/relay/relay"
)

// A hideout is a kind of file in which a payload of some size lies, after so many starts of its node.
type hideout struct {
	name, directory, suffix string
	size, starts            int
}

var hideouts = []hideout{
	{"the log", "journal", ".log", 100, 1},
	{"a table", "journal", ".sst", 100, 2},
	{"a blob file", "journal", ".blob", 2000, 2},
	{"a payload file", "payloads", "", 1100 << 10, 1},
}

const marker = "the bit to flip is in this text"

// A scene is a flow whose first node has acknowledged messages, delivered none, and lost power.
type scene struct {
	*flow
	files  *vfs.MemFS
	victim workload.Message
}

func setScene(t *testing.T, w *world, hops int, out wayOut, in hideout) scene {
	for range hops {
		w.addMachine()
	}
	if hops > 1 {
		w.join(w.machines[0], w.machines[1], joints[0], relay.PeerLimits{})
	}
	s := scene{flow: w.addFlow(w.machines, &overHTTP{}, out), files: vfs.NewCrashableMem()}
	w.excludeOwnSenders()
	s.first().cutOff.Store(1)
	defer s.first().cutOff.Store(0)
	for start := range in.starts {
		l := newLife(s.first(), s.files)
		node, err := l.open()
		must(err)
		if start == 0 {
			s.fill(t, node, in.size)
		}
		time.Sleep(2 * time.Second) // for the witness
		l.end(&fault{strike: strike{kind: powerCut}, random: s.random})
		l.bury()
		s.files = l.remains
	}
	s.out.receive(s.flow)
	for _, m := range w.machines[1:] {
		w.tasks.Go(m.run)
	}
	return s
}

func (s *scene) fill(t *testing.T, node *relay.Node, size int) {
	for number := range 12 {
		m := s.plan.Message(number)
		if number == 5 {
			m.Payload = slices.Concat([]byte(m.ID+"\n"+marker), make([]byte, size))
			s.victim = m
		}
		s.history.Sent(m)
		if _, err := node.Send(s.world.ctx, hop.Envelope{ID: m.ID, From: s.sender, To: s.recipient, Group: m.Group}, bytes.NewReader(m.Payload)); err != nil {
			t.Error(err)
		}
		s.history.Acknowledged(m.ID)
	}
}

// find returns the file that holds the victim's payload.
func (s *scene) find(in hideout) (path string, data []byte) {
	names, err := s.files.List(dataDirectory + "/" + in.directory)
	must(err)
	for _, name := range names {
		path = dataDirectory + "/" + in.directory + "/" + name
		if data, _ = s.files.UnsafeGetFileDataBuffer(path); strings.HasSuffix(name, in.suffix) && bytes.Contains(data, []byte(marker)) {
			return path, data
		}
	}
	panic("the payload is not in " + in.name)
}

// resume runs the first node for a minute. It returns why that stopped, or the victim's trail.
func (s *scene) resume() (trail []hop.Event, err error) {
	l := newLife(s.first(), s.files)
	l.troubled.Store(true)
	defer l.bury()
	node, err := l.open()
	if err != nil {
		return nil, err
	}
	time.Sleep(time.Minute)
	var status struct{ Trail []hop.Event }
	ask(node.Handler(), token(s.sender), http.MethodGet, "/v1/messages/"+s.victim.ID, nil, &status)
	return status.Trail, node.Close()
}

func inWorld(t *testing.T, test func(*world)) {
	story := &story{verbose: true}
	story.diskFailed.Store(true)
	inBubble(t, t.Name(), story, func() {
		w := newWorld(1, story)
		defer w.stop()
		test(w)
	})
	if t.Failed() {
		t.Log(story)
	}
}

func TestFlippedBitIsNeverDeliveredAndIsNoticed(t *testing.T) {
	for _, in := range hideouts {
		for _, way := range []struct {
			hops int
			out  wayOut
		}{{1, mailbox{}}, {1, webhook{}}, {1, toTopic{}}, {2, mailbox{}}} {
			if way.out == (toTopic{}) && in.size > 1<<20 {
				continue // Kafka does not take it
			}
			if in.suffix == ".sst" && way.out != (webhook{}) {
				continue // Pebble takes seconds to say which bit it was
			}
			t.Run(fmt.Sprintf("%s, %d hop to a %s", in.name, way.hops, way.out), func(t *testing.T) {
				inWorld(t, func(w *world) { flipAndResume(t, setScene(t, w, way.hops, way.out, in), in) })
			})
		}
	}
}

func flipAndResume(t *testing.T, s scene, in hideout) {
	_, data := s.find(in)
	data[bytes.Index(data, []byte(marker))] ^= 1
	everything := vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: s.random}
	s.files = s.files.CrashClone(everything)

	spare := host.With(context.Background(), host.Host{Disk: s.files.CrashClone(everything)})
	if summary, err := salvage.Verify(spare, dataDirectory, "/", func(salvage.Finding) {}); err != nil || summary.Sound() {
		t.Errorf("verify found nothing: %+v, %v", summary, err)
	}
	trail, err := s.resume()
	if !errors.Is(err, journal.ErrDamaged) && !slices.ContainsFunc(trail, func(e hop.Event) bool { return e.Code == hop.Damaged }) {
		t.Errorf("the node did not stop for the damage (%v), and its sender is not told of it: %+v", err, trail)
	}
	if v := s.history.Verdict(); len(v.Altered)+len(v.Reordered)+len(v.NeverSent) > 0 || !slices.Contains(v.Lost, s.victim.ID) {
		t.Errorf("the damaged message, or its follower, was delivered: %v", v)
	}
}

func TestTornTailRecoversByItself(t *testing.T) {
	inWorld(t, func(w *world) {
		s := setScene(t, w, 1, mailbox{}, hideouts[0])
		path, data := s.find(hideouts[0])
		log, err := s.files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
		must(err)
		// The first half of a batch, as if its write had been cut short.
		_, err = log.WriteAt(data[:chunkHeader+10], int64(len(bytes.TrimRight(data, "\x00"))))
		must(errors.Join(err, log.Close()))
		if _, err := s.resume(); err != nil {
			t.Error(err)
		}
		if v := s.history.Verdict(); v.Err() != nil || v.Received != 12 {
			t.Error(v)
		}
	})
}
