package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
)

// An explanation writes what "relay as4 inspect" has found.
type explanation struct{ out io.Writer }

func (e explanation) write(m *ebms.Received, in *ebms.Inspection) {
	if m.User != nil {
		kind := "User message"
		if m.User.IsTest() {
			kind += " for the test service"
		}
		e.user(kind, m.User)
	}
	for _, signal := range m.Signals {
		e.signal(signal)
	}
	if m.Routing != nil {
		e.user("RoutingInput", m.Routing)
	}
	if m.Fault != nil {
		e.heading("SOAP Fault")
		e.field(m.Fault.Code, m.Fault.Reason)
	}
	e.heading("Security")
	if m.Token != nil {
		e.field("user name", m.Token.Username, "password not checked")
	}
	if !m.Signed() {
		e.field("signature", "none")
	} else if in.Signature == nil {
		e.field("signature", "cannot be checked")
	} else {
		e.signature(in)
	}
	if in.Encryption == nil {
		e.field("encryption", "none")
	} else {
		e.field("encryption", "for "+in.Encryption.Recipient.String(), when(in.Decrypted, "decrypted"))
	}
	for _, warning := range in.Warnings {
		e.field("warning", warning)
	}
}

func (e explanation) user(kind string, u *ebms.UserMessage) {
	e.info(kind, u.Info)
	e.field("channel", u.MPC)
	e.party("from", u.From)
	e.party("to", u.To)
	e.field("agreement", typed(u.Agreement), when(u.PMode != "", "P-Mode "+u.PMode))
	e.field("service", typed(u.Service))
	e.field("action", u.Action)
	e.field("conversation", u.ConversationID)
	e.properties("property", u.Properties)
	for _, part := range u.Parts {
		var size string
		if part.Payload != nil {
			size = count(int(part.Payload.Size()), "byte", "bytes")
		}
		e.field("part", part.Location(), part.ContentType, size, when(part.Compressed, "compressed"), part.Filename)
		e.properties("  property", part.Properties)
	}
}

func (e explanation) party(label string, p ebms.Party) {
	for _, id := range p.IDs {
		e.field(label, typed(id))
	}
	e.field("  role", p.Role)
}

func (e explanation) properties(label string, properties []ebms.Property) {
	for _, p := range properties {
		e.field(label, p.Name+" = "+typed(ebms.Typed{Type: p.Type, Value: p.Value}))
	}
}

func (e explanation) signal(s ebms.Signal) {
	switch {
	case s.Receipt != nil:
		e.info("Receipt", s.Info)
		e.field("form", when(s.Receipt.References != nil, "non-repudiation"), when(s.Receipt.UserMessage != nil, "reception awareness"))
		for _, reference := range s.Receipt.References {
			e.field("received", reference.URI, fmt.Sprintf("%s %x", algorithm(reference.Method), reference.Digest))
		}
	case s.Pull != nil:
		e.info("Pull request", s.Info)
		e.field("channel", s.Pull.MPC)
	default:
		e.info("Error signal", s.Info)
	}
	for _, reported := range s.Errors {
		e.field(cmp.Or(when(reported.Warning, "warning"), "failure"), reported.Error())
		e.field("  about", reported.RefTo)
	}
}

func (e explanation) signature(in *ebms.Inspection) {
	value := "its value verifies"
	if in.Value != nil {
		value = in.Value.Error()
	}
	e.field("signature", algorithm(in.Signature.Method), value)
	e.field("signed by", in.Signature.Key.String())
	if c := in.Certificate; c != nil {
		source := cmp.Or(when(c == in.Signature.Key.Certificate, "taken from the message"), "as given")
		e.field("certificate", c.Subject.String(), "valid until "+c.NotAfter.Format(time.DateOnly), source)
	}
	for _, reference := range in.References {
		result := "matches"
		if reference.Err != nil {
			result = cmp.Or(map[ebms.Code]string{
				ebms.ExternalPayloadError: "MISSING",
				ebms.FailedDecryption:     "NOT CHECKED, being encrypted",
			}[ebms.AsError(reference.Err).Code], "DOES NOT MATCH")
		}
		e.field("reference", reference.URI, reference.Element, algorithm(reference.Method), result)
	}
}

func (e explanation) info(kind string, info ebms.Info) {
	e.heading(kind)
	e.field("id", info.ID)
	e.field("refers to", info.RefTo)
	e.field("time", when(!info.Timestamp.IsZero(), info.Timestamp.Format(time.RFC3339Nano)))
}

func (e explanation) heading(text string) { fmt.Fprintln(e.out, text) }

// field leaves out empty values, and a line that has no others.
func (e explanation) field(label string, values ...string) {
	if values = slices.DeleteFunc(values, func(v string) bool { return v == "" }); len(values) > 0 {
		say(e.out, "  %-13s %s", label, strings.Join(values, ", "))
	}
}

func typed(t ebms.Typed) string { return t.Value + when(t.Type != "", " (type "+t.Type+")") }

func algorithm(uri string) string { return uri[strings.LastIndexByte(uri, '#')+1:] }

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
