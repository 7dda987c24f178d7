package api

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

const (
	maxPullBytes = 1 << 10
	// maxAckBytes has room for a refusal of every message of a lease.
	maxAckBytes = 4 << 20
)

type leaseAnswer struct {
	Lease    string          `json:"lease"`
	Expires  *time.Time      `json:"lease_expires"`
	Messages []leasedMessage `json:"messages"`
}

type leasedMessage struct {
	hop.Envelope
	StoredAt time.Time `json:"stored_at"`
	Attempt  int       `json:"attempt"`
	// Body is nil only beside BodyURL: an empty payload is shown as "".
	Body    []byte `json:"body_base64,omitzero"`
	BodyURL string `json:"body_url,omitempty"`
}

func (p *partner) pull(x *exchange, party string) error {
	pull, err := readPull(x)
	if err != nil {
		return err
	}
	if err = p.lend(x, party, pull); errors.Is(err, errNothing) {
		return x.done(nil)
	}
	return err
}

// lend answers a pull. A cluster's home leaves the answer to an empty one to the door, which may look elsewhere.
func (p *partner) lend(x *exchange, party string, pull engine.Pull) error {
	mailbox := x.pathValue("name")
	pull.Holder = party
	if p.engine.IsOpen() {
		// There the readers of different mailboxes often go by one name.
		pull.Holder = mailbox
	}
	lease, err := p.engine.Pull(x.request.Context(), party, mailbox, pull)
	if err != nil {
		return err
	}
	defer lease.Memory.Release()
	if lease.ID = p.leaseName(lease.ID); lease.ID == "" && p.member != nil {
		return errNothing
	}
	answer := leaseAnswer{Lease: lease.ID, Messages: make([]leasedMessage, len(lease.Messages))}
	if lease.ID != "" {
		answer.Expires = new(lease.Expires.UTC())
	}
	for i, m := range lease.Messages {
		leased := leasedMessage{Envelope: m.Envelope, StoredAt: m.StoredAt.UTC(), Attempt: m.Attempt}
		switch data, inMemory := m.Payload.Bytes(); {
		case m.Payload.Size() == 0:
			leased.Body = []byte{}
		case inMemory:
			leased.Body = data
		default:
			leased.BodyURL = fmt.Sprintf("/v1/mailboxes/%s/leases/%s/%d", url.PathEscape(mailbox), url.PathEscape(lease.ID), m.Number)
		}
		answer.Messages[i] = leased
	}
	x.writeLease(answer)
	return nil
}

func readPull(x *exchange) (pull engine.Pull, err error) {
	values, err := x.query("max", "wait", "lease")
	if err != nil {
		return pull, err
	}
	if pull.Max, err = parseCount("max", values.Get("max"), defaultCount, maxCount); err != nil {
		return pull, err
	}
	if pull.Wait, err = parseDuration("wait", values.Get("wait"), 0, MaxWait); err != nil {
		return pull, err
	}
	if pull.Lease, err = parseDuration("lease", values.Get("lease"), 0, engine.MaxLease); err != nil {
		return pull, err
	}
	// Only once the body is read does net/http notice a caller who leaves, and who must get no lease.
	body, err := x.readAll("the body of a pull", maxPullBytes)
	if body = bytes.TrimSpace(body); err == nil && len(body) > 0 && json.Unmarshal(body, &struct{}{}, strictly) != nil {
		err = invalid("a pull takes no body; put max, wait and lease in the query")
	}
	return pull, err
}

type ackRequest struct {
	Lease  string            `json:"lease"`
	Refuse []engine.Refusal  `json:"refuse"`
	Later  []engine.HandBack `json:"later"`
}

func readAck(x *exchange) (ackRequest, error) {
	const form = `an acknowledgement is {"lease":"…"}, optionally with "refuse":[{"from":"…","id":"…","reason":"…"}]` +
		` and "later":[{"from":"…","id":"…","after":"5m","reason":"…"}]`
	request, err := readJSON[ackRequest](x, "an acknowledgement", maxAckBytes, form)
	if err != nil {
		return request, err
	}
	if request.Lease == "" {
		return request, invalid("the lease is missing; %s", form)
	}
	for i, refusal := range request.Refuse {
		if refusal.From == "" || refusal.ID == "" {
			return request, invalid("refusal %d lacks its from or its id; %s", i+1, form)
		}
	}
	for i, back := range request.Later {
		if back.From == "" || back.ID == "" || back.After < 0 {
			return request, invalid("entry %d of later lacks its from or its id, or has a negative after; %s", i+1, form)
		}
	}
	return request, nil
}

func (p *partner) ack(x *exchange, party string) error {
	request, err := readAck(x)
	if err != nil {
		return err
	}
	ack, err := p.engine.Ack(x.request.Context(), party, x.pathValue("name"), p.leaseID(request.Lease), request.Refuse, request.Later...)
	if err != nil {
		return err
	}
	return x.answer(http.StatusOK, ack)
}

type extendRequest struct {
	Lease string          `json:"lease"`
	For   engine.Duration `json:"for"`
}

type extendAnswer struct {
	Lease   string    `json:"lease"`
	Expires time.Time `json:"lease_expires"`
}

func readExtension(x *exchange) (extendRequest, error) {
	const form = `an extension is {"lease":"…"}, optionally with "for":"2m"`
	request, err := readJSON[extendRequest](x, "an extension", maxPullBytes, form)
	if err == nil && (request.Lease == "" || request.For < 0) {
		err = invalid("the lease is missing, or for is negative; %s", form)
	}
	return request, err
}

func (p *partner) extend(x *exchange, party string) error {
	request, err := readExtension(x)
	if err != nil {
		return err
	}
	expires, err := p.engine.Extend(x.request.Context(), party, x.pathValue("name"), p.leaseID(request.Lease), time.Duration(request.For))
	if err != nil {
		return err
	}
	return x.answer(http.StatusOK, extendAnswer{request.Lease, expires})
}

func (p *partner) leasedBody(x *exchange, party string) error {
	number, err := strconv.ParseUint(x.pathValue("number"), 10, 64)
	if err != nil {
		return notFound(x)
	}
	m, err := x.holdMessage(func() (link.Message, error) {
		patient, cancel := x.patience()
		defer cancel()
		return p.engine.Leased(x.request.Context(), patient, x.holder, party, x.pathValue("name"), p.leaseID(x.pathValue("lease")), number)
	})
	if err == nil {
		err = x.checkCaller()
	}
	if err != nil {
		return err
	}
	return x.servePayload(p.engine, &m, &p.log)
}
