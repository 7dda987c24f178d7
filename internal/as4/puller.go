package as4

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"time"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/wake"
)

// A Pull is a partner's channel that this node reads.
type Pull struct {
	Partner *Partner
	Channel string
	// Every is the pause after the channel was found empty.
	Every time.Duration
}

type puller struct {
	Gateway
	Pull
	caller caller
}

// RunPull reads a channel, one message at a time, until ctx ends. An exchange under way goes on until calls ends.
func (g Gateway) RunPull(ctx, calls context.Context, pull Pull, control link.Control) {
	p := puller{g, pull, g.packer(pull.Partner).dial(ctx)}
	defer p.caller.client.Close()
	control.Run(ctx, func(ctx context.Context) error {
		for ctx.Err() == nil {
			found, err := p.pullOnce(calls)
			if err != nil {
				return err
			}
			if control.Up(); !found {
				wake.Sleep(ctx, pull.Every, nil)
			}
		}
		return nil
	})
}

// A catch is what one pull request got.
type catch struct {
	// id is that of the user message, if there was one. It is owed a receipt, or was refused.
	id      string
	owed    *debt
	refusal *ebms.Error
	// proven says that the message's header has met the agreed security.
	proven bool
}

func (p puller) pullOnce(ctx context.Context) (found bool, err error) {
	got, err := p.request(ctx)
	switch {
	case err != nil || got.id == "":
		return false, err
	// A message that gets no signal is offered again. One whose header does not verify gets none, since its id
	// may be anybody's choice, and a certificate that is missing here would fail the whole channel.
	case got.refusal != nil && (!got.proven || got.refusal.Code.Temporary() || got.refusal.Code == ebms.MimeInconsistency):
		return true, got.refusal
	case got.refusal != nil:
		p.Log.Warn().Str("party", p.Partner.Name).Str("id", got.id).Err(got.refusal).Msg("an AS4 message was refused")
		return true, p.caller.report(ctx, got.id, got.refusal)
	case got.owed.until == engine.WaitStored:
		return true, p.sendReceipt(ctx, p.caller, got.owed)
	}
	// Without room for its receipt the message is offered again. Pausing for that would hold up the channel's other recipients.
	p.payLater(ctx, got.owed)
	return true, nil
}

func (p puller) request(ctx context.Context) (got catch, err error) {
	request := &ebms.Message{Signals: []ebms.Signal{{Info: p.newInfo("", p.now()), Pull: &ebms.PullRequest{MPC: p.Channel}}}}
	packed, err := p.caller.pack(ctx, request, asRequest)
	if err != nil {
		return got, err
	}
	defer packed.Close()
	result := p.caller.call(ctx, packedWire(packed), func(r *ebms.Received, byStatus link.Result) link.Result {
		if r.User != nil {
			got = p.receive(ctx, r)
		} else if result, failed := judgeErrors(&r.Message, byStatus); failed {
			return result
		}
		return link.Result{Verdict: link.Done}
	})
	if result.Verdict != link.Done {
		return got, errors.New(cmp.Or(result.Reason, "the answer to a pull request is empty"))
	}
	return got, nil
}

func (p puller) receive(ctx context.Context, r *ebms.Received) catch {
	got := catch{id: r.User.ID}
	policy := p.policy(p.Partner, p.now())
	policy.HeaderVerified = func(*x509.Certificate) error {
		got.proven = true
		return nil
	}
	err := r.Verify(ctx, policy)
	if err == nil {
		// A receipt that rides on a message is no reason to refuse the message.
		if err := p.takeAnswers(ctx, p.Partner, r); err != nil {
			p.Log.Warn().Str("party", p.Partner.Name).Err(err).Msg("a signal in a pulled AS4 message was not taken")
		}
		got.owed, err = p.take(ctx, p.Partner, r)
	}
	if err != nil {
		got.refusal = refusalOf(err)
		p.countRefusal(p.Partner, got.refusal)
	}
	return got
}
