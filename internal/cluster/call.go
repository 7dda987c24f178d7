package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/host"
)

const (
	// Path begins all that members ask of each other.
	Path = "/cluster/v1/"
	// MemberHeader names the member that a request is meant for, which shows up a URL that leads to another.
	MemberHeader = "Cluster-Member"

	maxCallBytes    = 64 << 20
	maxProblemBytes = 16 << 10
	// maxSilence is beyond the longest wait that a partner may ask for.
	maxSilence = 6 * time.Minute
	// maxStall is how long a payload may make no progress.
	maxStall = time.Minute
)

// The operations under Path. Each is a POST of CBOR.
const (
	opReport   = "report"
	opStanding = "standing"
	opExport   = "export"
	opPayload  = "payload"
)

// Fixed options cannot fail. Names and rejected envelopes cross as they came.
var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC}.EncMode()
	decoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode()
)

// newTransport speaks HTTP/1.1 only, so that a request that times out takes its dead connection with it.
func newTransport(machine host.Host, secure *tls.Config) *http.Transport {
	return &http.Transport{
		DialContext: machine.Dial, TLSClientConfig: secure, TLSHandshakeTimeout: AskTimeout, DisableCompression: true,
		MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second, ResponseHeaderTimeout: maxSilence, MaxResponseHeaderBytes: 64 << 10,
	}
}

// Transport carries requests that Address has prepared.
func (m *Member) Transport() http.RoundTripper { return m.transport }

// Address turns a request into one from this member to another. path is escaped, and follows Path.
func (m *Member) Address(r *http.Request, member, path string) error {
	base := m.settings.Members[member]
	if base == nil {
		return hop.Errorf(hop.Unavailable, "member %q is not in the configuration of %q", member, m.settings.Self)
	}
	target, err := url.Parse(base.String() + Path + path)
	if err != nil {
		return hop.Errorf(hop.InvalidRequest, "the path is malformed")
	}
	r.URL, r.Host = target, ""
	r.Header.Set("Authorization", "Bearer "+m.settings.Token)
	r.Header.Set(MemberHeader, member)
	return nil
}

// Do sends a request that Address has prepared, and returns its answer if that is a success.
func (m *Member) Do(r *http.Request) (*http.Response, error) {
	member := r.Header.Get(MemberHeader)
	response, err := m.transport.RoundTrip(r)
	if err != nil {
		return nil, Unreachable(member, err)
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	var problem hop.Error
	if json.NewDecoder(io.LimitReader(response.Body, maxProblemBytes)).Decode(&problem) != nil || !IsFromMember(response) {
		return nil, Unreachable(member, fmt.Errorf("its URL answers %d: %.200s", response.StatusCode, problem.Detail))
	}
	return nil, &problem
}

// IsFromMember reports whether an answer is from the member that was meant, which took the token.
func IsFromMember(response *http.Response) bool {
	return response.Header.Get(MemberHeader) == response.Request.Header.Get(MemberHeader)
}

// Unreachable is the error for a member that gave no answer. Its detail is fit for partners, and
// leaves the cause, with its addresses, to operators.
func Unreachable(member string, cause error) error {
	return fmt.Errorf("%w (%w)", hop.Errorf(hop.Unavailable, "member %q does not answer", member), cause)
}

// open makes a call whose answer may be of any size, and ends it if that stalls.
func open[Request any](ctx context.Context, m *Member, member, op string, request Request) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	body, err := encoding.Marshal(request)
	var r *http.Request
	if err == nil {
		r, err = http.NewRequestWithContext(ctx, http.MethodPost, "", bytes.NewReader(body))
	}
	if err == nil {
		err = m.Address(r, member, op)
	}
	var response *http.Response
	if err == nil {
		response, err = m.Do(r)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return &watchedBody{response.Body, time.AfterFunc(maxStall, cancel), cancel}, nil
}

type watchedBody struct {
	io.ReadCloser
	stall  *time.Timer
	cancel context.CancelFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.stall.Reset(maxStall)
	return b.ReadCloser.Read(p)
}

func (b *watchedBody) Close() error {
	defer b.cancel()
	b.stall.Stop()
	return b.ReadCloser.Close()
}

func call[Answer, Request any](ctx context.Context, m *Member, member, op string, timeout time.Duration, request Request) (answer Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := open(ctx, m, member, op, request)
	if err != nil {
		return answer, err
	}
	defer body.Close()
	if answer, err = decode[Answer](body); err != nil {
		return answer, Unreachable(member, err)
	}
	return answer, nil
}

func decode[T any](r io.Reader) (value T, err error) {
	data, err := io.ReadAll(io.LimitReader(r, maxCallBytes))
	if err == nil {
		err = decoding.Unmarshal(data, &value)
	}
	return value, err
}

// Serve answers a member's call, which the caller has authenticated. After an error it has written nothing.
func (m *Member) Serve(ctx context.Context, w io.Writer, op string, body io.Reader) error {
	switch op {
	case opReport:
		return serve(ctx, w, body, m.exchangeReports)
	case opStanding:
		return serve(ctx, w, body, func(ctx context.Context, _ struct{}) (Standing, error) { return m.standing(ctx), nil })
	case opExport:
		return serve(ctx, w, body, m.export)
	case opPayload:
		return m.servePayload(w, body)
	}
	return hop.Errorf(hop.NotFound, "members have no operation %.64q", op)
}

func serve[Answer, Request any](ctx context.Context, w io.Writer, body io.Reader, answer func(context.Context, Request) (Answer, error)) error {
	request, err := decode[Request](body)
	if err != nil {
		return errMalformed(err)
	}
	result, err := answer(ctx, request)
	if err != nil {
		return err
	}
	data, err := encoding.Marshal(result)
	if err == nil {
		_, _ = w.Write(data) // The caller sees an answer that is cut off.
	}
	return err
}

func (m *Member) servePayload(w io.Writer, body io.Reader) error {
	ref, err := decode[engine.Ref](body)
	if err != nil {
		return errMalformed(err)
	}
	payload, err := m.payload(ref)
	if err != nil {
		return err
	}
	defer payload.Close()
	_, _ = io.Copy(w, payload) // The caller checks its digest.
	return nil
}

func errMalformed(cause error) error {
	return hop.Errorf(hop.InvalidRequest, "the call cannot be read: %v", cause)
}
