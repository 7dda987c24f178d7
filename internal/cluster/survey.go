package cluster

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/wake"
)

const (
	surveyInterval = 2 * time.Second
	// AskTimeout is how long a member is given for an answer that it has at hand.
	AskTimeout = 3 * time.Second
)

// A report is what members tell each other. All of it is a hint, but for the claims.
type report struct {
	Member string `cbor:"1,keyasint"`
	// Serial rises within a Run, so that a report which was overtaken is known.
	Run     string `cbor:"2,keyasint"`
	Serial  uint64 `cbor:"3,keyasint"`
	Version int    `cbor:"4,keyasint"`
	// Audiences are the recipients with subscriptions, and Mailboxes those that their copies go to.
	Audiences []string `cbor:"5,keyasint,omitempty"`
	Mailboxes []string `cbor:"6,keyasint,omitempty"`
	Settled   claims   `cbor:"7,keyasint,omitempty"`
}

// A survey holds the latest report of each other member.
type survey struct {
	run    string
	serial atomic.Uint64
	// due holds a token when the others should be told at once.
	due chan struct{}

	mu    sync.Mutex
	heard map[string]*report
}

func newSurvey() *survey {
	return &survey{run: rand.Text(), due: make(chan struct{}, 1), heard: map[string]*report{}}
}

// of returns nil for a member that has not been heard.
func (s *survey) of(member string) *report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heard[member]
}

func (m *Member) report() report {
	// The version is read first: claims are withdrawn before an entry that voids them is applied.
	r := report{Member: m.settings.Self, Run: m.survey.run, Serial: m.survey.serial.Add(1), Version: m.known.Load().Version}
	if settled := m.settled.Load(); settled != nil && m.known.Load().Version == r.Version {
		r.Settled = *settled
	}
	r.Audiences, r.Mailboxes = m.home.Audiences()
	return r
}

func (m *Member) hear(r report) {
	if r.Version > m.known.Load().Version && m.troubled() == nil {
		poke(m.stale)
	}
	m.survey.mu.Lock()
	defer m.survey.mu.Unlock()
	if last := m.survey.heard[r.Member]; m.settings.Members[r.Member] != nil && (last == nil || last.Run != r.Run || last.Serial < r.Serial) {
		m.survey.heard[r.Member] = &r
	}
}

func (m *Member) exchangeReports(_ context.Context, theirs report) (report, error) {
	m.hear(theirs)
	return m.report(), nil
}

// Announce exchanges reports with every member that answers. After a change of subscriptions, it lets
// the next request find that at any member.
func (m *Member) Announce(ctx context.Context) {
	own := m.report()
	var calls sync.WaitGroup
	for member := range m.settings.Members {
		if member != m.settings.Self {
			calls.Go(func() {
				if theirs, err := call[report](ctx, m, member, opReport, AskTimeout, own); err == nil {
					m.hear(theirs)
				}
			})
		}
	}
	calls.Wait()
}

func (m *Member) keepSurveying(ctx context.Context) {
	for ok := true; ok; ok = wake.Sleep(ctx, surveyInterval, m.survey.due) {
		m.Announce(ctx)
	}
}
