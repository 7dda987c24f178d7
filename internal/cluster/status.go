package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
)

// maxListedHomes bounds a status. Any one recipient can still be asked for.
const maxListedHomes = 2000

// A Status is an operator's view of the cluster, from one member.
type Status struct {
	Name    string         `json:"name"`
	Self    string         `json:"self"`
	Members []MemberStatus `json:"members"`
	Homes   []Home         `json:"homes"`
}

// A MemberStatus is one member's part of that.
type MemberStatus struct {
	Name    string `json:"name"`
	URL     string `json:"url"`
	Founder bool   `json:"founder"`
	// Answers is false for a member of which nothing more is known.
	Answers bool `json:"answers"`
	Standing
}

// A Standing is what a member says of itself when it is asked.
type Standing struct {
	// Problem is what keeps it from its work, if anything does.
	Problem string `json:"problem,omitempty" cbor:"1,keyasint,omitempty"`
	// Unforwarded counts what its front has accepted and Kafka lacks.
	Unforwarded uint64 `json:"unforwarded" cbor:"2,keyasint,omitempty"`
	// Lag counts the records that its home has yet to read, the markers of transactions included.
	Lag int64 `json:"lag" cbor:"3,keyasint,omitempty"`
	// Backlog counts what its home has queued, and DeadLetters those of the home and the front.
	Backlog     uint64 `json:"backlog" cbor:"4,keyasint,omitempty"`
	DeadLetters uint64 `json:"dead_letters" cbor:"5,keyasint,omitempty"`

	Members []string `json:"-" cbor:"6,keyasint,omitempty"`
	// Arrivals says what each recipient that is moving here waits for.
	Arrivals map[string]string `json:"-" cbor:"7,keyasint,omitempty"`
}

// A Home says where a recipient is served.
type Home struct {
	Recipient string `json:"recipient"`
	Member    string `json:"member"`
	Reason    Reason `json:"reason"`
	// MovingTo is set during a move, and WaitingFor while something holds that up.
	MovingTo   string `json:"moving_to,omitempty"`
	WaitingFor string `json:"waiting_for,omitempty"`
}

// A Reason says how a recipient came by its home.
type Reason string

// The reasons for a home.
const (
	ByHash    Reason = "hash"
	BySetting Reason = "setting"
	ByMove    Reason = "move"
)

func homeIn(v view, recipient string) Home {
	home := Home{Recipient: recipient, Member: v.home(recipient), Reason: ByHash, MovingTo: v.Moving[recipient].To}
	if v.Moved[recipient] != "" {
		home.Reason = ByMove
	} else if v.Founding.Homes[recipient] != "" {
		home.Reason = BySetting
	}
	return home
}

// Status asks every member. It lists the home of one recipient or, for "", of those that the register,
// the configuration or a subscription names.
func (m *Member) Status(ctx context.Context, recipient string) Status {
	standings, v := m.standings(ctx), m.known.Load().view
	status := Status{Name: m.settings.Name, Self: m.settings.Self, Homes: []Home{}}
	for _, name := range m.Members() {
		status.Members = append(status.Members, MemberStatus{
			Name: name, URL: m.settings.Members[name].String(), Founder: slices.Contains(v.Founding.Founders, name),
			Answers: standings[name].Members != nil, Standing: standings[name],
		})
	}
	recipients := []string{recipient}
	if !v.founded() {
		recipients = nil
	} else if recipient == "" {
		recipients = m.namedRecipients(v)
	}
	for _, name := range recipients {
		home := homeIn(v, name)
		home.WaitingFor = standings[home.MovingTo].Arrivals[name]
		status.Homes = append(status.Homes, home)
	}
	return status
}

// namedRecipients puts those that are moving first.
func (m *Member) namedRecipients(v view) []string {
	names := slices.Concat(m.home.NamedRecipients(), slices.Collect(maps.Keys(v.Founding.Homes)), slices.Collect(maps.Keys(v.Moved)))
	for member := range m.settings.Members {
		if heard := m.survey.of(member); heard != nil {
			names = slices.Concat(names, heard.Audiences, heard.Mailboxes)
		}
	}
	slices.Sort(names)
	names = append(slices.Sorted(maps.Keys(v.Moving)), slices.DeleteFunc(slices.Compact(names), v.isMoving)...)
	return names[:min(len(names), maxListedHomes)]
}

func (m *Member) standings(ctx context.Context) map[string]Standing {
	var mu sync.Mutex
	var calls sync.WaitGroup
	all := map[string]Standing{}
	for member := range m.settings.Members {
		calls.Go(func() {
			standing := m.standingOf(ctx, member)
			mu.Lock()
			defer mu.Unlock()
			all[member] = standing
		})
	}
	calls.Wait()
	return all
}

func (m *Member) standingOf(ctx context.Context, member string) Standing {
	if member == m.settings.Self {
		return m.standing(ctx)
	}
	standing, err := call[Standing](ctx, m, member, opStanding, AskTimeout, struct{}{})
	if err != nil {
		return Standing{Problem: err.Error()}
	}
	return standing
}

func (m *Member) standing(ctx context.Context) Standing {
	s := Standing{Members: m.Members()}
	m.moves.note(func() { s.Arrivals = m.moves.waiting })
	for _, e := range []*engine.Engine{m.home, m.front} {
		summary, summaryErr := e.Summary()
		links, linksErr := e.Links()
		s.fault(cmp.Or(summaryErr, linksErr))
		s.Problem, s.DeadLetters = cmp.Or(s.Problem, summary.Problem), s.DeadLetters+summary.DeadLetters
		for _, l := range links {
			s.count(&l, e == m.front)
		}
	}
	known := m.known.Load()
	s.fault(cmp.Or(m.troubled(), known.check(&m.settings)))
	// Kafka may take longer to fail than the caller waits.
	ctx, cancel := context.WithTimeout(host.With(ctx, m.host), AskTimeout/2)
	defer cancel()
	for _, founder := range known.readBy(m.settings.Self) {
		lag, err := m.inbox(known, founder).Lag(ctx)
		s.Lag += lag
		s.fault(err)
	}
	return s
}

func (s *Standing) fault(err error) {
	if err != nil {
		s.Problem = cmp.Or(s.Problem, err.Error())
	}
}

func (s *Standing) count(l *engine.LinkStatus, atFront bool) {
	if !atFront {
		s.Backlog += l.Backlog
	}
	if l.Name != string(l.Kind)+"/"+engine.Cluster {
		return
	}
	if atFront {
		s.Unforwarded = l.Unconfirmed
	}
	if l.Health != engine.Up {
		s.Problem = cmp.Or(s.Problem, l.Name+" is "+string(l.Health)+": "+cmp.Or(l.LastError, "an operator has paused it"))
	}
}

func linkOf(e *engine.Engine, kind engine.Kind) (engine.LinkStatus, error) {
	links, err := e.Links()
	for _, l := range links {
		if l.Name == string(kind)+"/"+engine.Cluster {
			return l, err
		}
	}
	return engine.LinkStatus{}, err
}
