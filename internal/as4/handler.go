package as4

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
)

// A Door is a gateway with its partners' HTTP credentials.
type Door struct {
	Gateway
	// Identify names the party whose HTTP credentials a request has, which count where the agreement has
	// neither signatures nor a password.
	Identify func(*http.Request) (string, error)
}

// Handler serves partners' requests. current returns the door that is in force, unless the node is no gateway any more.
// latest is the same, except that during a reload it already returns the new door.
func (d Door) Handler(current, latest func() (Door, bool), failures *auth.Failures) func(http.ResponseWriter, *http.Request, auth.Claimant) {
	return func(w http.ResponseWriter, request *http.Request, claimant auth.Claimant) {
		x := &exchange{Door: d, w: w, request: request, claimant: claimant, current: current, latest: latest, failures: failures}
		if err := x.serve(request.Context()); err != nil {
			x.refuse(request.Context(), refusalOf(err))
		}
	}
}

// An exchange is one request and its response.
type exchange struct {
	Door
	w        http.ResponseWriter
	request  *http.Request
	claimant auth.Claimant
	current  func() (Door, bool)
	latest   func() (Door, bool)
	failures *auth.Failures

	// id and partner are what the request claims, as far as it has been read.
	id      string
	partner *Partner
	// unproven is set once the request has made a claim, until it has proved that.
	unproven bool
	// proof is set once its header has shown who sends it.
	proof *proof
	// channel is the route that it pulls from, and owed the receipt that it has earned.
	channel *Route
	owed    *debt
}

// serve either answers, or writes nothing and returns why.
func (x *exchange) serve(ctx context.Context) error {
	if err := x.read(ctx); err != nil {
		return err
	}
	switch {
	case x.channel != nil:
		return x.lend(ctx)
	case x.owed == nil:
	case x.partner.Callback:
		if !x.payLater(ctx, x.owed) {
			return ebms.Errorf(ebms.Other, "the message is stored, but too many receipts wait to be sent; send it again for its own")
		}
	default:
		if err := x.awaitDue(ctx, x.owed, responsePatience); err != nil {
			return err
		}
		receipt, err := x.pay(ctx, x.owed, asResponse)
		if err == nil {
			x.write(http.StatusOK, receipt)
		}
		return err
	}
	x.w.WriteHeader(http.StatusAccepted)
	return nil
}

// read takes in all that the request holds, so that no wait holds a payload.
func (x *exchange) read(ctx context.Context) error {
	storage := x.storage(x.sender)
	storage.Hold = x.claimant.Hold
	r, err := ebms.Read(ctx, x.request.Header.Get("Content-Type"), x.request.Body, storage)
	if err != nil {
		return err
	}
	defer r.Close()
	x.id = r.ID()
	// A slow sender chooses when its envelope ends, so a reload may have come meanwhile.
	door, inForce := x.current()
	if !inForce {
		return errNoGateway()
	}
	x.Door = door
	x.unproven = true
	if err := x.findPartner(&r.Message); x.partner == nil {
		return err
	}
	err = x.admit(ctx, r)
	// A request that has proved nothing is counted as a failure to authenticate, and not against the partner.
	if err != nil && r.User != nil && x.proof != nil {
		x.countRefusal(x.partner, refusalOf(err))
	}
	return err
}

// admit authenticates a request, and takes its signals and its user message.
func (x *exchange) admit(ctx context.Context, r *ebms.Received) (err error) {
	if err := x.authenticate(ctx, r); err != nil {
		return err
	}
	x.unproven = false
	ctx = link.WithCaller(ctx, x.checkProofStands)
	if err := x.takeAnswers(ctx, x.partner, r); err != nil {
		return err
	}
	if r.User != nil {
		x.owed, err = x.take(ctx, x.partner, r)
	}
	return err
}

// findPartner goes by what a request claims. A signal that answers nothing known has no partner, and is no error.
func (x *exchange) findPartner(m *ebms.Message) error {
	switch pull := pullIn(m); {
	case pull != nil && m.User != nil:
		return ebms.Errorf(ebms.FeatureNotSupported, "a pull request cannot share its header with a user message")
	case pull != nil:
		if x.id, x.channel = pull.ID, x.routeOn(pull.Pull.MPC); x.channel == nil {
			return ebms.Errorf(ebms.ValueNotRecognized, "there is no channel %.200q", pull.Pull.MPC)
		}
		x.partner = x.channel.Partner
	case m.User != nil:
		if x.partner = x.partnerWith(m.User.From.IDs); x.partner == nil {
			from := m.User.From.IDs[0]
			return ebms.Errorf(ebms.ProcessingModeMismatch, "there is no agreement with the party %.200q of the type %.200q", from.Value, from.Type)
		}
	default:
		for i := range m.Signals {
			for _, id := range subjects(&m.Signals[i]) {
				if _, route, err := x.sentBy(id); err != nil {
					return err
				} else if route != nil {
					x.partner = route.Partner
					return nil
				}
			}
		}
	}
	return nil
}

// lend answers a pull request with the channel's next message, whose lease is on disk by then.
func (x *exchange) lend(ctx context.Context) error {
	// A fault that is no message's own must not use up their attempts.
	if _, err := x.security(x.partner, &ebms.Message{User: &ebms.UserMessage{}}, x.now()); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, responsePatience)
	defer cancel()
	room, err := x.engine.Memory().Transfers.Claim(waiting, x.partner.Name, engine.MessageMemory)
	if err != nil {
		return err
	}
	defer room.Release()
	if err := x.confirm(); err != nil {
		return err
	}
	for {
		m, err := x.engine.Lend(link.WithCaller(ctx, x.checkProofStands), engine.AS4, x.channel.Name, x.partner.Name, x.partner.awaited())
		if err != nil {
			return err
		}
		if m == nil {
			return ebms.Errorf(ebms.EmptyChannel, "there is no message in the channel")
		}
		wrapped, err := x.packer(x.partner).wrap(ctx, x.channel, m, asResponse)
		if err == nil {
			room.Resize(engine.MemoryOf(m))
			x.write(http.StatusOK, packedWire(wrapped.Packed))
			wrapped.close()
			return nil
		}
		result := unpackable(err)
		if result.Verdict != link.Refuse {
			return ebms.AsError(errors.New(result.Reason))
		}
		if err := x.engine.Answer(ctx, engine.Ref{From: m.From, ID: m.ID}, result); err != nil {
			return err
		}
	}
}

// refuse answers with an error, which is signed if the request claims to be a partner's.
func (x *exchange) refuse(ctx context.Context, refusal *ebms.Error) {
	reported := *refusal
	reported.RefTo = cmp.Or(x.id, refusal.RefTo)
	// With the id of a stranger's choice, a signed error could be shown to the partner as the refusal of its message.
	if x.partner != nil && x.partner.Sign && x.proof == nil {
		reported.RefTo = ""
	}
	m, status := reported.Message(x.newInfo("", x.now())), http.StatusOK
	if !refusal.Warning {
		status, m.Fault = http.StatusBadRequest, &ebms.Fault{Code: "Sender", Reason: refusal.Code.Name()}
		if refusal.Code == ebms.DeliveryFailure {
			status, m.Fault.Code = http.StatusInternalServerError, "Receiver"
		} else if refusal.Code.Temporary() {
			status, m.Fault.Code = http.StatusServiceUnavailable, "Receiver"
		}
		x.logRefusal(refusal)
	}
	var packed *ebms.Packed
	if x.partner != nil {
		packed, _ = x.packer(x.partner).pack(ctx, m, asResponse) // an error without a signature is better than none
	}
	if packed == nil {
		var err error
		if packed, err = ebms.Pack(ctx, m, ebms.Security{}, ebms.Storage{}); err != nil {
			http.Error(x.w, string(refusal.Code)+" "+refusal.Code.Name(), status)
			return
		}
	}
	defer packed.Close()
	x.write(status, packedWire(packed))
}

// logRefusal lets only a partner write to the usual log without a limit.
func (x *exchange) logRefusal(refusal *ebms.Error) {
	if x.unproven && (!refusal.Code.Temporary() || errors.Is(refusal, errCertificate)) {
		var reason error = refusal
		if x.partner != nil {
			reason = fmt.Errorf("it claims to be %s: %w", x.partner.Name, refusal)
		}
		x.failures.Note(auth.AS4, x.request, reason)
		return
	}
	level, party := zerolog.DebugLevel, ""
	if x.partner != nil && refusal != errNotYet {
		level, party = zerolog.WarnLevel, x.partner.Name
	}
	x.Log.WithLevel(level).Str("party", party).Str("id", x.id).Err(refusal).Msg("an AS4 message was refused")
}

// write leaves an answer that it cannot finish short of its length, which the partner sees.
func (x *exchange) write(status int, w wire) {
	x.w.Header().Set("Content-Type", w.contentType)
	x.w.Header().Set("Content-Length", strconv.FormatInt(w.size, 10))
	x.w.Header().Set("X-Content-Type-Options", "nosniff")
	x.w.WriteHeader(status)
	if w.data != nil {
		_, _ = x.w.Write(w.data)
		return
	}
	body := w.open()
	defer body.Close()
	_, _ = io.Copy(x.w, body)
}
