package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

const (
	// fragmentsPerTransaction bounds how much of a payload is in memory.
	fragmentsPerTransaction = 4
	// uploadsAtOnce is how many payloads go ahead of their messages together. The ledger remembers
	// some more, whose messages may come back to the siding.
	uploadsAtOnce, uploadsRemembered = 3, 8
)

// An upload is a payload that is going out in fragments. Its JSON is a stored format.
type upload struct {
	fragment
	// Number is set if the message keeps its place in the queue.
	Number uint64     `json:"number"`
	Group  string     `json:"group,omitempty"`
	Digest hop.Digest `json:"digest"`

	cutter *link.Cutter
}

func (u *upload) cutterOf(m *link.Message) *link.Cutter {
	if u.cutter == nil || !u.cutter.Cuts(m) {
		u.close()
		u.cutter = link.NewCutter(m)
	}
	return u.cutter
}

func (u *upload) close() {
	if u.cutter != nil {
		u.cutter.Close()
	}
}

// key keeps the fragments and their message in one partition, and so in order.
func (u *upload) key(m *link.Message) string { return cmp.Or(orderKey(m), u.Upload) }

// inFragments commits what Kafka lacks of m's payload, and returns the record that makes it a message.
func (s *hopWriter) inFragments(ctx context.Context, d *destination, m *link.Message) (*kgo.Record, error) {
	u := s.state.Upload
	if u == nil || u.Number != m.Number || u.Digest != m.Digest {
		s.state.leaveUpload()
		u = s.state.newUpload(m)
		u.Number = m.Number
	}
	s.state.Upload = u
	r, err := s.finish(ctx, d, m, u)
	if err == nil {
		s.state.Upload = nil
	}
	return r, err
}

// finish is inFragments for an upload that the ledger knows.
func (s *hopWriter) finish(ctx context.Context, d *destination, m *link.Message, u *upload) (*kgo.Record, error) {
	defer u.close()
	for u.Offset < m.Size {
		if err := s.sendFragments(ctx, d, m, u, m.Size); err != nil {
			return nil, err
		}
	}
	return s.assembled(d, m, u)
}

// sendFragments commits the next bytes of an upload, up to most.
func (s *hopWriter) sendFragments(ctx context.Context, d *destination, m *link.Message, u *upload, most int64) error {
	var records []*kgo.Record
	next := u.fragment
	memory := s.newExtraMemory()
	defer memory.claim.Release()
	end := u.Offset + memory.grow(min(most, s.pace.transactionBytes(), m.Size-u.Offset, fragmentsPerTransaction*d.room()))
	for len(records) < fragmentsPerTransaction && next.Offset < end {
		data, err := u.cutterOf(m).Cut(next.Offset, min(d.room(), end-next.Offset))
		if err != nil {
			return err
		}
		records = append(records, s.addressed(d, peerHead{Fragment: &next, To: m.To}, u.key(m), data))
		next.Offset += int64(len(data))
	}
	u.fragment = next
	_, err := s.way.flush(ctx, records)
	return err
}

// assembled returns the record that ends an upload.
func (s *hopWriter) assembled(d *destination, m *link.Message, u *upload) (*kgo.Record, error) {
	if err := u.cutterOf(m).Check(); err != nil {
		return nil, err
	}
	return s.addressed(d, peerHead{Envelope: &m.Envelope, Fragment: &u.fragment}, u.key(m), nil), nil
}

// sendAhead sends a portion of the payload of a message on the siding, and reports whether there was one.
// A message whose payload is all sent rejoins the queue.
func (s *peerSender) sendAhead(ctx context.Context) (sent bool, err error) {
	messages, err := s.stream.Uploads(uploadsAtOnce, s.far.MaxPayload)
	if err != nil || len(messages) == 0 {
		return false, err
	}
	s.turn++
	m := &messages[s.turn%len(messages)]
	if m.Size > s.far.MaxPayload {
		return true, s.stream.Rejoin(ctx, m)
	}
	u := s.state.touchAhead(m)
	if u.Offset < m.Size {
		err = s.sendFragments(ctx, s.destination, m, u, s.line.Portion())
	}
	if hop.CodeOf(err) == hop.Damaged || err == nil && u.Offset == m.Size {
		err = s.stream.Rejoin(ctx, m)
	}
	return true, err
}

// aheadOf returns the upload that has sent some of m's payload, or nil.
func (p *peerMark) aheadOf(m *link.Message) *upload {
	for _, u := range p.Ahead {
		if u.Digest == m.Digest && u.Group == orderKey(m) {
			return u
		}
	}
	return nil
}

func (p *peerMark) forgetAhead(u *upload) {
	p.Ahead = slices.DeleteFunc(p.Ahead, func(other *upload) bool { return other == u })
}

// touchAhead returns m's upload, which may be new, and makes it the last to be forgotten.
func (p *peerMark) touchAhead(m *link.Message) *upload {
	u := p.aheadOf(m)
	if u == nil {
		u = p.newUpload(m)
	}
	p.forgetAhead(u)
	if len(p.Ahead) == uploadsRemembered {
		p.abandon(p.Ahead[0])
		p.Ahead = p.Ahead[1:]
	}
	p.Ahead = append(p.Ahead, u)
	return u
}

func (p *peerMark) closeAhead() {
	for _, u := range p.Ahead {
		u.close()
	}
}

// uploadPrefix begins the ids of an epoch's uploads, so that a peer can drop them together when that has ended.
func uploadPrefix(epoch string) string { return epoch + "." }

func (p *peerMark) newUpload(m *link.Message) *upload {
	id := rand.Text()
	if p.Epoch != "" {
		id = uploadPrefix(p.Epoch) + id
	}
	return &upload{fragment: fragment{Upload: id}, Group: orderKey(m), Digest: m.Digest}
}

// abandon notes an upload that the peer is to be told to drop. A cluster's front has no epoch, and tells nobody.
func (p *peerMark) abandon(u *upload) {
	u.close()
	if p.Epoch != "" {
		p.Abandoned = append(p.Abandoned, u)
	}
}

// leaveUpload abandons the upload of a message that kept its place, if there is one.
func (p *peerMark) leaveUpload() {
	if p.Upload != nil {
		p.abandon(p.Upload)
		p.Upload = nil
	}
}

// abandonStrays returns the records that have the peer drop the fragments which no message wants any more.
func (s *peerSender) abandonStrays() (records []*kgo.Record) {
	var lacking []hop.Digest
	for _, u := range s.state.Ahead {
		if !s.stream.Holds(u.Digest) {
			lacking = append(lacking, u.Digest)
		}
	}
	if s.state.Upload != nil {
		lacking = append(lacking, s.state.Upload.Digest)
	}
	for _, digest := range s.peer.strays.GivenUp(lacking) {
		if s.state.Upload != nil && s.state.Upload.Digest == digest {
			s.state.leaveUpload()
		}
		for _, u := range slices.Clone(s.state.Ahead) {
			if u.Digest == digest {
				s.state.forgetAhead(u)
				s.state.abandon(u)
			}
		}
	}
	for _, u := range s.state.Abandoned {
		r := s.empty(peerHead{Abandoned: u.Upload})
		r.Key = []byte(cmp.Or(u.Group, u.Upload))
		s.destination.address(r)
		records = append(records, r)
	}
	s.state.Abandoned = nil
	return records
}
