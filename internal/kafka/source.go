package kafka

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// A Source takes any producer's records from one topic, as messages from one sender.
type Source struct {
	Cluster *Cluster
	// Name is the source's stable name, under which its offsets are kept.
	Name  string
	Topic string
	// Start is where a new source begins. The default is link.Earliest.
	Start link.Edge

	From string
	// To is the recipient, or with ToHeader that of a record that lacks the header.
	To, ToHeader string
	// IDHeader and GroupHeader replace the record's offset and key. A record that lacks them
	// has the id of its offset, and no group.
	IDHeader, GroupHeader string
}

// Run reads until ctx ends.
func (s *Source) Run(ctx context.Context, control link.Control, intake link.SourceIntake, checkpoints Store) {
	r := &reader{
		cluster: s.Cluster, topic: s.Topic, start: cmp.Or(s.Start, link.Earliest),
		key:     link.SourceOffsets + s.Topic + "/" + s.Name,
		control: control, intake: intake, checkpoints: checkpoints, keepsHistory: true,
	}
	if r.start == link.Latest {
		r.firstStart = &firstStart{key: "kafka/started/" + s.Topic + "/" + s.Name, checkpoints: checkpoints}
	}
	ends := &endKeeper{source: s, intake: intake, checkpoints: checkpoints, mu: wake.NewLock()}
	r.translate = func(ctx context.Context, _ identity, records []*kgo.Record) (link.Request, error) {
		notes, err := ends.current(ctx)
		if err != nil {
			return link.Request{}, err
		}
		return s.request(r.progress, notes, records), nil
	}
	r.deferrer = &deferrer{source: s, reader: r, intake: intake, ends: ends, mu: wake.NewLock(), retention: defaultRetention}
	// A source that is paused or down shows what it has left for later too. Each session loads it anew.
	if err := r.deferrer.load(); err != nil {
		control.Down(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { ends.watch(ctx) })
	defer watching.Wait()
	defer cancel()
	control.Run(ctx, r.sessionInTurns)
}

// request has one message for each record.
func (s *Source) request(read progress, notes endNotes, records []*kgo.Record) link.Request {
	request := link.Request{Way: link.FromSource, Name: s.Name, Messages: make([]link.Submission, len(records))}
	for i, r := range records {
		request.Messages[i] = s.submission(read, r)
		request.Messages[i].WrittenAt = r.Timestamp
		request.Messages[i].Holder = notes.holderOf(read.identity, r)
	}
	return request
}

// offsetID names the place of a record.
func offsetID(origin identity, r *kgo.Record) string {
	return fmt.Sprintf("kafka:%s:%d:%d", cmp.Or(origin.TopicID, r.Topic), r.Partition, r.Offset)
}

// recordID is the id of a record that brings none.
func recordID(read progress, r *kgo.Record) string {
	id := offsetID(read.identity, r)
	if generation := read.Histories[r.Partition].generation(r); generation > 0 {
		return fmt.Sprintf("%s:%d", id, generation)
	}
	return id
}

func describeRecord(r *kgo.Record) string {
	return fmt.Sprintf("the record at offset %d of %s/%d", r.Offset, r.Topic, r.Partition)
}

func (s *Source) submission(read progress, r *kgo.Record) link.Submission {
	placeID := recordID(read, r)
	e := hop.Envelope{
		ID:    cmp.Or(string(header(r, s.IDHeader)), placeID),
		From:  s.From,
		To:    cmp.Or(string(header(r, s.ToHeader)), s.To),
		Group: groupOf(r.Key),
	}
	if s.GroupHeader != "" {
		e.Group = groupOf(header(r, s.GroupHeader))
	}
	if e.Group == "" {
		e.Lane = laneOf(r)
	}
	// A dead letter keeps only what is valid, so that it can be listed, found and retried.
	kept := e
	readHeaders(&e, r)

	problem := e.Validate()
	code := hop.InvalidEnvelope
	if e.To == "" {
		problem, code = fmt.Errorf("no header %q names its recipient", s.ToHeader), hop.UnknownRecipient
	}
	m := link.Submission{Envelope: e, Payload: link.Bytes(r.Value)}
	if problem != nil {
		// The retry keeps the producer's id if it can, so that it is known for a repeat.
		if kept.To == "" || kept.Validate() != nil {
			kept.ID, kept.To = placeID, validName(kept.To)
		}
		readHeaders(&kept, withValidHeaders(r))
		m.Envelope, m.FaultID = kept, placeID
		m.Fault = hop.Errorf(code, "%s: %s", describeRecord(r), strings.TrimPrefix(problem.Error(), string(code)+": "))
	}
	m.PlaceID = m.ID == placeID
	// A route writes each sender's own id, which is unique only together with that sender.
	if !m.PlaceID && strings.EqualFold(s.IDHeader, headerID) {
		m.Author, m.AuthorLane = groupOf(header(r, headerFrom)), laneOf(r)
	}
	return m
}

// laneOf names a record's partition, within the length of a lane.
func laneOf(r *kgo.Record) string { return fmt.Sprintf("%.244s/%d", r.Topic, r.Partition) }

// validName returns a recipient's name, or "" if it cannot be one.
func validName(to string) string {
	probe := hop.Envelope{From: "-", To: to}
	if probe.Validate() != nil {
		return ""
	}
	return to
}

// maxHeadersTried is more than the headers that an envelope can hold.
const maxHeadersTried = 256

// withValidHeaders returns a record without the headers that would make its envelope invalid.
func withValidHeaders(r *kgo.Record) *kgo.Record {
	valid := &kgo.Record{Value: r.Value}
	for _, h := range r.Headers[:min(len(r.Headers), maxHeadersTried)] {
		valid.Headers = append(valid.Headers, h)
		probe := hop.Envelope{From: "-", To: "-"}
		readHeaders(&probe, valid)
		if probe.Validate() != nil {
			valid.Headers = valid.Headers[:len(valid.Headers)-1]
		}
	}
	return valid
}

// header returns the last value under name, in any letter case.
func header(r *kgo.Record, name string) (value []byte) {
	for _, h := range r.Headers {
		if name != "" && strings.EqualFold(h.Key, name) {
			value = h.Value
		}
	}
	return value
}

// groupOf returns a key as it is, or its digest if a group cannot be called that.
func groupOf(key []byte) string {
	probe := hop.Envelope{From: "-", To: "-", Group: string(key)}
	if probe.Validate() == nil {
		return probe.Group
	}
	return fmt.Sprintf("sha-256:%x", sha256.Sum256(key))
}

var traceParentForm = regexp.MustCompile(`^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,128})?$`)

// readHeaders takes what any producer may say of its own record. Who sent it is not among that.
func readHeaders(e *hop.Envelope, r *kgo.Record) {
	set := func(attributes *map[string]string, name, value string) {
		if *attributes == nil {
			*attributes = map[string]string{}
		}
		(*attributes)[name] = value
	}
	for _, h := range r.Headers {
		text := func() string { return strings.Trim(string(h.Value), " \t") }
		switch name := strings.ToLower(h.Key); name {
		case headerContentType:
			e.ContentType = text()
		case headerContentEncoding:
			e.ContentEncoding = text()
		case headerConversation:
			e.Conversation = text()
		case headerInReplyTo:
			e.InReplyTo = text()
		case headerType:
			e.Type = text()
		case headerTraceParent:
			e.TraceParent = text()
		case headerTraceState:
			e.TraceState = text()
		default:
			if property, ok := strings.CutPrefix(name, propertyPrefix); ok {
				set(&e.Properties, property, string(h.Value))
			} else if attribute, ok := strings.CutPrefix(name, cloudEventPrefix); ok {
				set(&e.CloudEvent, attribute, string(h.Value))
			}
		}
	}
	// A broken trace is no reason to fail a message.
	if !traceParentForm.MatchString(e.TraceParent) {
		e.TraceParent, e.TraceState = "", ""
	} else if probe := (hop.Envelope{From: "-", To: "-", TraceState: e.TraceState}); probe.Validate() != nil {
		e.TraceState = ""
	}
	if r.Value == nil {
		set(&e.Properties, "kafka-tombstone", "true")
	}
}
