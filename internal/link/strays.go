package link

import (
	"time"

	"github.com/relay/relay/hop"
)

// strayPatience is how long a link keeps an upload for which it has no message. After a restart, that
// message takes some seconds to step aside again.
const strayPatience = 20 * time.Second

// Strays finds the uploads whose messages are gone: expired, discarded, rerouted, or lost with a disk. Giving one
// up too early costs only sending it again. The zero value is ready for use by one goroutine.
type Strays struct{ since map[hop.Digest]time.Time }

// GivenUp is told all the uploads that now lack a message, and returns those that have lacked one for long enough.
func (s *Strays) GivenUp(lacking []hop.Digest) (givenUp []hop.Digest) {
	before := s.since
	s.since = nil
	if len(lacking) > 0 {
		s.since = map[hop.Digest]time.Time{}
	}
	for _, digest := range lacking {
		since, known := before[digest]
		switch {
		case !known:
			s.since[digest] = time.Now()
		case time.Since(since) < strayPatience:
			s.since[digest] = since
		default:
			givenUp = append(givenUp, digest)
		}
	}
	return givenUp
}
