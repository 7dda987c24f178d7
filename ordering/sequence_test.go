package ordering

import (
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
)

func TestMain(m *testing.M) {
	testkit.FixRapidSeed()
	m.Run()
}

// sequenceModel keeps everything, and derives the rest.
type sequenceModel struct {
	limits          Limits
	done, waiting   map[uint64]bool
	last            uint64
	active, stalled time.Time
	reported        bool
}

func (m *sequenceModel) next() uint64 { return uint64(len(m.done)) + 1 }

// closedAt is zero for a group that cannot close as it stands.
func (m *sequenceModel) closedAt() time.Time {
	switch {
	case len(m.waiting) > 0 || len(m.done) == 0:
		return time.Time{}
	case m.last != 0:
		return m.active
	}
	return m.active.Add(m.limits.Idle)
}

func (m *sequenceModel) arrive(number uint64, last bool, now time.Time) (released []uint64, code hop.Code) {
	closed := m.closedAt()
	if !closed.IsZero() && now.Sub(closed) >= m.limits.Remember {
		*m = sequenceModel{limits: m.limits, done: map[uint64]bool{}, waiting: map[uint64]bool{}}
		closed = time.Time{}
	}
	switch {
	case m.done[number] || m.waiting[number]:
		return nil, hop.SequenceConflict
	case m.last != 0 && number > m.last, !closed.IsZero() && !now.Before(closed):
		return nil, hop.GroupClosed
	case last && len(m.waiting) > 0 && number < slices.Max(slices.Collect(maps.Keys(m.waiting))):
		return nil, hop.SequenceConflict
	case number != m.next() && len(m.waiting) == m.limits.MaxWaiting:
		return nil, hop.GroupFull
	}
	if last {
		m.last = number
	}
	if len(m.waiting) == 0 {
		m.stalled, m.reported = now, false
	}
	m.waiting[number], m.active = true, now
	return m.drain(now), ""
}

func (m *sequenceModel) drain(now time.Time) (released []uint64) {
	for m.waiting[m.next()] {
		released = append(released, m.next())
		delete(m.waiting, m.next())
		m.done[m.next()], m.active, m.stalled, m.reported = true, now, now, false
	}
	return released
}

func TestGroupAgreesWithAModel(t *testing.T) {
	seen := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		limits := Limits{MaxWaiting: rapid.IntRange(1, 4).Draw(t, "cap"), GapTimeout: 3 * time.Minute, Idle: 8 * time.Minute, Remember: 6 * time.Minute}
		model := sequenceModel{limits: limits, done: map[uint64]bool{}, waiting: map[uint64]bool{}}
		var g Group
		now, kept := time.Unix(1000, 0), map[uint64]bool{}
		drain := func() (released []uint64) {
			for kept[g.Next()] {
				released = append(released, g.Next())
				delete(kept, g.Next())
				g.Release(now)
			}
			return released
		}
		arrive := func(t *rapid.T) {
			number := rapid.Uint64Range(max(model.next(), 3)-2, model.next()+4).Draw(t, "number")
			last := rapid.IntRange(0, 15).Draw(t, "last") == 9
			want, code := model.arrive(number, last, now)
			var got []uint64
			turn, err := g.Arrive(Arrival{number, last, kept[number]}, limits, now)
			if turn {
				got = append([]uint64{number}, drain()...)
			} else if err == nil {
				kept[number] = true
			}
			if seen[string(code)]++; hop.CodeOf(err) != code || !slices.Equal(got, want) {
				t.Fatalf("%d released %v with %v; the model released %v with %q", number, got, err, want, code)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": arrive, "arrive again": arrive,
			"wait": func(t *rapid.T) {
				now = now.Add(time.Duration(rapid.IntRange(1, 9).Draw(t, "minutes")) * time.Minute)
				want := len(model.waiting) > 0 && !model.reported && now.Sub(model.stalled) >= limits.GapTimeout
				if model.reported = model.reported || want; g.TimeOutGap(limits, now) != want {
					t.Fatalf("the gap's time-out should be %v", want)
				}
				if g.Forgotten(limits, now) {
					seen["forgotten"]++
				}
			},
			"skip": func(t *rapid.T) {
				if len(kept) == 0 {
					t.Skip()
				}
				lowest := slices.Min(slices.Collect(maps.Keys(kept)))
				for model.next() < lowest {
					model.done[model.next()] = true
				}
				g.Skip(lowest, now)
				if got, want := drain(), model.drain(now); !slices.Equal(got, want) {
					t.Fatalf("skipping released %v, not %v", got, want)
				}
			},
		})
	})
	for _, outcome := range []string{"", "forgotten", string(hop.SequenceConflict), string(hop.GroupClosed), string(hop.GroupFull)} {
		if seen[outcome] == 0 {
			t.Errorf("no run met %q", outcome)
		}
	}
}

func TestLateRetryNeitherReopensNorProlongsAClosedGroup(t *testing.T) {
	limits, start := Limits{Idle: time.Hour, Remember: 24 * time.Hour}, time.Unix(0, 0)
	var g Group
	if _, err := g.Arrive(Arrival{Sequence: 1}, limits, start); err != nil {
		t.Fatal(err)
	}
	for number := range uint64(2) {
		if _, err := g.Arrive(Arrival{Sequence: number + 1}, limits, start.Add(24*time.Hour)); err == nil {
			t.Errorf("number %d reopened the group", number+1)
		}
	}
	if g.Forgotten(limits, start.Add(25*time.Hour-1)) || !g.Forgotten(limits, start.Add(25*time.Hour)) {
		t.Error("the group is not forgotten one day after it closed")
	}
}

func TestSequenceIDsNeverCollide(t *testing.T) {
	seen := map[string]bool{}
	names := []string{"a", "a:", ":", "a:1", "1", "a%3A", "%", "a:a"}
	for _, to := range names {
		for _, group := range names {
			for _, sequence := range []uint64{1, 11} {
				id := SequenceID(to, group, sequence)
				if seen[id] {
					t.Errorf("%q stands for two messages", id)
				}
				seen[id] = true
			}
		}
	}
}
