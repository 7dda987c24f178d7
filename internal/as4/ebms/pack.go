package ebms

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4/xmltree"
	"github.com/relay/relay/internal/link"
)

// Pack compresses, signs and encrypts a message, as SOAP 1.2. It does not change m. Unless it
// fails, the caller must Close the result; the payloads in m must last until then.
//
// The same message always gets the same digests: only what encryption adds is random.
func Pack(ctx context.Context, m *Message, security Security, storage Storage) (*Packed, error) {
	p := &packer{Packed: &Packed{storage: held{Storage: storage}}}
	if err := p.pack(ctx, m, security); err != nil {
		p.Close()
		return nil, about(m.ID(), err)
	}
	return p.Packed, nil
}

type packer struct {
	*Packed
	// stem makes the ids within a message its own, and the same each time.
	stem                    string
	header, messaging, body *xmltree.Element
	attachments             []*attachment
	hasBodyPayload          bool
}

func (p *packer) pack(ctx context.Context, m *Message, security Security) error {
	sum := sha256.Sum256([]byte(m.ID()))
	p.stem = fmt.Sprintf("%x", sum[:12])
	root := xmltree.New(soap12, "Envelope")
	p.header, p.body = root.Add(soap12, "Header"), root.Add(soap12, "Body")
	p.messaging = xmltree.New(eb, "Messaging").SetIn(soap12, "mustUnderstand", "true")
	var parts []Part
	if m.User != nil {
		parts = slices.Clone(m.User.Parts)
	}
	for i := range parts {
		if err := p.addPart(ctx, &parts[i], i+1); err != nil {
			return err
		}
	}
	if m.Fault != nil {
		m.Fault.write(p.body)
	}
	if p.hasBodyPayload {
		if err := checkEnvelope(root.Marshal()); err != nil {
			return err
		}
	}
	if err := m.write(p.messaging, parts); err != nil {
		return err
	}
	// What this side would refuse to read, it does not send.
	if _, err := (&envelope{soap: soap12, messaging: p.messaging}).message(); err != nil {
		return err
	}
	if err := p.messaging.CheckText(); err != nil {
		return orCode(err, ValueInconsistent, "the header")
	}
	if err := p.secure(ctx, security); err != nil {
		return err
	}
	p.header.Append(p.messaging)
	if p.Envelope = root.Marshal(); len(p.Envelope) > MaxEnvelope {
		return Errorf(ValueInconsistent, "the envelope would be larger than %d bytes", MaxEnvelope)
	}
	p.frame(p.attachments)
	return nil
}

// checkEnvelope finds a payload that is within the limits by itself, but not once it is in the Body.
func checkEnvelope(data []byte) error {
	_, err := xmltree.Parse(data)
	return orCode(err, ValueInconsistent, "the payload for the Body")
}

func (p *packer) addPart(ctx context.Context, part *Part, number int) (err error) {
	part.href, part.compression = "", ""
	part.dropDefinedProperties()
	if part.Payload == nil || strings.ContainsFunc(part.ContentType, unicode.IsControl) {
		return Errorf(ValueInconsistent, "part %d has no payload, or a control character in its content type", number)
	}
	if part.InBody {
		return p.addBodyPayload(part)
	}
	id := cmp.Or(part.ContentID, fmt.Sprintf("part%d.%s@relay", number, p.stem))
	if id != BareID(id) || strings.ContainsFunc(id, unicode.IsControl) {
		return Errorf(ValueInconsistent, "the Content-ID %.100q does not fit a MIME header", id)
	}
	part.href, part.ContentType = wssec.ContentURL(id), cmp.Or(part.ContentType, binaryType)
	attached := &attachment{id: id, contentType: part.ContentType, filename: part.Filename, content: part.Payload}
	p.attachments = append(p.attachments, attached)
	if part.Compressed {
		part.compression, attached.contentType = gzipType, gzipType
		attached.content, err = p.storage.compress(ctx, part.Payload)
	}
	return err
}

func (p *packer) addBodyPayload(part *Part) error {
	if part.Payload.Size() > MaxEnvelope {
		return Errorf(ValueInconsistent, "a payload in the Body may have at most %d bytes", MaxEnvelope)
	}
	data, err := link.ReadAll(part.Payload)
	if err != nil {
		return errStorage(err)
	}
	element, err := xmltree.Parse(data)
	if err != nil {
		return orCode(err, ValueInconsistent, "the payload for the Body")
	}
	p.body.Append(element)
	p.hasBodyPayload = true
	part.ContentType, _ = withoutCharset(part.ContentType)
	return nil
}
