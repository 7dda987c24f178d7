package ebms

import (
	"context"
	"crypto/x509"
	"io"

	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4/xmltree"
)

// Security says how to protect a message. The zero value adds nothing.
type Security struct {
	// Signer signs the header, the Body and every attachment.
	Signer *wssec.KeyPair
	// Recipient is whom the payloads are encrypted for. A message without any is not encrypted.
	Recipient *x509.Certificate
	// KeyReference is how the message names both certificates.
	KeyReference wssec.KeyReference
	// Token authorises a pull request.
	Token *wssec.UsernameToken
}

func (p *packer) secure(ctx context.Context, s Security) error {
	if s.Token != nil {
		s.Token.Write(p.addSecurityHeader().SetIn(soap12, "role", authorizationRole))
	}
	encrypt := s.Recipient != nil && (len(p.attachments) > 0 || p.hasBodyPayload)
	if s.Signer == nil && !encrypt {
		return nil
	}
	header := p.addSecurityHeader()
	if s.Signer != nil {
		if err := p.digest(ctx); err != nil {
			return err
		}
	}
	// A receiver undoes the header's steps from the top, so encryption stands before the signature.
	if encrypt {
		if err := p.encrypt(ctx, header, s); err != nil {
			return err
		}
	}
	if s.Signer == nil {
		return nil
	}
	return orCode(wssec.Sign(header, p.References, s.Signer, s.KeyReference), PolicyNoncompliance, "signing")
}

func (p *packer) addSecurityHeader() *xmltree.Element {
	return p.header.Add(wssec.WSSE, "Security").SetIn(soap12, "mustUnderstand", "true")
}

func (p *packer) digest(ctx context.Context) error {
	p.References = []wssec.Reference{wssec.DigestElement(p.messaging, "messaging-"+p.stem), wssec.DigestElement(p.body, "body-"+p.stem)}
	for _, a := range p.attachments {
		err := p.storage.withContent(ctx, a.content, func(r io.Reader) error {
			reference, err := wssec.DigestAttachment(a.id, a.contentType, r)
			p.References = append(p.References, reference)
			return err
		})
		if err != nil {
			return orCode(err, ValueInconsistent, "an XML part can be signed only if it is well formed or compressed")
		}
	}
	return nil
}

func (p *packer) encrypt(ctx context.Context, header *xmltree.Element, s Security) error {
	encrypter, err := wssec.NewEncrypter(header, s.Recipient, s.KeyReference)
	if err != nil {
		return orCode(err, PolicyNoncompliance, "encrypting")
	}
	if p.hasBodyPayload {
		encrypter.SealContent(p.body)
	}
	for _, a := range p.attachments {
		size := a.content.Size()
		err := p.storage.withContent(ctx, a.content, func(plain io.Reader) (err error) {
			sealed := encrypter.SealAttachment(a.id, a.contentType, plain, size)
			a.contentType = binaryType
			a.content, err = p.storage.keep(ctx, sealed, size+wssec.Overhead)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
