package auth

import (
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// A Caller is what a request wanted to be taken for.
type Caller string

// The kinds of caller. The console is an Admin.
const (
	Party  Caller = "party"
	Peer   Caller = "peer"
	Member Caller = "member"
	Admin  Caller = "admin"
	AS4    Caller = "as4"
)

// Anyone who can connect can fail, and must not fill the disk with that.
const linesPerMinute = 10

// Failures counts and logs the requests that did not prove who made them. A nil Failures does neither.
type Failures struct {
	// Each kind has a limit of its own, so that a flood of one hides no other. The map never changes.
	kinds map[FailureKind]*tally
}

// A FailureKind is what Failures counts apart.
type FailureKind struct {
	Caller Caller
	// Credentials is "wrong" or "missing". Many clients send theirs only once they have been asked.
	Credentials string
}

const wrong, missing = "wrong", "missing"

type tally struct {
	count atomic.Uint64
	log   zerolog.Logger
}

// NewFailures returns counts of zero.
func NewFailures(log zerolog.Logger) *Failures {
	f := &Failures{kinds: map[FailureKind]*tally{}}
	for _, caller := range []Caller{Party, Peer, Member, Admin, AS4} {
		for _, credentials := range []string{wrong, missing} {
			f.kinds[FailureKind{caller, credentials}] = &tally{log: log.Sample(&zerolog.BurstSampler{Burst: linesPerMinute, Period: time.Minute})}
		}
	}
	return f
}

// Note records that r was refused. The reason must not hold the credential.
func (f *Failures) Note(caller Caller, r *http.Request, reason error) {
	if f == nil {
		return
	}
	kind, level := FailureKind{caller, wrong}, zerolog.WarnLevel
	// An AS4 message carries its credentials in its body.
	if caller != AS4 && !showsCredentials(r) {
		kind.Credentials, level = missing, zerolog.InfoLevel
	}
	t := f.kinds[kind]
	total := t.count.Add(1)
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	t.log.WithLevel(level).Str("caller", string(caller)).Str("credentials", kind.Credentials).Str("address", address).
		Uint64("total", total).Err(reason).Msg("authentication failed")
}

func showsCredentials(r *http.Request) bool {
	return len(r.Header["Authorization"]) > 0 || r.TLS != nil && len(r.TLS.PeerCertificates) > 0
}

// Counts returns how often each kind has failed, those at zero included.
func (f *Failures) Counts() map[FailureKind]uint64 {
	counts := map[FailureKind]uint64{}
	for kind, t := range f.kinds {
		counts[kind] = t.count.Load()
	}
	return counts
}
