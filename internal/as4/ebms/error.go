package ebms

import (
	"errors"
	"fmt"
	"strings"
)

// A Code names a kind of error. Other products may send codes that are not listed here.
type Code string

// The codes of ebMS 3.0 and AS4.
const (
	ValueNotRecognized       Code = "EBMS:0001"
	FeatureIgnored           Code = "EBMS:0002"
	ValueInconsistent        Code = "EBMS:0003"
	Other                    Code = "EBMS:0004"
	ConnectionFailure        Code = "EBMS:0005"
	EmptyChannel             Code = "EBMS:0006"
	MimeInconsistency        Code = "EBMS:0007"
	FeatureNotSupported      Code = "EBMS:0008"
	InvalidHeader            Code = "EBMS:0009"
	ProcessingModeMismatch   Code = "EBMS:0010"
	ExternalPayloadError     Code = "EBMS:0011"
	RoutingFailure           Code = "EBMS:0020"
	ChannelFull              Code = "EBMS:0021"
	OutOfStorageSpace        Code = "EBMS:0054"
	FailedAuthentication     Code = "EBMS:0101"
	FailedDecryption         Code = "EBMS:0102"
	PolicyNoncompliance      Code = "EBMS:0103"
	DysfunctionalReliability Code = "EBMS:0201"
	DeliveryFailure          Code = "EBMS:0202"
	MissingReceipt           Code = "EBMS:0301"
	InvalidReceipt           Code = "EBMS:0302"
	DecompressionFailure     Code = "EBMS:0303"
)

var codes = map[Code]struct {
	name, category, origin string
	temporary              bool
}{
	ValueNotRecognized:       {"ValueNotRecognized", "Content", "ebMS", false},
	FeatureIgnored:           {"FeatureNotSupported", "Content", "ebMS", false},
	ValueInconsistent:        {"ValueInconsistent", "Content", "ebMS", false},
	Other:                    {"Other", "Content", "ebMS", true},
	ConnectionFailure:        {"ConnectionFailure", "Communication", "ebMS", true},
	EmptyChannel:             {"EmptyMessagePartitionChannel", "Communication", "ebMS", true},
	MimeInconsistency:        {"MimeInconsistency", "Unpackaging", "ebMS", false},
	FeatureNotSupported:      {"FeatureNotSupported", "Unpackaging", "ebMS", false},
	InvalidHeader:            {"InvalidHeader", "Unpackaging", "ebMS", false},
	ProcessingModeMismatch:   {"ProcessingModeMismatch", "Processing", "ebMS", false},
	ExternalPayloadError:     {"ExternalPayloadError", "Content", "ebMS", false},
	RoutingFailure:           {"RoutingFailure", "Processing", "ebMS", false},
	ChannelFull:              {"MPCCapacityExceeded", "Processing", "ebMS", true},
	OutOfStorageSpace:        {"OutOfStorageSpace", "Processing", "ebMS", true},
	FailedAuthentication:     {"FailedAuthentication", "Processing", "security", false},
	FailedDecryption:         {"FailedDecryption", "Processing", "security", false},
	PolicyNoncompliance:      {"PolicyNoncompliance", "Processing", "security", false},
	DysfunctionalReliability: {"DysfunctionalReliability", "Processing", "reliability", true},
	DeliveryFailure:          {"DeliveryFailure", "Communication", "reliability", true},
	MissingReceipt:           {"MissingReceipt", "Communication", "ebMS", false},
	InvalidReceipt:           {"InvalidReceipt", "Communication", "ebMS", false},
	DecompressionFailure:     {"DecompressionFailure", "Communication", "ebMS", false},
}

// Name returns the code's short description, or "" for an unknown code.
func (c Code) Name() string { return codes[c].name }

// Temporary reports whether sending the same message again may help.
func (c Code) Temporary() bool { return codes[c].temporary }

// An Error is an ebMS error, raised here or read from a signal.
type Error struct {
	Code Code
	// Warning is the severity; otherwise it is a failure.
	Warning bool
	// RefTo is the id of the message in error, if it is known.
	RefTo       string
	Description string
	Detail      string
	// Cause is for this side's log, and is never sent.
	Cause error
}

// Errorf returns an error with the severity that its code has by definition.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Warning: code == FeatureIgnored || code == EmptyChannel, Description: fmt.Sprintf(format, args...)}
}

// AsError returns the *Error in err, or else an EBMS:0004 that keeps err from the other side.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return Errorf(Other, "the message could not be processed").because(err)
}

func (e *Error) Error() string {
	text := strings.TrimSpace(string(e.Code) + " " + e.Code.Name())
	for _, more := range []string{e.Description, e.Detail} {
		if more != "" {
			text += ": " + more
		}
	}
	if e.Cause != nil {
		text += ": " + e.Cause.Error()
	}
	return text
}

func (e *Error) Unwrap() error { return e.Cause }

func (e *Error) because(cause error) *Error {
	e.Cause = cause
	return e
}

// Message returns the signal that reports e. It has no SOAP Fault; a caller that wants one adds it.
// An empty info.RefTo is taken from e.
func (e *Error) Message(info Info) *Message {
	if info.RefTo == "" {
		info.RefTo = e.RefTo
	}
	reported := *e
	reported.RefTo = info.RefTo
	return &Message{Signals: []Signal{{Info: info, Errors: []*Error{&reported}}}}
}

// about names the message that err refuses.
func about(id string, err error) error {
	if err == nil {
		return nil
	}
	e := AsError(err)
	e.RefTo = id
	return e
}

// orCode gives a code to an error that has none yet. One from further down, such as a failed disk
// below a decompressor, keeps its own.
func orCode(err error, code Code, what string) error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return Errorf(code, "%s: %.300s", what, err.Error())
}
