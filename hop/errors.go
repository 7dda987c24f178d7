package hop

import (
	"errors"
	"fmt"
	"time"
)

// A Code names the cause of a refusal or failure. Codes are stable; later releases may add some.
type Code string

// Why a request was refused.
const (
	InvalidRequest  Code = "InvalidRequest"  // a header, parameter or body is malformed or cut off
	InvalidEnvelope Code = "InvalidEnvelope" // a field of the envelope breaks its rules
	DigestMismatch  Code = "DigestMismatch"  // the payload is not the one that its digest names
	Inconsistent    Code = "Inconsistent"    // the message contradicts the sender's agreement
	Unauthenticated Code = "Unauthenticated" // credentials are missing or wrong
	Forbidden       Code = "Forbidden"       // the caller lacks the right
	NotFound        Code = "NotFound"        // no such message, mailbox, link or path
	Conflict        Code = "Conflict"        // the action does not fit the present state
	LeaseUnknown    Code = "LeaseUnknown"    // the lease ran out or never existed; nothing was settled

	PreconditionFailed Code = "PreconditionFailed" // the subscription is not at the version that the request names

	UnknownRecipient Code = "UnknownRecipient" // no route leads to the recipient
	IDConflict       Code = "IDConflict"       // the id was used before, for other content
	SequenceConflict Code = "SequenceConflict" // the number was used before, under another id
	GroupClosed      Code = "GroupClosed"      // the group has ended
	TooLarge         Code = "TooLarge"         // a payload or batch is over a limit

	GroupFull     Code = "GroupFull"     // too many messages wait for a missing number; retryable
	QuotaExceeded Code = "QuotaExceeded" // the sender has too much unsettled; retryable
	DiskFull      Code = "DiskFull"      // free space is at its floor; retryable
	Unavailable   Code = "Unavailable"   // the node is stopping, overloaded or broken; retryable
)

// Why a stored message failed, or is late.
const (
	Expired          Code = "Expired"          // its time ran out
	Refused          Code = "Refused"          // the recipient or the link will never take it
	RetriesExhausted Code = "RetriesExhausted" // the retry policy ran out
	ConversionFailed Code = "ConversionFailed" // the payload cannot be converted as the route asks
	RoutingLoop      Code = "RoutingLoop"      // it came back, or crossed too many hops
	Damaged          Code = "Damaged"          // the stored payload no longer matches its digest
	SequenceGap      Code = "SequenceGap"      // an earlier number has not come
	MissingReceipt   Code = "MissingReceipt"   // it was not delivered within the agreed time
)

// Retryable reports whether the same request may succeed later.
func (c Code) Retryable() bool {
	return c == GroupFull || c == QuotaExceeded || c == DiskFull || c == Unavailable
}

// An Error is a refusal or failure with a stable code.
type Error struct {
	Code   Code   `json:"code" cbor:"1,keyasint"`
	Detail string `json:"detail" cbor:"2,keyasint,omitempty"`
	// RetryAfter is how long to wait before trying again, if the other side said.
	RetryAfter time.Duration `json:"-" cbor:"-"`
}

// Errorf returns an Error whose detail is formatted as by fmt.Sprintf.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Detail: fmt.Sprintf(format, args...)}
}

// Error returns the code and the detail.
func (e *Error) Error() string { return string(e.Code) + ": " + e.Detail }

// CodeOf returns the code of the first Error in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Code
	}
	return ""
}
