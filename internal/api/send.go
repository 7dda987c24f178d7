package api

import (
	"net/http"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/link"
)

// send takes one message. Whatever can be refused without the body is refused before it is read,
// so a client that sent Expect: 100-continue never uploads it.
func (p *partner) send(x *exchange, party string) error {
	r := x.request
	m, err := envelope.Read(r.Header)
	if err != nil {
		return err
	}
	request := link.Request{Way: link.FromParty, Messages: []link.Submission{m}}
	s := &request.Messages[0]
	s.From, s.To = party, x.pathValue("recipient")
	if err := x.readQueryInto(s); err != nil {
		return err
	}
	terms := p.engine.Terms(s.From, s.To)
	wait, err := readWait(r.Header, terms.Wait)
	if err != nil {
		return err
	}
	digests, err := envelope.ReadDigests(r.Header)
	if err != nil {
		return err
	}
	if err := validateEarly(s, &terms); err != nil {
		return err
	}
	if err := p.engine.Admissible(&s.Envelope, r.ContentLength); err != nil {
		return err
	}

	payload, release, err := p.engine.Spool(r.Context(), x, r.ContentLength)
	if err != nil {
		return err
	}
	defer release()
	s.Payload = payload
	if err := x.verify(digests, payload); err != nil {
		return err
	}
	if err := complete(s, terms.Extract); err != nil {
		return err
	}

	if wait.until == engine.WaitReply {
		return p.sendForReply(x, request, &terms, wait)
	}
	receipts, err := p.engine.Accept(r.Context(), request)
	if err != nil {
		return err
	}
	if wait.until == engine.WaitStored {
		return x.answer(http.StatusAccepted, &receipts[0])
	}
	ctx, cancel := wait.context(r)
	defer cancel()
	return x.answer(http.StatusAccepted, p.await(ctx, receipts[0], wait.until))
}

// readQueryInto takes the fields that a sender who cannot set headers may put in the URL.
func (x *exchange) readQueryInto(s *link.Submission) error {
	query, err := x.lenientQuery("id", "group", "sequence", "type")
	if err != nil || query == nil {
		return err
	}
	if query.Has("id") && query.Get("id") == "" {
		return invalid("the parameter id is empty, so a retry could not be recognised")
	}
	var sequence uint64
	if text := query.Get("sequence"); text != "" {
		if sequence, err = envelope.ParseSequence("the parameter sequence", text); err != nil {
			return err
		}
	}
	if err := merge(&s.ID, query.Get("id"), envelope.IdempotencyKey, "id"); err != nil {
		return err
	}
	if err := merge(&s.Group, query.Get("group"), envelope.Group, "group"); err != nil {
		return err
	}
	if err := merge(&s.Type, query.Get("type"), envelope.Type, "type"); err != nil {
		return err
	}
	return merge(&s.Sequence, sequence, envelope.Sequence, "sequence")
}

func merge[T comparable](field *T, fromQuery T, header, parameter string) error {
	var none T
	if *field == none {
		*field = fromQuery
	} else if fromQuery != none && fromQuery != *field {
		return invalid("the header %s and the parameter %s disagree", header, parameter)
	}
	return nil
}

// validateEarly checks the envelope as far as it is known before the body.
func validateEarly(s *link.Submission, terms *engine.Terms) error {
	known := s.Envelope
	if known.Group == "" && (terms.Group != "" || terms.Extract.Group != "") {
		known.Group = "from the agreement"
	}
	if err := known.Validate(); err != nil {
		return err
	}
	_, err := terms.Idempotent.Resolve(s.AskedIdempotent)
	return err
}

// verify checks a body that has been read against the digests of its header and its trailer.
func (x *exchange) verify(fromHeader envelope.Digests, body link.Payload) error {
	fromTrailer, err := envelope.ReadDigests(x.request.Trailer)
	if err != nil {
		return err
	}
	return append(fromHeader, fromTrailer...).Verify(body)
}
