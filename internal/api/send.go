package api

import (
	"net/http"

	"github.com/relay/relay/hop"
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
	if err := ValidateEarly(s, &terms); err != nil {
		return err
	}
	if err := p.engine.Admissible(&s.Envelope, r.ContentLength); err != nil {
		return err
	}
	s.ReplyWanted = wait.until == engine.WaitReply
	receipt, expectation, err := p.accept(x, request, digests, &terms)
	switch {
	case err != nil:
		return err
	case wait.until == engine.WaitStored:
		return x.answer(http.StatusAccepted, receipt)
	}
	ctx, cancel := p.beginWait(x, party, wait)
	defer cancel()
	if expectation != nil {
		return p.answerWithReply(ctx, x, *receipt, expectation)
	}
	return x.answer(http.StatusAccepted, p.await(ctx, x, *receipt, wait.until))
}

// accept reads the body of a request's one message and stores it, so that no wait holds a payload.
// If the message wants a reply, the caller must close the expectation.
func (p *partner) accept(x *exchange, request link.Request, digests envelope.Digests, terms *engine.Terms) (*hop.Receipt, *engine.Expectation, error) {
	ctx, s := x.request.Context(), &request.Messages[0]
	payload, release, err := p.engine.SpoolFrom(ctx, s.From, x, x.request.ContentLength)
	if err != nil {
		return nil, nil, err
	}
	defer release()
	s.Payload = payload
	if err := x.verify(digests, payload); err != nil {
		return nil, nil, err
	}
	if err := Complete(s, terms.Extract); err != nil {
		return nil, nil, err
	}
	var expectation *engine.Expectation
	if s.ReplyWanted {
		fillID(s, terms)
		expectation = p.engine.ExpectReply(engine.Ref{From: s.From, ID: s.ID})
	}
	receipts, err := p.engine.Accept(ctx, request)
	if err != nil {
		if expectation != nil {
			expectation.Close(false)
		}
		return nil, nil, err
	}
	return &receipts[0], expectation, nil
}

// readQueryInto takes the fields that a sender who cannot set headers may put in the URL.
func (x *exchange) readQueryInto(s *link.Submission) error {
	query, err := x.lenientQuery("id", "group", "sequence", "type")
	if err != nil || query == nil {
		return err
	}
	if err := refuseMisspelt(query, x.request.Header); err != nil {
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

// ValidateEarly checks the envelope as far as it is known before the body.
func ValidateEarly(s *link.Submission, terms *engine.Terms) error {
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
