package ebms

import (
	"cmp"
	"strings"
	"time"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4/xmltree"
)

// The part properties that AS4 defines.
const (
	mimeTypeProperty    = "MimeType"
	charsetProperty     = "CharacterSet"
	compressionProperty = "CompressionType"
)

// headerReader keeps the first fault that it meets. It minds neither the order of elements nor
// those that it does not know, since gateways differ from the schema in both.
type headerReader struct{ err error }

func (e *envelope) message() (Message, error) {
	m := Message{Fault: e.fault()}
	if e.messaging == nil {
		if m.Fault != nil {
			return m, Errorf(InvalidHeader, "a SOAP Fault without an ebMS header: %.64s: %.300s", m.Fault.Code, m.Fault.Reason).because(m.Fault)
		}
		return m, Errorf(InvalidHeader, "the envelope has no ebMS 3.0 Messaging header")
	}
	var r headerReader
	if user := r.optional(e.messaging, "UserMessage"); user != nil {
		m.User = r.user(user)
	}
	for signal := range e.messaging.All(eb, "SignalMessage") {
		m.Signals = append(m.Signals, r.signal(signal))
	}
	if len(m.Signals) > MaxSignals {
		r.fail("the header has more than %d signals", MaxSignals)
	} else if m.User == nil && m.Signals == nil {
		r.fail("Messaging holds no message")
	}
	if user := cmp.Or(e.routing.Child(multihop, "UserMessage"), e.routing.Child(multihopVariant, "UserMessage")); user != nil {
		// Most of it is optional, and nothing depends on it.
		m.Routing = new(headerReader).user(user)
	}
	return m, about(m.ID(), r.err)
}

func (r *headerReader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = Errorf(InvalidHeader, format, args...)
	}
}

func (r *headerReader) optional(parent *xmltree.Element, name string) (found *xmltree.Element) {
	for child := range parent.All(eb, name) {
		if found != nil {
			r.fail("%s has more than one %s", parent.Local, name)
			break
		}
		found = child
	}
	return found
}

func (r *headerReader) required(parent *xmltree.Element, name string) *xmltree.Element {
	found := r.optional(parent, name)
	if found == nil && parent != nil {
		r.fail("%s has no %s", parent.Local, name)
	}
	return found
}

func (r *headerReader) value(e *xmltree.Element) string {
	value := e.Value()
	if value == "" && e != nil {
		r.fail("%s is empty", e.Local)
	}
	return value
}

func (r *headerReader) id(e *xmltree.Element) string {
	if len(e.Value()) > MaxID {
		r.fail("%s is longer than %d bytes", e.Local, MaxID)
		return ""
	}
	return e.Value()
}

func (r *headerReader) info(unit *xmltree.Element) Info {
	e := r.required(unit, "MessageInfo")
	info := Info{ID: r.id(r.required(e, "MessageId")), RefTo: r.id(r.optional(e, "RefToMessageId"))}
	if info.ID == "" {
		r.fail("MessageId is empty")
	}
	var err error
	if info.Timestamp, err = xmltree.ParseTime(r.required(e, "Timestamp").Value()); err != nil {
		info.Timestamp = time.Time{}
		r.fail("Timestamp is not a date and time")
	}
	return info
}

func (r *headerReader) user(e *xmltree.Element) *UserMessage {
	u := &UserMessage{Info: r.info(e), MPC: e.Attr("mpc")}
	parties := r.required(e, "PartyInfo")
	u.From, u.To = r.party(r.required(parties, "From")), r.party(r.required(parties, "To"))
	collaboration := r.required(e, "CollaborationInfo")
	agreement, service := r.optional(collaboration, "AgreementRef"), r.required(collaboration, "Service")
	u.Agreement, u.PMode = Typed{agreement.Attr("type"), agreement.Value()}, agreement.Attr("pmode")
	u.Service = Typed{service.Attr("type"), r.value(service)}
	u.Action = r.value(r.required(collaboration, "Action"))
	u.ConversationID = r.required(collaboration, "ConversationId").Value()
	u.Properties = r.properties(r.optional(e, "MessageProperties"))
	listed := map[string]bool{}
	for info := range r.optional(e, "PayloadInfo").All(eb, "PartInfo") {
		part := r.part(info)
		name := cmp.Or(part.ContentID, part.href)
		if listed[name] {
			r.fail("PayloadInfo lists the part %.100q twice", part.href)
		}
		listed[name] = true
		u.Parts = append(u.Parts, part)
	}
	if len(u.Parts) > MaxParts {
		r.fail("PayloadInfo lists more than %d parts", MaxParts)
	}
	return u
}

func (r *headerReader) party(e *xmltree.Element) Party {
	var party Party
	for id := range e.All(eb, "PartyId") {
		party.IDs = append(party.IDs, Typed{id.Attr("type"), r.value(id)})
	}
	if party.IDs == nil {
		r.required(e, "PartyId")
	}
	party.Role = r.required(e, "Role").Value()
	return party
}

func (r *headerReader) properties(e *xmltree.Element) (list []Property) {
	for p := range e.All(eb, "Property") {
		if p.Attr("name") == "" {
			r.fail("a Property has no name")
		}
		list = append(list, Property{p.Attr("name"), p.Attr("type"), p.Value()})
	}
	return list
}

func (r *headerReader) part(e *xmltree.Element) Part {
	part := Part{href: e.Attr("href")}
	part.ContentID, _ = wssec.ContentID(part.href)
	part.InBody = part.href == "" || part.href[0] == '#'
	var charset string
	for _, p := range r.properties(r.optional(e, "PartProperties")) {
		switch p.Name {
		case mimeTypeProperty:
			part.ContentType = p.Value
		case charsetProperty:
			charset = p.Value
		case compressionProperty:
			part.compression, part.Compressed = p.Value, p.Value != ""
		default:
			part.Properties = append(part.Properties, p)
		}
	}
	part.ContentType = withCharset(part.ContentType, charset)
	return part
}

func (r *headerReader) signal(e *xmltree.Element) Signal {
	s := Signal{Info: r.info(e)}
	if receipt := r.optional(e, "Receipt"); receipt != nil {
		if s.Receipt = readReceipt(receipt); s.RefTo == "" {
			r.fail("a Receipt has no RefToMessageId")
		}
	}
	if pull := r.optional(e, "PullRequest"); pull != nil {
		s.Pull = &PullRequest{MPC: cmp.Or(pull.Attr("mpc"), DefaultMPC)}
	}
	for reported := range e.All(eb, "Error") {
		code := reported.Attr("errorCode")
		if len(code) == len("0000") {
			code = "EBMS:" + code
		}
		s.Errors = append(s.Errors, &Error{
			Code:        Code(code),
			Warning:     strings.EqualFold(reported.Attr("severity"), "warning"),
			RefTo:       cmp.Or(reported.Attr("refToMessageInError"), s.RefTo),
			Description: reported.Child(eb, "Description").Value(),
			Detail:      reported.Child(eb, "ErrorDetail").Value(),
		})
	}
	if s.Receipt == nil && s.Pull == nil && s.Errors == nil {
		r.fail("a SignalMessage holds no Receipt, PullRequest or Error")
	}
	return s
}
