package as4

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/engine"
)

// domain ends every id that this gateway makes. Many gateways know repeats by MessageId alone, so it
// comes from the PartyId, which no other sender has.
func (s *Settings) domain() string {
	sum := sha256.Sum256([]byte(s.ID.Type + "\x00" + s.ID.Value))
	return fmt.Sprintf("@%x.relay", sum[:8])
}

func (s *Settings) newInfo(refTo string, now time.Time) ebms.Info {
	return ebms.Info{ID: uuid.NewString() + s.domain(), RefTo: refTo, Timestamp: now}
}

// useMark comes before a message's Use. No escaped text holds it.
const useMark = "__"

// messageID returns a message's MessageId, and whether refOf can undo it. It can unless the id is very long.
// crossed is how often the message has gone from gateway to gateway before.
func (s *Settings) messageID(ref engine.Ref, use string, crossed int) (id string, reversible bool) {
	if use != "" {
		use = useMark + use
	}
	id = escape(ref.From, false) + "." + escape(ref.ID, true) + use + s.domain()
	if len(id) <= ebms.MaxID {
		return id, true
	}
	id = fmt.Sprintf("%x", sha256.Sum256([]byte(ref.Text())))
	if crossed > 0 {
		id += countMark + strconv.Itoa(crossed)
	}
	return id + use + s.domain(), false
}

// refOf returns the message to which this gateway gives a MessageId. Of a hash it can tell only the use.
func (s *Settings) refOf(messageID string) (ref engine.Ref, use string, ok bool) {
	left, _, _ := strings.Cut(messageID, "@")
	left, use, _ = strings.Cut(left, useMark)
	from, id, _ := strings.Cut(left, ".")
	// What cannot be unescaped comes out empty, and fails the comparison.
	ref = engine.Ref{From: unescape(from), ID: unescape(id)}
	again, reversible := s.messageID(ref, use, 0)
	return ref, use, reversible && again == messageID && ref.From != "" && ref.ID != ""
}

// meantBy is refOf that also finds the message for which a hash stands.
func (g Gateway) meantBy(messageID string) (ref engine.Ref, use string, ours bool, err error) {
	ref, use, ours = g.refOf(messageID)
	if !ours && messageID != "" {
		ref, ours, err = g.engine.Meant(messageID)
	}
	return ref, use, ours, err
}

// SenderOf returns the name that a MessageId holds, if the partner is a Relay and the id has the form of its own.
// The partner passes an answer to that id on to that name.
func (p *Partner) SenderOf(messageID string) (name string, found bool) {
	theirs := Settings{ID: p.ID}
	ref, _, found := theirs.refOf(messageID)
	return ref.From, found
}

// escape leaves what the left side of an RFC 5322 id may hold, and writes every other byte as _XX.
func escape(text string, keepDots bool) string {
	var escaped strings.Builder
	for i, c := range []byte(text) {
		innerDot := c == '.' && keepDots && i > 0 && i < len(text)-1 && text[i-1] != '.'
		if innerDot || c == '-' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' {
			escaped.WriteByte(c)
		} else {
			fmt.Fprintf(&escaped, "_%02X", c)
		}
	}
	return escaped.String()
}

// unescape undoes escape, or returns "".
func unescape(escaped string) string {
	text, _ := url.PathUnescape(strings.ReplaceAll(escaped, "_", "%"))
	return text
}
