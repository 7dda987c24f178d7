package relay

import (
	"net/http"
	"sync"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/api"
)

// A gate counts work under way and, once it is shut, lets no more in.
type gate struct {
	mu     sync.Mutex
	inside int
	// empty is made by shut, and closed when the last has left.
	empty chan struct{}
}

func (g *gate) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.empty != nil {
		return false
	}
	g.inside++
	return true
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inside--; g.inside == 0 && g.empty != nil {
		close(g.empty)
	}
}

// shut is called once. The channel is closed when all that entered have left.
func (g *gate) shut() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.empty = make(chan struct{}); g.inside == 0 {
		close(g.empty)
	}
	return g.empty
}

func errStopping() error { return hop.Errorf(hop.Unavailable, "the node is stopping") }

func (g *gate) guard(next http.Handler) http.Handler {
	stopping := api.Refusing(errStopping())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !g.enter() {
			stopping.ServeHTTP(w, r)
			return
		}
		defer g.leave()
		next.ServeHTTP(w, r)
	})
}
