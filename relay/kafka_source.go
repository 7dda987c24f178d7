package relay

import (
	"cmp"
	"context"
	"slices"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/kafka"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/journal"
	"github.com/relay/relay/relay/internal/settings"
)

// A Source makes a message of each committed record in a Kafka topic, whoever produced it.
type Source struct {
	// Name identifies the source and its offsets. The default is the topic.
	Name  string      `yaml:"name"`
	Kafka KafkaSource `yaml:"kafka"`
	// From is the sender of all its messages. No header of a record changes that.
	From string          `yaml:"from"`
	To   SourceRecipient `yaml:"to"`
	// MaySendTo lists the recipients that a header may name. A node with parties requires it.
	MaySendTo []string `yaml:"may_send_to"`
	// ID names a header that holds the id. Otherwise the id comes from the record's offset.
	ID SourceHeader `yaml:"id"`
	// Group names a header that holds the group. Otherwise the group is the record's key.
	Group SourceHeader `yaml:"group"`
}

// KafkaSource is the topic that a source reads.
type KafkaSource struct {
	_ growing

	Topic string `yaml:"topic"`
	// Start is where the source begins the first time: "earliest" (the default) or "latest".
	Start string `yaml:"start"`
}

// SourceRecipient says whom a source's messages are for. A file may give the name alone.
type SourceRecipient struct {
	_ growing

	// Name is the recipient of every record that lacks Header.
	Name string `yaml:"name,short"`
	// Header, if set, is the record's header that names its recipient.
	Header string `yaml:"header"`
}

// SourceHeader names a header of a record, in any letter case.
type SourceHeader struct {
	_ growing

	Header string `yaml:"header"`
}

func (p *plan) planSources(at settings.Field) {
	type reading struct{ topic, from string }
	named, read := map[string]int{}, map[reading]int{}
	for i, s := range p.config.Sources {
		at := at.Index(i)
		name := cmp.Or(s.Name, s.Kafka.Topic)
		if first, taken := read[reading{s.Kafka.Topic, s.From}]; taken {
			at.Fail("reads the same topic for the same sender as sources[%d], so their ids would collide; give it another from", first)
		} else if first, taken := named[name]; taken {
			at.Key("name").Bad(name, "is already the name of sources[%d]", first)
		} else if _, taken := p.engine.Sources[name]; taken {
			at.Key("name").Bad(name, "is already the name of an AS4 pull")
		} else if s.Name != "" && !fitsEnvelope(s.Name) {
			at.Key("name").Bad(s.Name, "cannot be a name: %s", textRule)
		}
		named[name], read[reading{s.Kafka.Topic, s.From}] = i, i
		p.planSource(at, name, s)
	}
	p.refuseLoops(at)
	p.refuseNoticeLoops(at)
}

func (p *plan) planSource(at settings.Field, name string, s Source) {
	if topic := at.Key("kafka").Key("topic"); s.Kafka.Topic == "" {
		topic.Fail("is missing: give the topic to read")
	} else if p.hasKafka(at.Key("kafka")) {
		p.checkTopic(topic, s.Kafka.Topic)
	}
	if s.From == "" {
		at.Key("from").Fail("is missing: give the sender of the topic's messages")
	} else {
		checkName(at.Key("from"), s.From)
	}
	p.engine.Sources[name] = p.planSourceRecipients(at, s)
	p.engine.SourceSenders = append(p.engine.SourceSenders, s.From)
	p.kafkaNeeds.Sources = append(p.kafkaNeeds.Sources, s.Kafka.Topic)
	source := &kafka.Source{
		Cluster:     p.kafka,
		Name:        name,
		Topic:       s.Kafka.Topic,
		Start:       link.Edge(at.Key("kafka").Key("start").OneOf(s.Kafka.Start, string(link.Earliest), string(link.Latest))),
		From:        s.From,
		To:          s.To.Name,
		ToHeader:    s.To.Header,
		IDHeader:    s.ID.Header,
		GroupHeader: s.Group.Header,
	}
	t := &transport{atFront: true}
	t.run = func(ctx, _ context.Context, e *engine.Engine) {
		if member := p.member(); member == nil || member.ReadsSource(ctx, name) {
			source.Run(ctx, e.Control(engine.Source, name), e, e)
		}
	}
	p.addTransport(engine.Source, name, t, s, p.config.Kafka, p.config.Cluster)
}

// checkKeepsDeferring refuses a plan under which no source would come back for deferred records.
func (p *plan) checkKeepsDeferring(j *journal.Journal) error {
	deferring, err := engine.DeferringSources(j)
	for _, d := range deferring {
		same := func(s Source) bool { return s.Kafka.Topic == d.Topic && cmp.Or(s.Name, s.Kafka.Topic) == d.Name }
		if !slices.ContainsFunc(p.config.Sources, same) {
			return hop.Errorf(hop.Conflict, "source %q has deferred records in topic %q: keep its name and topic until it has read them, "+
				"which it does as their recipients' backlog is taken or discarded", d.Name, d.Topic)
		}
	}
	return err
}

func (p *plan) planSourceRecipients(at settings.Field, s Source) pattern.List {
	allowed := planPatterns(at.Key("may_send_to"), s.MaySendTo)
	refuseEmptyList(at.Key("may_send_to"), s.MaySendTo)
	switch {
	case s.To.Name == "" && s.To.Header == "":
		at.Key("to").Fail("is missing: give a recipient's name, or {header: relay-to}")
	case allowed != nil:
	case s.To.Header == "":
		allowed = pattern.List{s.To.Name}
	case p.config.isOpen():
		allowed = pattern.List{"*"}
	default:
		at.Key("may_send_to").Fail("is missing: list the recipients that the header may name")
	}
	if s.To.Name != "" {
		p.checkSourceRecipient(at.Key("to"), s.To.Name, allowed)
	}
	return allowed
}

func (p *plan) isSourceSender(name string) bool {
	return slices.ContainsFunc(p.config.Sources, func(s Source) bool { return s.From == name })
}

// checkSourceRecipient refuses a recipient that would make a dead letter of every record.
func (p *plan) checkSourceRecipient(at settings.Field, name string, allowed pattern.List) {
	checkName(at, name)
	if len(allowed) > 0 && !allowed.Match(name) {
		at.Bad(name, "is not allowed by may_send_to")
	}
	for _, route := range p.engine.Routes {
		if route.To.Match(name) {
			return
		}
	}
	at.Bad(name, "has no route")
}
