package ebms

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
)

// Unpack decompresses the payloads of a verified user message and fills in User.Parts. The payloads
// come from Storage.Spool, and last until Close.
func (r *Received) Unpack(ctx context.Context) error {
	if !r.verified {
		return about(r.ID(), Errorf(Other, "the message has not been verified"))
	}
	return r.unpackAll(ctx)
}

func (r *Received) unpackAll(ctx context.Context) error {
	left := r.storage.maxPayload()
	for i := range r.parts() {
		if err := r.unpack(ctx, &r.User.Parts[i], &left); err != nil {
			return about(r.ID(), err)
		}
	}
	return nil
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
	element := r.envelope.body
	if part.href != "" {
		element = r.envelope.ids[part.href[1:]]
	}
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
