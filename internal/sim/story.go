package sim

import (
	"bytes"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A story is what a failed run prints: its topology, its faults and what the operator did, in simulated time.
type story struct {
	// verbose adds the nodes' logs, and every message's way.
	verbose bool
	// diskFailed says that some sync has returned an error.
	diskFailed atomic.Bool

	mu   sync.Mutex
	text bytes.Buffer
}

func (s *story) tell(format string, args ...any) {
	_, _ = fmt.Fprintf(s, "%s %s\n", time.Now().UTC().Format("04:05.000"), fmt.Sprintf(format, args...))
}

func (s *story) detail(format string, args ...any) {
	if s.verbose {
		s.tell(format, args...)
	}
}

// Write takes a line of a node's log.
func (s *story) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(line)
}

// String returns the story so far.
func (s *story) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
