package kafka

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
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
func (s *Source) Run(ctx context.Context, control link.Control, intake link.Intake, checkpoints link.Checkpoints) {
	r := &reader{
		cluster: s.Cluster, topic: s.Topic, start: cmp.Or(s.Start, link.Earliest),
		key:     "kafka/source/" + s.Topic + "/" + s.Name,
		control: control, intake: intake, checkpoints: checkpoints,
		translate: s.request,
	}
	control.Run(ctx, r.session)
}

func (s *Source) request(_ context.Context, origin identity, records []*kgo.Record) (link.Request, error) {
	request := link.Request{Way: link.FromSource, Name: s.Name, Messages: make([]link.Submission, len(records))}
	for i, r := range records {
		request.Messages[i] = s.submission(origin, r)
	}
	return request, nil
}

// offsetID is the id of a record that brings none.
func offsetID(origin identity, r *kgo.Record) string {
	return fmt.Sprintf("kafka:%s:%d:%d", cmp.Or(origin.TopicID, r.Topic), r.Partition, r.Offset)
}

func describeRecord(r *kgo.Record) string {
	return fmt.Sprintf("the record at offset %d of %s/%d", r.Offset, r.Topic, r.Partition)
}

func (s *Source) submission(origin identity, r *kgo.Record) link.Submission {
	placeID := offsetID(origin, r)
	e := hop.Envelope{
		ID:    cmp.Or(string(header(r, s.IDHeader)), placeID),
		From:  s.From,
		To:    cmp.Or(string(header(r, s.ToHeader)), s.To),
		Group: groupOf(r.Key),
	}
	if s.GroupHeader != "" {
		e.Group = groupOf(header(r, s.GroupHeader))
	}
	readHeaders(&e, r)

	problem := e.Validate()
	code := hop.InvalidEnvelope
	if e.To == "" {
		problem, code = fmt.Errorf("no header %q names its recipient", s.ToHeader), hop.UnknownRecipient
	}
	if problem == nil {
		return link.Submission{Envelope: e, Payload: link.Bytes(r.Value)}
	}
	// The dead letter keeps what is sure to be valid, so that it can be listed and found.
	kept := hop.Envelope{ID: placeID, From: s.From, To: e.To, Group: e.Group}
	if kept.Validate() != nil {
		kept.To = ""
	}
	fault := hop.Errorf(code, "%s: %s", describeRecord(r), strings.TrimPrefix(problem.Error(), string(code)+": "))
	return link.Submission{Envelope: kept, Payload: link.Bytes(r.Value), Fault: fault}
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
