package ebms

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4/xmltree"
)

// Unpack decompresses the payloads of a verified user message and fills in User.Parts. The payloads
// come from Storage.Spool, and last until Close.
func (r *Received) Unpack(ctx context.Context) error {
	if !r.verified {
		return about(r.ID(), Errorf(Other, "the message has not been verified"))
	}
	return r.unpackAll(ctx)
}

// checkListed refuses a message that would be acknowledged without a payload that it is meant to carry.
// ebMS has other attachments that the header does not list passed over, such as one that a proxy adds.
func (r *Received) checkListed() error {
	listed := map[string]bool{}
	inBody := map[*xmltree.Element]bool{}
	for _, part := range r.parts() {
		if part.InBody {
			inBody[r.elementOf(part)] = true
		} else {
			listed[part.ContentID] = true
		}
	}
	for _, reference := range r.References {
		if id, attached := wssec.ContentID(reference.URI); attached && !listed[id] {
			return Errorf(ValueInconsistent, "PayloadInfo does not list the signed part %.100q", reference.URI)
		}
	}
	if len(r.parts()) == 0 && len(r.mime.attachments) > 0 {
		return Errorf(ValueInconsistent, "PayloadInfo does not list any of the attachments")
	}
	for child := range r.envelope.body.Elements() {
		if !inBody[r.envelope.body] && !holdsAny(child, inBody) && !child.Is(r.envelope.soap, "Fault") {
			return Errorf(ValueInconsistent, "PayloadInfo does not list the %.64s in the Body", child.Local)
		}
	}
	return nil
}

func holdsAny(parent *xmltree.Element, elements map[*xmltree.Element]bool) bool {
	for element := range elements {
		if element == parent || element.Within(parent) {
			return true
		}
	}
	return false
}

// elementOf returns what a part in the Body refers to, or nil.
func (r *Received) elementOf(part Part) *xmltree.Element {
	if part.href == "" {
		return r.envelope.body
	}
	return r.envelope.ids[part.href[1:]]
}

func (r *Received) unpackAll(ctx context.Context) error {
	left := r.storage.maxPayload()
	for i := range r.parts() {
		if err := r.unpack(ctx, &r.User.Parts[i], &left); err != nil {
			return about(r.ID(), err)
		}
	}
	if r.User == nil {
		return nil
	}
	return about(r.ID(), r.checkListed())
}

func (r *Received) unpack(ctx context.Context, part *Part, left *int64) (err error) {
	if part.Compressed && (part.InBody || !strings.EqualFold(part.compression, gzipType)) {
		return Errorf(ValueInconsistent, "the part %.100q cannot have the CompressionType %.64q", part.href, part.compression)
	}
	if part.InBody {
		err = r.unpackBody(ctx, part)
	} else {
		attached := r.mime.attachments[part.ContentID]
		part.Filename = attached.filename
		if part.Compressed {
			part.ContentType = cmp.Or(part.ContentType, binaryType)
			part.Payload, err = r.storage.decompress(ctx, attached.content, left)
			return err
		}
		part.ContentType, part.Payload = cmp.Or(part.ContentType, attached.contentType, binaryType), attached.content
	}
	if err != nil {
		return err
	}
	if *left -= part.Payload.Size(); *left < 0 {
		return errTooLarge(r.storage.maxPayload())
	}
	return nil
}

func (r *Received) unpackBody(ctx context.Context, part *Part) (err error) {
	element := r.elementOf(*part)
	if element == r.envelope.body {
		children := slices.Collect(element.Elements())
		if len(children) != 1 {
			return Errorf(ValueInconsistent, "a payload is said to be in the Body, which holds %d elements", len(children))
		}
		element = children[0]
	}
	if !element.Within(r.envelope.body) {
		return Errorf(ExternalPayloadError, "the Body holds no element %.100q", part.href)
	}
	data := element.Marshal()
	// Whatever encoding the envelope had, this is now UTF-8, as XML is by default.
	part.ContentType, _ = withoutCharset(cmp.Or(part.ContentType, xmlType))
	part.Payload, err = r.storage.keep(ctx, bytes.NewReader(data), int64(len(data)))
	return err
}
