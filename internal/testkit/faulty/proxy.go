package faulty

import (
	"bytes"
	"context"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A Fault is what a Proxy can do to one request or its response.
type Fault string

// The caller of a request or response that is dropped sees its connection break.
const (
	RequestDropped Fault = "request dropped"
	RequestDelayed Fault = "request delayed"
	// RequestStranded arrives after its caller has given it up, and so behind the caller's next attempt.
	RequestStranded Fault = "request stranded"
	RequestRepeated Fault = "request repeated"
	ResponseDropped Fault = "response dropped"
	ResponseDelayed Fault = "response delayed"
	// ResponseRepeated replaces a response with the one before it on the same path.
	ResponseRepeated Fault = "response repeated"
)

// Faults lists them all.
var Faults = []Fault{RequestDropped, RequestDelayed, RequestStranded, RequestRepeated, ResponseDropped, ResponseDelayed, ResponseRepeated}

const (
	longestDelay = 300 * time.Millisecond
	maxBody      = 32 << 20
)

// A Proxy passes HTTP requests to a server, and mistreats some. It is safe for concurrent use.
type Proxy struct {
	*Line
	// URL stands in for the server's.
	URL string

	target    string
	server    *http.Server
	transport *http.Transport
	// lifetime bounds the requests that have no caller.
	lifetime context.Context
	end      context.CancelFunc

	mu     sync.Mutex
	random *rand.Rand
	oneIn  int
	drawn  int
	struck map[Fault]int
	latest map[string]*response // by path
}

type response struct {
	status int
	header http.Header
	body   []byte
}

// NewProxy returns a proxy of the server at the URL target. It behaves until Mistreat is called.
func NewProxy(target string, seed uint64) (*Proxy, error) {
	line, err := listen()
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		Line:      line,
		URL:       "http://" + line.Addr().String(),
		target:    target,
		transport: &http.Transport{MaxIdleConnsPerHost: 16, DisableCompression: true},
		random:    rand.New(rand.NewPCG(seed, 0)),
		struck:    map[Fault]int{},
		latest:    map[string]*response{},
	}
	p.lifetime, p.end = context.WithCancel(context.Background())
	p.server = &http.Server{Handler: http.HandlerFunc(p.serve)}
	go func() { _ = p.server.Serve(line) }()
	return p, nil
}

// Close ends the proxy and all that it still has under way.
func (p *Proxy) Close() error {
	p.end()
	defer p.transport.CloseIdleConnections()
	return p.server.Close()
}

// Mistreat starts a new count, and from now on picks one request in so many for a fault; none if that is 0.
func (p *Proxy) Mistreat(oneIn int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.oneIn, p.struck = oneIn, map[Fault]int{}
}

// Struck counts the faults. One that lets a request through counts only if the server answered it.
func (p *Proxy) Struck() map[Fault]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.struck)
}

// draw picks among the faults that have struck least. Until each has, it picks for every other
// request, so that a short run sees them all whatever the seed.
func (p *Proxy) draw() (Fault, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.oneIn == 0 {
		return "", 0
	}
	p.drawn++
	catchingUp := len(p.struck) < len(Faults) && p.drawn%2 == 0
	if !catchingUp && p.random.IntN(p.oneIn) > 0 {
		return "", 0
	}
	faults := slices.Clone(Faults)
	p.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	rarest := slices.MinFunc(faults, func(a, b Fault) int { return p.struck[a] - p.struck[b] })
	return rarest, time.Duration(p.random.Int64N(int64(longestDelay)))
}

func (p *Proxy) count(fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.struck[fault]++
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	answer := p.treat(r.Context(), request{r.Method, r.URL.RequestURI(), r.Header.Clone(), body})
	if answer == nil {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), answer.header)
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.body)
}

type request struct {
	method, path string
	header       http.Header
	body         []byte
}

// treat returns nil to break the caller's connection.
func (p *Proxy) treat(ctx context.Context, r request) *response {
	fault, delay := p.draw()
	sendLater := func() {
		time.AfterFunc(delay, func() {
			if p.send(p.lifetime, r).fromServer() {
				p.count(fault)
			}
		})
	}
	switch fault {
	case RequestDropped:
		p.count(fault)
		return nil
	case RequestStranded:
		sendLater()
		return nil
	case RequestRepeated:
		sendLater()
	case RequestDelayed:
		time.Sleep(delay)
	}

	answer := p.send(ctx, r)
	if !answer.fromServer() {
		return answer
	}
	previous := p.remember(r.path, answer)
	switch {
	case fault == RequestDelayed:
	case fault == ResponseDelayed:
		time.Sleep(delay)
	case fault == ResponseDropped:
		answer = nil
	case fault == ResponseRepeated && previous != nil:
		answer = previous
	default:
		return answer
	}
	p.count(fault)
	return answer
}

func (p *Proxy) remember(path string, answer *response) (previous *response) {
	p.mu.Lock()
	defer p.mu.Unlock()
	previous, p.latest[path] = p.latest[path], answer
	return previous
}

// send returns nil unless a whole response came.
func (p *Proxy) send(ctx context.Context, r request) *response {
	outgoing, err := http.NewRequestWithContext(ctx, r.method, p.target+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil
	}
	outgoing.Header = r.header
	incoming, err := p.transport.RoundTrip(outgoing)
	if err != nil {
		return nil
	}
	defer incoming.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, incoming.Body, maxBody))
	if err != nil {
		return nil
	}
	return &response{incoming.StatusCode, incoming.Header, body}
}

// fromServer is false too for a gateway's word that it could not reach the server.
func (r *response) fromServer() bool { return r != nil && r.status != http.StatusBadGateway }
