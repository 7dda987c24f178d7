package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

const (
	knowledgeKey = "cluster/knowledge"
	// replyCouriers is how many replies go to the front at once.
	replyCouriers = 32
)

// A Member joins a front and a home to their cluster. Its methods are safe for concurrent use.
type Member struct {
	settings    Settings
	front, home *engine.Engine
	forwarder   *kafka.Front
	transport   *http.Transport
	// host is for requests, whose contexts lack it.
	host host.Host

	known atomic.Pointer[knowledge]
	// changing is the lock of those who replace known, and is held across a sync.
	changing wake.Lock
	// stale holds a token when the register may have more, and looked fires after each look at it.
	stale  chan struct{}
	looked wake.Signal
	// trouble is why the latest look failed.
	trouble atomic.Pointer[error]

	lot     atomic.Uint64
	settled atomic.Pointer[claims]
	survey  *survey
	moves   moves
}

// knowledge is what a home has made of the register. It does not change, and its JSON is a stored format.
type knowledge struct {
	Name string `json:"name"`
	view
	// Floors gives, by founder and recipient, the offsets before which this home takes nothing from a
	// topic that it had to read again. The recipient "" stands for all others.
	Floors map[string]map[string]kafka.Offsets `json:"floors,omitempty"`
	// Cuts says where this home stopped reading for the recipients that are leaving it.
	Cuts map[string]kafka.Cut `json:"cuts,omitempty"`
	// Dropping is a recipient that has left, and is not yet deleted.
	Dropping string `json:"dropping,omitempty"`
}

// New returns a member that does nothing until Run, or refuses settings that contradict what the home
// knows. It dials from the host of ctx.
func New(ctx context.Context, s Settings, front, home *engine.Engine) (*Member, error) {
	m := &Member{settings: s, front: front, home: home, host: host.From(ctx), changing: wake.NewLock(), stale: make(chan struct{}, 1)}
	m.transport, m.survey = newTransport(m.host, s.TLS), newSurvey()
	if err := m.recall(); err != nil {
		return nil, err
	}
	known := m.known.Load()
	switch used, err := home.IsUsed(); {
	case err != nil:
		return nil, err
	case known.Name == "" && used:
		return nil, errors.New("the data directory is that of a node on its own, whose recipients could have their homes elsewhere: let it drain, and give the member a new one")
	case known.Name != "" && known.Name != s.Name:
		return nil, fmt.Errorf("the data directory belongs to the cluster %q, not %q", known.Name, s.Name)
	}
	if err := known.check(&s); err != nil {
		return nil, err
	}
	if known.Name == "" {
		if err := m.change(ctx, func(k *knowledge) ([]link.Checkpoint, error) { k.Name = s.Name; return nil, nil }); err != nil {
			return nil, err
		}
	}
	var err error
	m.forwarder, err = kafka.NewFront(s.Kafka, kafka.FrontOptions{
		Peer: engine.Cluster, Outcomes: s.outcomeTopic(s.Self), Layout: m.awaitLayout, Log: s.Log,
	}, front.Stream(engine.PeerLink, engine.Cluster), front)
	return m, err
}

// HasJoined reports whether a store is a member's home.
func HasJoined(home link.Checkpoints) (bool, error) {
	stored, err := home.Load(knowledgeKey)
	return stored != nil, err
}

// Run works until ctx ends. Replies under way may go on until calls ends.
func (m *Member) Run(ctx, calls context.Context) {
	defer m.transport.CloseIdleConnections()
	// A predecessor may have learned more since New.
	if err := m.recall(); err != nil {
		m.settings.Log.Error().Err(err).Msg("the member cannot start")
		return
	}
	var tasks sync.WaitGroup
	tasks.Go(func() { m.forwarder.Run(ctx) })
	tasks.Go(func() { m.home.Control(engine.PeerLink, engine.Cluster).Run(ctx, m.answerFronts) })
	tasks.Go(func() {
		m.home.RunCourier(ctx, calls, engine.Webhook, engine.OwnFront, m.front.Replies(), replyCouriers)
	})
	tasks.Go(func() { m.keepSurveying(ctx) })
	m.followRegister(ctx)
	tasks.Wait()
}

func (m *Member) recall() error {
	known := &knowledge{}
	if _, err := load(m.home, knowledgeKey, known); err != nil {
		return err
	}
	m.known.Store(known)
	return nil
}

// change stores what edit makes of a copy of the knowledge, together with the checkpoints that it returns.
func (m *Member) change(ctx context.Context, edit func(*knowledge) ([]link.Checkpoint, error)) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	// A write that is given up on may still happen, so this starts from the journal and is seen through.
	next := &knowledge{}
	stored, err := load(m.home, knowledgeKey, next)
	if err != nil {
		return err
	}
	checkpoints, err := edit(next)
	if err != nil {
		return err
	}
	if err := m.home.Save(context.WithoutCancel(ctx), append(checkpoints, replacing(knowledgeKey, stored, next))...); err != nil {
		return err
	}
	m.known.Store(next)
	return nil
}

// awaitFounding fails for as long as the register cannot be followed, unless the home knows its beginning.
func (m *Member) awaitFounding(ctx context.Context) (view, error) {
	for {
		looked := m.looked.Wait()
		if v := m.known.Load().view; v.founded() {
			return v, nil
		}
		if err := m.troubled(); err != nil {
			return view{}, err
		}
		select {
		case <-looked:
		case <-ctx.Done():
			return view{}, ctx.Err()
		}
	}
}

func (m *Member) troubled() error {
	if err := m.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

func (m *Member) awaitLayout(ctx context.Context) (kafka.Layout, error) {
	v, err := m.awaitFounding(ctx)
	return m.layout(v), err
}

func (m *Member) layout(v view) kafka.Layout {
	return kafka.Layout{ID: v.Founding.ID, Partitions: v.Founding.Partitions, TopicOf: func(recipient string) string {
		return m.settings.inboxTopic(v.firstHome(recipient))
	}}
}

// ReadsSource waits until the cluster is founded, and reports whether this is the one member that reads a source.
func (m *Member) ReadsSource(ctx context.Context, name string) bool {
	for {
		if v, err := m.awaitFounding(ctx); err == nil {
			return v.founderFor(name) == m.settings.Self
		}
		if !wake.Sleep(ctx, retryPause, nil) {
			return false
		}
	}
}

// Admit refuses at the front what the recipient's home surely would. It waits for nothing.
func (m *Member) Admit(envelope *hop.Envelope) error {
	if refusal, ok := errors.AsType[contradiction](m.troubled()); ok {
		return hop.Errorf(hop.Unavailable, "this member's configuration contradicts its cluster: %v", refusal)
	}
	err := m.home.Routable(envelope)
	if hop.CodeOf(err) != hop.UnknownRecipient {
		return err
	}
	// Subscriptions stand in for a route, and only their home knows of them.
	v := m.known.Load().view
	if !v.founded() || v.isMoving(envelope.To) {
		return nil
	}
	if home := v.home(envelope.To); home != m.settings.Self {
		if heard := m.survey.of(home); heard == nil || heard.Version != v.Version || slices.Contains(heard.Audiences, envelope.To) {
			return nil
		}
	}
	return err
}

// Self returns this member's name.
func (m *Member) Self() string { return m.settings.Self }

// Members returns all members' names, in order.
func (m *Member) Members() []string { return slices.Sorted(maps.Keys(m.settings.Members)) }

// Home returns a recipient's home, which during a move is the old one.
func (m *Member) Home(recipient string) (member string, moving bool, err error) {
	v := m.known.Load().view
	if !v.founded() {
		return "", false, m.errUnfounded()
	}
	return v.home(recipient), v.isMoving(recipient), nil
}

func (m *Member) errUnfounded() error {
	return hop.Errorf(hop.Unavailable, "member %q has not yet learned from Kafka where the homes are", m.settings.Self)
}

// Holders returns the members that may have messages in a mailbox: its home, and the homes of the
// subscriptions that feed it.
func (m *Member) Holders(mailbox string) ([]string, error) {
	home, _, err := m.Home(mailbox)
	holders := []string{home}
	for member := range m.settings.Members {
		var fed []string
		if member == m.settings.Self {
			_, fed = m.home.Audiences()
		} else if heard := m.survey.of(member); heard != nil {
			fed = heard.Mailboxes
		}
		if member != home && slices.Contains(fed, mailbox) {
			holders = append(holders, member)
		}
	}
	return holders, err
}

// load decodes the JSON under key into value, and returns it as stored: nil if there is none.
func load[T knowledge | arrival | uint64](from link.Checkpoints, key string, value *T) ([]byte, error) {
	stored, err := from.Load(key)
	if err != nil || stored == nil {
		return nil, err
	}
	if err := json.Unmarshal(stored, value); err != nil {
		return nil, fmt.Errorf("checkpoint %q is damaged: %w", key, err)
	}
	return stored, nil
}

func replacing[T knowledge | arrival | uint64](key string, old []byte, value *T) link.Checkpoint {
	encoded, _ := json.Marshal(value) // These types hold only text and numbers.
	return link.Checkpoint{Key: key, Old: old, New: encoded}
}
