package host

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
)

// An answer's head, its status line and headers, can take twenty times its size once parsed, and
// the far end may leave it unfinished. So the node reads only a few large ones at a time.
const (
	maxAnswerHead = 64 << 10
	// usualAnswerHead is how much of each is read without a place among the large ones.
	usualAnswerHead = 4 << 10
	// usualParsedHead is how much memory one may keep without such a place while its body is read.
	usualParsedHead = 32 << 10
	// Of the places, keptLargeHeads are only for links that have none.
	largeHeads, keptLargeHeads = 8, 6
)

// BoundAnswerHeads returns a link's transport as its calls are to use it. That must speak HTTP/1.1 only, and have a DialContext.
func (h Host) BoundAnswerHeads(transport *http.Transport) http.RoundTripper {
	transport.MaxResponseHeaderBytes = maxAnswerHead
	if h.descriptors == nil {
		return transport
	}
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &answerConn{Conn: conn}, nil
	}
	return &boundTransport{transport, h.descriptors.largeHeads}
}

type boundTransport struct {
	transport *http.Transport
	places    *pool
}

func (t *boundTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	waiting, stopWaiting := context.WithCancel(request.Context())
	head := &answerHead{link: t, waiting: waiting}
	trace := &httptrace.ClientTrace{GotConn: head.expectOn, GotFirstResponseByte: head.begin}
	response, err := t.transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	stopWaiting()
	if err != nil || memoryOf(response.Header) <= usualParsedHead {
		head.leavePlace()
		return response, err
	}
	response.Body = bodyWithPlace{response.Body, head}
	return response, nil
}

func memoryOf(header http.Header) (size int) {
	const perLine = 100
	for name, values := range header {
		for _, value := range values {
			size += perLine + len(name) + len(value)
		}
	}
	return size
}

// An answerHead is the head that one call waits for.
type answerHead struct {
	link *boundTransport
	// waiting ends once the head is whole, or the call has failed.
	waiting context.Context
	// read is how many bytes the connection has brought for this call. Until begun they are those of TLS itself.
	read  atomic.Int64
	begun atomic.Bool

	mu       sync.Mutex
	hasPlace bool
}

func (h *answerHead) expectOn(got httptrace.GotConnInfo) {
	conn := got.Conn
	// There are two layers of TLS on the way through a proxy that speaks it too.
	for secured, ok := conn.(*tls.Conn); ok; secured, ok = conn.(*tls.Conn) {
		conn = secured.NetConn()
	}
	if c, ok := conn.(*answerConn); ok {
		c.head.Store(h)
	}
}

func (h *answerHead) begin() {
	h.begun.Store(true)
	h.count(0)
}

// count waits for a place if the head has become a large one, and for as long as the call wants it.
func (h *answerHead) count(bytes int) {
	if h.read.Add(int64(bytes)) <= usualAnswerHead || !h.begun.Load() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.hasPlace && h.waiting.Err() == nil {
		h.hasPlace = h.link.places.take(h.waiting, h.link, 1) == nil
	}
}

func (h *answerHead) leavePlace() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.hasPlace {
		h.hasPlace = false
		h.link.places.give(h.link)
	}
}

type bodyWithPlace struct {
	io.ReadCloser
	head *answerHead
}

func (b bodyWithPlace) Close() error {
	defer b.head.leavePlace()
	return b.ReadCloser.Close()
}

// An answerConn keeps a large head from being parsed until that has a place.
type answerConn struct {
	net.Conn
	// head is that of the latest call.
	head atomic.Pointer[answerHead]
}

func (c *answerConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if head := c.head.Load(); head != nil {
		head.count(n)
	}
	return n, err
}
