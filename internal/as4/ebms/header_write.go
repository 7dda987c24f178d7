package ebms

import (
	"cmp"
	"slices"

	"github.com/relay/relay/internal/as4/xmltree"
)

// write adds the message's units to Messaging. parts stand in for those of the user message.
func (m *Message) write(messaging *xmltree.Element, parts []Part) error {
	for _, signal := range m.Signals {
		if err := signal.write(messaging.Add(eb, "SignalMessage")); err != nil {
			return err
		}
	}
	if m.User != nil {
		m.User.write(messaging.Add(eb, "UserMessage"), parts)
	}
	return nil
}

func (i Info) write(unit *xmltree.Element) {
	e := unit.Add(eb, "MessageInfo")
	e.Add(eb, "Timestamp").AddText(xmltree.FormatTime(i.Timestamp))
	e.Add(eb, "MessageId").AddText(i.ID)
	if i.RefTo != "" {
		e.Add(eb, "RefToMessageId").AddText(i.RefTo)
	}
}

func (u *UserMessage) write(e *xmltree.Element, parts []Part) {
	u.Info.write(e.Set("mpc", u.MPC))
	parties := e.Add(eb, "PartyInfo")
	u.From.write(parties.Add(eb, "From"))
	u.To.write(parties.Add(eb, "To"))
	collaboration := e.Add(eb, "CollaborationInfo")
	if u.Agreement.Value != "" {
		u.Agreement.write(collaboration.Add(eb, "AgreementRef").Set("pmode", u.PMode))
	}
	u.Service.write(collaboration.Add(eb, "Service"))
	collaboration.Add(eb, "Action").AddText(u.Action)
	collaboration.Add(eb, "ConversationId").AddText(u.ConversationID)
	writeProperties(e, "MessageProperties", u.Properties)
	if len(parts) == 0 {
		return
	}
	payloads := e.Add(eb, "PayloadInfo")
	for _, part := range parts {
		mediaType, charset := withoutCharset(part.ContentType)
		writeProperties(payloads.Add(eb, "PartInfo").Set("href", part.href), "PartProperties", slices.Concat([]Property{
			{Name: mimeTypeProperty, Value: mediaType},
			{Name: charsetProperty, Value: charset},
			{Name: compressionProperty, Value: part.compression},
		}, part.Properties))
	}
}

func (p Party) write(e *xmltree.Element) {
	for _, id := range p.IDs {
		id.write(e.Add(eb, "PartyId"))
	}
	e.Add(eb, "Role").AddText(p.Role)
}

func (t Typed) write(e *xmltree.Element) { e.Set("type", t.Type).AddText(t.Value) }

// writeProperties leaves out empty values and an empty list, which the schema forbids.
func writeProperties(parent *xmltree.Element, name string, properties []Property) {
	var list *xmltree.Element
	for _, p := range properties {
		if p.Value == "" {
			continue
		}
		if list == nil {
			list = parent.Add(eb, name)
		}
		list.Add(eb, "Property").Set("name", p.Name).Set("type", p.Type).AddText(p.Value)
	}
}

func (s *Signal) write(e *xmltree.Element) error {
	s.Info.write(e)
	if s.Pull != nil {
		e.Add(eb, "PullRequest").Set("mpc", s.Pull.MPC)
	}
	if s.Receipt != nil {
		if err := s.Receipt.write(e); err != nil {
			return err
		}
	}
	for _, reported := range s.Errors {
		reported.write(e.Add(eb, "Error"))
	}
	return nil
}

func (e *Error) write(element *xmltree.Element) {
	severity, known := "failure", codes[e.Code]
	if e.Warning {
		severity = "warning"
	}
	element.Set("errorCode", string(e.Code)).Set("severity", severity).Set("refToMessageInError", e.RefTo).
		Set("shortDescription", known.name).Set("category", known.category).Set("origin", known.origin)
	if e.Description != "" {
		addProse(element.Add(eb, "Description"), e.Description)
	}
	if e.Detail != "" {
		element.Add(eb, "ErrorDetail").AddText(xmltree.Legible(e.Detail))
	}
}

func (f *Fault) write(body *xmltree.Element) {
	e := body.Add(soap12, "Fault")
	e.Add(soap12, "Code").Add(soap12, "Value").AddText(soap12.Prefix + ":" + cmp.Or(f.Code, "Receiver"))
	addProse(e.Add(soap12, "Reason").Add(soap12, "Text"), f.Reason)
}

func addProse(e *xmltree.Element, text string) {
	e.SetIn(xmltree.XML, "lang", "en").AddText(xmltree.Legible(text))
}
