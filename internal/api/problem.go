package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
)

// Codes that only HTTP needs.
const (
	methodNotAllowed    hop.Code = "MethodNotAllowed"
	tooSlow             hop.Code = "TooSlow"
	rangeNotSatisfiable hop.Code = "RangeNotSatisfiable"
	internalError       hop.Code = "InternalError"
)

// problemTypes is the one place where a code gets its status. A clash that no retry can cure is 422,
// because clients of Idempotency-Key take 409 to mean "try again".
var problemTypes = map[hop.Code]struct {
	status int
	title  string
}{
	hop.InvalidRequest:     {http.StatusBadRequest, "The request is malformed"},
	hop.InvalidEnvelope:    {http.StatusBadRequest, "The envelope breaks a rule"},
	hop.DigestMismatch:     {http.StatusBadRequest, "The body does not match its digest"},
	hop.Inconsistent:       {http.StatusBadRequest, "The message contradicts the agreement"},
	hop.Unauthenticated:    {http.StatusUnauthorized, "Credentials are missing or wrong"},
	hop.Forbidden:          {http.StatusForbidden, "The caller lacks the right"},
	hop.NotFound:           {http.StatusNotFound, "Not found"},
	hop.UnknownRecipient:   {http.StatusNotFound, "No route leads to the recipient"},
	methodNotAllowed:       {http.StatusMethodNotAllowed, "The path does not take this method"},
	tooSlow:                {http.StatusRequestTimeout, "The body arrived too slowly"},
	hop.Conflict:           {http.StatusConflict, "The action does not fit the present state"},
	hop.UnknownVersion:     {http.StatusBadRequest, "The version of the wire format is not known"},
	hop.SessionUnknown:     {http.StatusConflict, "The session is not known"},
	hop.OutOfOrder:         {http.StatusConflict, "The batch does not follow the last one stored"},
	hop.LeaseUnknown:       {http.StatusGone, "The lease ran out or never existed"},
	hop.PreconditionFailed: {http.StatusPreconditionFailed, "The subscription has changed"},
	hop.RoutingLoop:        {http.StatusUnprocessableEntity, "The message has come back"},
	hop.TooLarge:           {http.StatusRequestEntityTooLarge, "The request is over a limit"},
	rangeNotSatisfiable:    {http.StatusRequestedRangeNotSatisfiable, "The range is outside the payload"},
	hop.IDConflict:         {http.StatusUnprocessableEntity, "The id was used for other content"},
	hop.SequenceConflict:   {http.StatusUnprocessableEntity, "The sequence number was used under another id"},
	hop.GroupClosed:        {http.StatusUnprocessableEntity, "The group has ended"},
	hop.Expired:            {http.StatusUnprocessableEntity, "The message has expired"},
	hop.Refused:            {http.StatusUnprocessableEntity, "The link will never take the message"},
	hop.ConversionFailed:   {http.StatusUnprocessableEntity, "The payload cannot be converted"},
	hop.GroupFull:          {http.StatusTooManyRequests, "Too many messages wait for a missing number"},
	hop.QuotaExceeded:      {http.StatusTooManyRequests, "The sender's quota is used up"},
	hop.Damaged:            {http.StatusInternalServerError, "The stored payload is damaged"},
	internalError:          {http.StatusInternalServerError, "The node failed"},
	hop.DiskFull:           {http.StatusServiceUnavailable, "The node's disk is full"},
	hop.Unavailable:        {http.StatusServiceUnavailable, "The node cannot answer now"},
}

// A problem is the body of every error (RFC 9457).
type problem struct {
	Type      string   `json:"type"`
	Title     string   `json:"title"`
	Status    int      `json:"status"`
	Detail    string   `json:"detail"`
	Code      hop.Code `json:"code"`
	Severity  string   `json:"severity"`
	Retryable bool     `json:"retryable"`
	place
}

// A place is where a message stands in a batch. Both numbers count from 1.
type place struct {
	Line     int `json:"line,omitempty"`
	Position int `json:"position,omitempty"`
}

// A placedError refuses a batch because of one of its messages.
type placedError struct {
	place
	err error
}

func (e *placedError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.err) }
func (e *placedError) Unwrap() error { return e.err }

func invalid(format string, args ...any) error {
	return hop.Errorf(hop.InvalidRequest, format, args...)
}

// causeOf returns what a client may be told about err.
func causeOf(err error) *hop.Error {
	if cause, ok := errors.AsType[*hop.Error](err); ok && problemTypes[cause.Code].status != 0 {
		return cause
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return hop.Errorf(hop.Unavailable, "the request ended before its answer; send it again with the same id")
	}
	return hop.Errorf(internalError, "the node's log has the cause; send the request again with the same id")
}

func (x *exchange) refuse(err error, log *zerolog.Logger) {
	cause := causeOf(err)
	kind := problemTypes[cause.Code]
	p := problem{
		Type: "urn:relay:problem:" + string(cause.Code), Title: kind.title, Status: kind.status,
		Detail: cause.Detail, Code: cause.Code, Severity: "Error",
	}
	if cause.Code.Retryable() || cause.Code == tooSlow || cause.Code == internalError {
		p.Severity, p.Retryable = "Warning", true
	}
	if placed, ok := errors.AsType[*placedError](err); ok {
		p.place = placed.place
		p.Detail = fmt.Sprintf("line %d (message %d): %s", p.Line, p.Position, p.Detail)
	}
	level := zerolog.DebugLevel
	switch p.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		seconds := max(1, (cause.RetryAfter+time.Second-1)/time.Second)
		x.Header().Set("Retry-After", strconv.Itoa(int(seconds)))
	case http.StatusUnauthorized:
		x.Header().Set("Www-Authenticate", `Bearer realm="relay"`)
		// Offered Basic, a browser would put a dialog of its own over the page whose script asks.
		if x.request.Header.Get("X-Requested-With") == "" {
			x.Header().Add("Www-Authenticate", `Basic realm="relay", charset="UTF-8"`)
		}
	case http.StatusInternalServerError:
		level = zerolog.ErrorLevel
	}
	log.WithLevel(level).Err(err).Str("method", x.request.Method).Int("status", p.Status).Msg("a request was refused")
	x.writeJSON(p.Status, problemJSON, p)
}

// Header values that every answer shares.
var (
	plainJSON   = []string{"application/json"}
	problemJSON = []string{"application/problem+json"}
)

// answer ends an exchange with a JSON body. It returns nil, for a handler to return.
func (x *exchange) answer(status int, body any) error {
	x.writeJSON(status, plainJSON, body)
	return nil
}

func (x *exchange) writeJSON(status int, contentType []string, body any) {
	x.beginJSON(status, contentType)
	abortOn(json.NewEncoder(x).Encode(body))
}

// beginJSON ends the exchange's work, since from here on it waits for the network.
func (x *exchange) beginJSON(status int, contentType []string) {
	x.working.Release()
	x.Header()["Content-Type"] = contentType
	if x.request.Method != http.MethodPost {
		x.Header().Set("Cache-Control", "no-store")
	}
	x.WriteHeader(status)
}

// abortOn is for an error after the status has gone out. Only a broken connection keeps the client from believing that.
func abortOn(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}
