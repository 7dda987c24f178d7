package ebms

import "github.com/relay/relay/internal/link"

// Limits of a message, beside those of package xmltree and Storage.MaxPayload.
const (
	// MaxEnvelope is the size of the SOAP envelope, with any payload in its Body.
	MaxEnvelope = link.MaxInline
	// MaxParts is the number of payloads, and of attachments.
	MaxParts = 100
	// MaxPartHeaders is the length of a part's MIME headers with any preamble, give or take a read buffer.
	MaxPartHeaders = 32 << 10
	// MaxSignals is the number of signals in one header.
	MaxSignals = 100
	// MaxID is the length in bytes of a message's id.
	MaxID = 255
	// DefaultMaxPayload stands in for a Storage.MaxPayload of zero.
	DefaultMaxPayload = 1 << 30
)
