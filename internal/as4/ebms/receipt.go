package ebms

import (
	"cmp"
	"slices"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4/xmltree"
)

// A Receipt says that a user message was taken. It is plain data, so it can be stored and sent later.
type Receipt struct {
	// References make it a non-repudiation receipt: they are those of the message's signature.
	References []wssec.Reference
	// UserMessage makes it a reception-awareness receipt: it is a copy of that XML element.
	UserMessage []byte
	// Wrapped puts the copy inside the element in which phase4 expects it.
	Wrapped bool

	unreadable bool
}

// Receipt returns the receipt that a user message is due after Verify: for non-repudiation if it
// was signed, and otherwise for reception awareness.
func (r *Received) Receipt() *Receipt {
	if len(r.References) > 0 {
		return &Receipt{References: r.References}
	}
	return r.AwarenessReceipt()
}

// AwarenessReceipt returns a reception-awareness receipt for a user message, signed or not.
func (r *Received) AwarenessReceipt() *Receipt {
	return &Receipt{UserMessage: r.envelope.messaging.Child(eb, "UserMessage").Marshal()}
}

// Message returns the signal that carries the receipt. info.RefTo is the id of the user message.
func (r *Receipt) Message(info Info) *Message {
	return &Message{Signals: []Signal{{Info: info, Receipt: r}}}
}

// CheckReceipt fails with EBMS:0302 unless s acknowledges the message that was sent with this id.
// sent are its Packed.References: if there are any, the receipt must repeat exactly those digests.
// The signal's own signature is for Verify to check.
func (s *Signal) CheckReceipt(id string, sent []wssec.Reference) error {
	return about(s.ID, s.checkReceipt(id, sent))
}

func (s *Signal) checkReceipt(id string, sent []wssec.Reference) error {
	switch {
	case s.Receipt == nil:
		return Errorf(InvalidReceipt, "the signal is not a receipt")
	case s.RefTo != id:
		return Errorf(InvalidReceipt, "the receipt is for the message %q", s.RefTo)
	case len(sent) == 0:
		return s.Receipt.checkCopy(id)
	}
	got := s.Receipt.References
	for _, reference := range sent {
		if !slices.ContainsFunc(got, reference.Equal) {
			return Errorf(InvalidReceipt, "the receipt does not repeat the digest of %q", reference.URI)
		}
	}
	for _, reference := range got {
		if !slices.ContainsFunc(sent, reference.Equal) {
			return Errorf(InvalidReceipt, "the receipt has a digest of %.100q that was not sent", reference.URI)
		}
	}
	return nil
}

func (r *Receipt) checkCopy(id string) error {
	if r.UserMessage == nil {
		return nil
	}
	user, err := xmltree.Parse(r.UserMessage)
	if err != nil {
		return orCode(err, InvalidReceipt, "the receipt's copy")
	}
	if copied := user.Child(eb, "MessageInfo").Child(eb, "MessageId").Value(); cmp.Or(copied, id) != id {
		return Errorf(InvalidReceipt, "the receipt holds a copy of the message %.255q", copied)
	}
	return nil
}

// readReceipt passes over what it cannot read, which then proves nothing.
func readReceipt(e *xmltree.Element) *Receipt {
	receipt := &Receipt{}
	for part := range e.Child(ebbp, "NonRepudiationInformation").All(ebbp, "MessagePartNRInformation") {
		if reference, err := wssec.ReadReference(part.Child(wssec.DS, "Reference")); err == nil {
			receipt.References = append(receipt.References, reference)
		} else {
			receipt.unreadable = true
		}
	}
	if wrapper := e.Child(phase4, "OriginalUserMessage"); wrapper != nil {
		e, receipt.Wrapped = wrapper, true
	}
	if user := e.Child(eb, "UserMessage"); user != nil {
		receipt.UserMessage = user.Marshal()
	}
	return receipt
}

func (r *Receipt) write(signal *xmltree.Element) error {
	e := signal.Add(eb, "Receipt")
	if len(r.References) > 0 {
		list := e.Add(ebbp, "NonRepudiationInformation").Declare(wssec.DS)
		for _, reference := range r.References {
			reference.Write(list.Add(ebbp, "MessagePartNRInformation"))
		}
		return nil
	}
	user, err := xmltree.Parse(r.UserMessage)
	if err != nil {
		return orCode(err, InvalidReceipt, "a receipt needs references or a copy of the user message")
	}
	if r.Wrapped {
		e = e.Add(phase4, "OriginalUserMessage")
	}
	e.Append(user)
	return nil
}
