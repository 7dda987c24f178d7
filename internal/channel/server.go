package channel

import (
	"context"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// spareRequests is how many requests of one peer are served at once, beyond its batches in flight.
const spareRequests = 4

// ServerOptions say how an end answers its peer.
type ServerOptions struct {
	// Dials says that a Dialler drives the end's sender, so that the server only receives.
	Dials bool
	// Draining, once closed, ends every wait of a pull.
	Draining <-chan struct{}
	// Heard is called when the peer has made a good request in a session, with why messages for it wait, or nil.
	Heard func(fault error)
}

// A Server answers the requests of one peer. It is safe for concurrent use.
type Server struct {
	*End
	options  ServerOptions
	sessions sessions
	slots    wake.Lock
	// attended is closed, or missing, while nothing may be sent.
	attended atomic.Pointer[<-chan struct{}]

	// gate guards the sender and all below.
	gate wake.Lock
	turn ID
	// supersede, unless nil, says that the answer with the last batch is no longer awaited.
	supersede context.CancelFunc
}

// NewServer returns a server that receives at once, and sends once Attend is called.
func NewServer(end *End, options ServerOptions) *Server {
	offer := end.offer(Push, Pull)
	offer.Dials = options.Dials
	return &Server{
		End: end, options: options, sessions: newSessions(end.config.Store.StoreID(), offer),
		slots: wake.NewSlots(offer.InFlight + spareRequests), gate: wake.NewLock(), turn: NewID(),
	}
}

// Attend lets pulls be given batches until ctx ends. It returns at once.
func (s *Server) Attend(ctx context.Context) {
	s.attended.Store(new(ctx.Done()))
	s.stirred.Fire()
}

// Heartbeat is the longest that a working dialler stays silent.
func (s *Server) Heartbeat() time.Duration { return s.config.Limits.Heartbeat }

// Close lets go of a payload that was being sent, once no pull is using it.
func (s *Server) Close() {
	if !s.options.Dials && s.gate.Acquire(context.Background()) == nil {
		defer s.gate.Unlock()
		s.sender.close()
	}
}

// Serve answers a request that the caller has authenticated as the peer's, or writes nothing and returns why not.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, op Operation) error {
	session := r.Header.Get(SessionHeader)
	if op == Negotiate {
		session = ""
	}
	terms, err := s.sessions.terms(session)
	if err != nil {
		return err
	}
	if r.ContentLength > terms.Request {
		return errTooLarge(terms.Limits)
	}
	queued, cancel := context.WithTimeout(r.Context(), terms.Timeout)
	defer cancel()
	if s.slots.Acquire(queued) != nil {
		return hop.Errorf(hop.Unavailable, "the peer has too many requests under way")
	}
	defer s.slots.Unlock()
	request, err := readBody(r.Context(), source{r.Body, r.ContentLength}, terms.Limits, s.claimPushed)
	if err != nil {
		return err
	}
	defer request.claims.release()
	if err := s.check(op, request, terms); err != nil {
		return err
	}
	// A Probe knows nothing of the peer's room.
	if op != Negotiate {
		s.heed(r.Context(), &request.Head, terms.Limits)
	}
	head, batch, err := s.answer(r.Context(), op, request, terms)
	if err != nil {
		return err
	}
	var content Frames
	if batch != nil {
		defer batch.claims.release()
		defer abortWriting(batch.awaited, w)()
		head.Batch, content = &batch.Batch, batch.takeFrames()
	}
	// The batch may hold what a reload has routed to the credential's successor. It counts as lost on the way.
	if err := link.CheckCaller(r.Context()); err != nil {
		return err
	}
	s.tellRoom(&head, terms.Limits)
	// A negotiation may be a Probe, which says nothing of whether the peer runs.
	if op != Negotiate {
		s.options.Heard(s.sender.fault())
	}
	body := Encode(head, content)
	w.Header().Set("Content-Type", ContentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body) // the dialler's next mark shows whether it arrived
	return nil
}

// abortWriting ends an answer with ctx. The function that it returns must be called before the handler ends.
func abortWriting(ctx context.Context, w http.ResponseWriter) (stop func()) {
	aborted := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(aborted)
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now()) // an embedding server may have no deadlines
	})
	return func() {
		if !prevent() {
			<-aborted
		}
	}
}

func (s *Server) check(op Operation, request *Body, terms Terms) error {
	pushes, pulls := op == Push || op == Exchange, op == Pull || op == Exchange
	switch batch := request.Batch; {
	case request.Node != s.config.Peer:
		return hop.Errorf(hop.Forbidden, "the credentials are those of peer %q, but the request is from a node named %.100q", s.config.Peer, request.Node)
	case request.Store == "":
		return invalid("the request names no store")
	case op == Negotiate && request.Terms == nil:
		return invalid("a negotiation needs terms")
	case op == Push && batch == nil:
		return invalid("a push needs a batch")
	case batch != nil && !pushes && (op != Report || !batch.opens()):
		return invalid("%s cannot carry this batch", op)
	case pulls && request.Mark == nil:
		return invalid("%s needs the dialler's mark", op)
	case pulls && terms.Dials:
		return hop.Errorf(hop.Conflict, "this node pushes to the url that it has for peer %q, and is not pulled from", s.config.Peer)
	case len(request.Messages)+len(request.Data) > 0 && !terms.carries(Push):
		return hop.Errorf(hop.Forbidden, "the agreed terms let no messages be pushed")
	}
	return nil
}

func (s *Server) answer(ctx context.Context, op Operation, request *Body, terms Terms) (head Head, batch *outgoing, err error) {
	head = s.head()
	if op == Negotiate {
		request.Terms.Dials = false
		agreed, err := agree(s.sessions.offer, *request.Terms)
		head.Terms, head.Session = &agreed, s.sessions.id(agreed)
		return head, nil, err
	}
	var mark Mark
	switch {
	case request.Batch != nil:
		mark, err = s.receiver.receive(ctx, request, terms.Limits)
	case op == Report:
		mark, err = s.receiver.report(ctx)
	default:
		mark, _, err = s.receiver.load()
	}
	if head.Mark = &mark; err != nil || op == Push || request.Mark == nil || terms.Dials {
		return head, nil, err
	}
	batch, err = s.give(ctx, op, &request.Head, &head, course{terms.Limits, terms.carries(Pull)})
	return head, batch, err
}

// give settles by the dialler's mark, and waits for a batch to answer it with. A report gets only an opening batch.
func (s *Server) give(ctx context.Context, op Operation, request, answer *Head, c course) (*outgoing, error) {
	if err := s.takeTurn(ctx, request, answer); err != nil || answer.Again {
		return nil, err
	}
	deadline := time.After(min(request.Wait, c.Heartbeat))
	for {
		stirred := s.stirred.Wait()
		batch, w, err := s.step(ctx, op, request, answer, c)
		// The dialler can confirm what it is storing only in its next request.
		if err != nil || batch != nil || answer.Again || op == Report || request.Storing != (ID{}) {
			return batch, err
		}
		s.options.Heard(s.sender.fault())
		select {
		case <-w.messages:
		case <-w.outcomes:
		case <-w.retry:
		case <-stirred:
		case <-deadline:
			return nil, nil
		case <-s.options.Draining:
			return nil, hop.Errorf(hop.Unavailable, "the node is stopping")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// takeTurn uses up the request's turn. Without turns, the delayed copy of a pull would look like a
// dialler that was rewound.
func (s *Server) takeTurn(ctx context.Context, request, answer *Head) error {
	if err := s.gate.Acquire(ctx); err != nil {
		return err
	}
	defer s.gate.Unlock()
	if answer.Again = request.Turn != s.turn; !answer.Again {
		s.turn = NewID()
		// A dialler reads an answer to its end before it asks again. One that is left unread would only hold memory.
		if s.supersede != nil {
			s.supersede()
		}
		s.stirred.Fire()
		if request.NoRoom != nil && lacksRoom(request.NoRoom) {
			s.sender.holdBack(request.NoRoom)
		}
	}
	answer.Turn = s.turn
	return nil
}

func (s *Server) step(ctx context.Context, op Operation, request, answer *Head, c course) (batch *outgoing, w wakers, err error) {
	if err := s.gate.Acquire(ctx); err != nil {
		return nil, w, err
	}
	defer s.gate.Unlock()
	defer func() {
		if batch != nil {
			batch.awaited, s.supersede = context.WithCancel(context.Background())
		}
	}()
	if answer.Turn != s.turn {
		answer.Turn, answer.Again = s.turn, true
		return nil, w, nil
	}
	if attended := s.attended.Load(); attended == nil || wake.Fired(*attended) {
		return nil, w, nil
	}
	sender, mark := s.sender, *request.Mark
	if err = sender.confirm(ctx, request.Store, mark); err == nil {
		err = sender.heedResend()
	}
	switch {
	case err != nil:
		return nil, w, err
	case sender.state == open && (sender.tip.ID == mark.Batch || sender.tip.ID == request.Storing):
	case request.Storing != ID{}:
		// The mark is about to move, so no opening batch could follow it.
		return nil, w, nil
	default:
		batch, err = sender.open(ctx, request.Store, mark, c.Limits)
		return batch, w, err
	}
	if op != Report {
		batch, err = sender.next(ctx, c)
	}
	w = sender.wakers(c)
	answer.More = batch != nil && c.InFlight > 1 && (batch.Fragment != nil || len(sender.taken) > 0 || wake.Fired(sender.Queue.Ready()) && c.carries)
	return batch, w, err
}
