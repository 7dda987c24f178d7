package channel

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/wake"
)

const maxProblem = 16 << 10

// A Remote is the server that a Dialler calls.
type Remote struct {
	// URL is what comes before Path.
	URL *url.URL
	// Token, if set, is sent as a bearer token.
	Token string
	// Transport is called directly, so no redirect is followed.
	Transport http.RoundTripper
}

// A Dialler makes an end's requests. One goroutine may push while another pulls; an exchange is both.
type Dialler struct {
	*End
	remote Remote

	negotiating wake.Lock
	session     atomic.Pointer[session]
	// sessionEnded fires when the server no longer knows the session.
	sessionEnded wake.Signal
	// unsure says that the server may have restarted, and so is to be asked for its mark.
	unsure atomic.Bool

	puller puller
}

type session struct {
	id string
	Terms
}

func (s *session) course() course { return course{s.Limits, s.carries(Push)} }

// NewDialler calls nobody yet.
func NewDialler(end *End, remote Remote) *Dialler {
	return &Dialler{End: end, remote: remote, negotiating: wake.NewLock()}
}

// negotiate returns the session, and asks for one if there is none.
func (d *Dialler) negotiate(ctx context.Context) (*session, error) {
	if err := d.negotiating.Acquire(ctx); err != nil {
		return nil, err
	}
	defer d.negotiating.Unlock()
	if s := d.session.Load(); s != nil {
		return s, nil
	}
	head, offer := d.head(), d.offer(Pull, Push)
	head.Terms = &offer
	answer, err := d.call(ctx, &session{Terms: offer}, Negotiate, head, nil)
	if err != nil {
		return nil, err
	}
	// The server's word cannot raise this end's own limits.
	agreed, err := agree(offer, *answer.Terms)
	if err != nil {
		return nil, err
	}
	s := &session{answer.Session, agreed}
	d.session.Store(s)
	return s, nil
}

// call makes one request. The answer has terms if it negotiates, and otherwise a mark.
// If it has a pulled batch, the caller stores that or releases its claims.
func (d *Dialler) call(ctx context.Context, s *session, op Operation, head Head, content Frames) (*Body, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout+head.Wait)
	defer cancel()
	d.tellRoom(&head, s.Limits)
	answer, err := d.roundTrip(ctx, s, op, Encode(head, content))
	switch {
	case err != nil:
		if hop.CodeOf(err) == hop.SessionUnknown && d.session.CompareAndSwap(s, nil) {
			d.sessionEnded.Fire()
		}
		return nil, fmt.Errorf("%s: %w", op, err)
	case answer.Node != d.config.Peer:
		err = hop.Errorf(hop.Forbidden, "the node at the url of peer %q is named %.100q", d.config.Peer, answer.Node)
	case answer.Store == "" || op == Negotiate && answer.Terms == nil || op != Negotiate && answer.Mark == nil:
		err = errors.New("the answer lacks its store, terms or mark")
	case answer.Batch != nil && !answer.Batch.opens() && (op != Pull && op != Exchange || answer.Again):
		err = errors.New("the answer has a batch that was not asked for")
	default:
		d.heed(ctx, &answer.Head, s.Limits)
		return answer, nil
	}
	answer.claims.release()
	return nil, fmt.Errorf("%s: %w", op, err)
}

func (d *Dialler) roundTrip(ctx context.Context, s *session, op Operation, body []byte) (*Body, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, d.remote.URL.JoinPath(Path, string(op)).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", ContentType)
	if s.id != "" {
		request.Header.Set(SessionHeader, s.id)
	}
	if d.remote.Token != "" {
		request.Header.Set("Authorization", "Bearer "+d.remote.Token)
	}
	response, err := d.remote.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, refusalOf(response)
	}
	answer, err := readBody(ctx, source{response.Body, response.ContentLength}, s.Limits, d.claimPulled)
	if err != nil {
		// Its code would pass for the server's verdict on the request.
		return nil, errors.New("reading the answer: " + err.Error())
	}
	return answer, nil
}

func refusalOf(response *http.Response) error {
	var problem hop.Error
	if json.NewDecoder(io.LimitReader(response.Body, maxProblem)).Decode(&problem) == nil && problem.Code != "" {
		if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16); err == nil {
			problem.RetryAfter = time.Duration(seconds) * time.Second
		}
		return &problem
	}
	status := fmt.Sprintf("the answer is %d %s, and not a node's", response.StatusCode, http.StatusText(response.StatusCode))
	switch response.StatusCode {
	case http.StatusRequestEntityTooLarge:
		return hop.Errorf(hop.TooLarge, "%s: a proxy on the way needs a lower limit on requests", status)
	case http.StatusNotFound:
		return hop.Errorf(hop.NotFound, "%s: check the url's path", status)
	}
	return errors.New(status)
}
