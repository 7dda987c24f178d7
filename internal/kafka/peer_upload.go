package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// fragmentsPerTransaction bounds how much of a payload is in memory.
const fragmentsPerTransaction = 4

// An upload is a payload that is going out in fragments. Its JSON is a stored format.
type upload struct {
	fragment
	Number uint64     `json:"number"`
	Digest hop.Digest `json:"digest"`
}

// inFragments commits what Kafka lacks of m's payload, and returns the record that makes it a message.
func (s *hopWriter) inFragments(ctx context.Context, d *destination, m *link.Message) (*kgo.Record, error) {
	u := s.state.Upload
	if u == nil || u.Number != m.Number || u.Digest != m.Digest {
		u = &upload{fragment{Upload: rand.Text()}, m.Number, m.Digest}
	}
	s.state.Upload = u
	payload, err := m.Payload.Open(0)
	if err != nil {
		return nil, err
	}
	defer payload.Close()
	// Only a reader that starts at the first byte finds damage, which must fail the message at this end.
	if _, err := io.CopyN(io.Discard, payload, u.Offset); err != nil {
		return nil, err
	}
	// One key keeps the fragments and their message in one partition, and so in order.
	key := cmp.Or(m.Group, u.Upload)
	for u.Offset < m.Size {
		var records []*kgo.Record
		next := u.fragment
		for len(records) < fragmentsPerTransaction && next.Offset < m.Size {
			data := make([]byte, min(d.room(), m.Size-next.Offset))
			if _, err := io.ReadFull(payload, data); err != nil {
				return nil, err
			}
			records = append(records, s.addressed(d, peerHead{Fragment: &next, To: m.To}, key, data))
			next.Offset += int64(len(data))
		}
		u.fragment = next
		if _, err := s.way.flush(ctx, records); err != nil {
			return nil, err
		}
	}
	return s.addressed(d, peerHead{Envelope: &m.Envelope, Fragment: &u.fragment}, key, nil), nil
}
