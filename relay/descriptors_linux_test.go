package relay_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/internal/testkit/lab"
	"github.com/relay/relay/relay"
)

// A rationed node runs on a machine that counts its files and connections, and refuses them beyond a limit as a kernel does.
type rationed struct {
	*relay.Node
	t             *testing.T
	limit         int64
	open, refused atomic.Int64
	listeners     map[string]*testkit.Listener
}

// startRationed also lowers the limit of the test's own process while the node starts, since that is where a node looks it up.
func startRationed(t *testing.T, l *lab.Lab, limit uint64, text string) *rationed {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "relay.yaml")
	must(os.WriteFile(path, []byte("listen: 127.0.0.1:80\nadmin: {listen: '127.0.0.1:81'}\ndrain_timeout: 1s\n"+text), 0o600))
	config, err := relay.LoadConfig(path)
	must(err)
	config.Data, config.Log.Output = "/data", io.Discard
	var was syscall.Rlimit
	must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &was))
	must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: was.Max}))
	defer func() { must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &was)) }()

	n := &rationed{t: t, limit: int64(limit), listeners: map[string]*testkit.Listener{}}
	n.Node, err = relay.Open(host.With(context.Background(), host.Host{
		Disk: countedDisk{vfs.NewMem(), n},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			return n.countConn(l.Dial(ctx, network, address))
		},
		Listen: func(_, address string) (net.Listener, error) {
			n.listeners[address] = testkit.NewListener(address)
			return countedListener{n.listeners[address], n}, nil
		},
	}), config)
	must(err)
	t.Cleanup(func() {
		if err := n.Close(); err != nil || n.refused.Load() > 0 {
			t.Errorf("the node was refused %d descriptors, and ended with: %v", n.refused.Load(), err)
		}
	})
	_, err = n.Listen()
	must(err)
	return n
}

func (n *rationed) count(opened io.Closer) (closeIt func() error, err error) {
	closeIt = sync.OnceValue(func() error {
		n.open.Add(-1)
		return opened.Close()
	})
	if n.open.Add(1) > n.limit {
		n.refused.Add(1)
		_ = closeIt()
		return nil, syscall.EMFILE
	}
	return closeIt, nil
}

type countedConn struct {
	net.Conn
	close func() error
}

func (c *countedConn) Close() error { return c.close() }

func (n *rationed) countConn(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	closeIt, err := n.count(conn)
	if err != nil {
		return nil, err
	}
	return &countedConn{conn, closeIt}, nil
}

type countedListener struct {
	net.Listener
	node *rationed
}

func (l countedListener) Accept() (net.Conn, error) { return l.node.countConn(l.Listener.Accept()) }

type countedFile struct {
	vfs.File
	close func() error
}

func (f *countedFile) Close() error { return f.close() }

func (n *rationed) countFile(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	closeIt, err := n.count(file)
	if err != nil {
		return nil, err
	}
	return &countedFile{file, closeIt}, nil
}

type countedDisk struct {
	vfs.FS
	node *rationed
}

func (d countedDisk) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	return d.node.countFile(d.FS.Open(name, options...))
}

func (d countedDisk) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return d.node.countFile(d.FS.OpenReadWrite(name, category, options...))
}

func (d countedDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.node.countFile(d.FS.Create(name, category))
}

func (d countedDisk) OpenDir(name string) (vfs.File, error) {
	return d.node.countFile(d.FS.OpenDir(name))
}

// connect returns once the node has accepted the connection, or nil after a few seconds.
func (n *rationed) connect(address string) net.Conn {
	ctx, cancel := context.WithTimeout(n.t.Context(), 3*time.Second)
	defer cancel()
	near, far, cut := testkit.Pipe(func() bool { return true })
	n.t.Cleanup(cut)
	if n.listeners[address].Offer(ctx, far) != nil {
		return nil
	}
	return near
}

// ask makes a request on a connection of its own, which it leaves open. It returns 0 unless the answer comes within three seconds.
func (n *rationed) ask(address, request, body string) (status int) {
	conn := n.connect(address)
	if conn == nil {
		return 0
	}
	defer time.AfterFunc(3*time.Second, func() { _ = conn.Close() }).Stop()
	_, _ = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", request, len(body), body)
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer answer.Body.Close()
	return answer.StatusCode
}

const partnerAddress, adminAddress = "127.0.0.1:80", "127.0.0.1:81"

var largePayload = strings.Repeat("x", 1100<<10)

// expectService has a partner send a payload that needs a file to the webhook named healthy, and an operator ask for the links.
func (n *rationed) expectService(delivered *atomic.Int64) {
	n.t.Helper()
	want := delivered.Load() + 1
	if status := n.ask(partnerAddress, "POST /v1/to/healthy", largePayload); status != http.StatusAccepted {
		n.t.Errorf("a partner got %d", status)
	}
	if status := n.ask(adminAddress, "GET /v1/admin/links", ""); status != http.StatusOK {
		n.t.Errorf("an operator got %d", status)
	}
	time.Sleep(time.Second)
	if delivered.Load() != want {
		n.t.Error("the healthy webhook was not called within a second")
	}
}

const healthyRoute = "routes:\n- {to: healthy, webhook: {url: 'http://hooks/healthy', proxy: none}}\n"

// serveHooks answers at /healthy, and leaves every other call hanging.
func serveHooks(t *testing.T, l *lab.Lab) (delivered *atomic.Int64) {
	delivered = new(atomic.Int64)
	l.Serve("hooks", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/healthy" {
			<-t.Context().Done()
		} else if _, err := io.Copy(io.Discard, r.Body); err == nil {
			delivered.Add(1)
		}
	}))
	return delivered
}

func TestHangingWebhooksLeaveDescriptorsForAllElse(t *testing.T) {
	testkit.Bulky(t)
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const webhooks, calls = 150, 32
		delivered := serveHooks(t, l)
		config := "retention: 0\n" + healthyRoute
		for i := range webhooks {
			config += fmt.Sprintf("- {to: h%d, webhook: {url: 'http://hooks/hang', proxy: none}}\n", i)
		}
		n := startRationed(t, l, 4096, config)
		// One after the other is the worst order, since the first take all that they may.
		for i := range webhooks {
			var senders sync.WaitGroup
			for range calls {
				senders.Go(func() {
					if _, err := n.Send(t.Context(), hop.Envelope{From: "a", To: "h" + strconv.Itoa(i)}, strings.NewReader("x")); err != nil {
						t.Error(err)
					}
				})
			}
			senders.Wait()
		}
		for range 3 {
			synctest.Wait()
			n.expectService(delivered)
			time.Sleep(20 * time.Second)
		}
	})
}

func TestIdleAndSilentConnectionsMakeWayForRequests(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		delivered := serveHooks(t, l)
		n := startRationed(t, l, 512, healthyRoute)
		for range 300 {
			n.connect(partnerAddress)
			n.connect(adminAddress)
			if status := n.ask(partnerAddress, "GET /v1/messages/none", ""); status == 0 {
				t.Fatal("a request was not answered")
			}
		}
		n.expectService(delivered)
	})
}

func TestPartnersWhoHoldAllTheirConnectionsLeaveTheOperatorOne(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		n := startRationed(t, l, 512, "")
		for i := range 600 {
			go n.ask(partnerAddress, "POST /v1/mailboxes/m"+strconv.Itoa(i)+"/pull?wait=30s", "")
		}
		synctest.Wait()
		if status := n.ask(adminAddress, "GET /v1/admin/links", ""); status != http.StatusOK {
			t.Errorf("an operator got %d", status)
		}
		time.Sleep(10 * time.Second)
	})
}

func TestBodiesThatNobodyReadsHoldNoConnectionForLong(t *testing.T) {
	for name, request := range map[string]string{
		"a refused send":  "POST /v1/to/healthy HTTP/1.1\r\nRelay-Wait: for-ever",
		"an unknown path": "POST /nowhere HTTP/1.1",
		"a long answer":   "GET /openapi.json HTTP/1.1",
	} {
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(t *testing.T, l *lab.Lab) {
				serveHooks(t, l)
				n := startRationed(t, l, 512, healthyRoute)
				for range 120 {
					go func() {
						conn := n.connect(partnerAddress)
						if conn == nil {
							return
						}
						_, _ = io.WriteString(conn, request+"\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\nx")
						_, _ = io.Copy(io.Discard, conn)
					}()
				}
				synctest.Wait()
				if status := n.ask(partnerAddress, "POST /v1/to/healthy", "order"); status != http.StatusAccepted {
					t.Errorf("another sender got %d", status)
				}
			})
		})
	}
}

func TestAnswersThatStrangersDoNotReadMakeWayForRequests(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		delivered := serveHooks(t, l)
		n := startRationed(t, l, 512, healthyRoute)
		for range 120 {
			go func() {
				if conn := n.connect(partnerAddress); conn != nil {
					_, _ = io.WriteString(conn, strings.Repeat("GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n", 1000))
				}
			}()
			// Once connections are short, each answer ends its own, so this one must stall before the next comes.
			synctest.Wait()
		}
		time.Sleep(5 * time.Second)
		n.expectService(delivered)
	})
}

func TestBodyMayBeginLaterThanAnUnreadOneIsWaitedFor(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		serveHooks(t, l)
		conn := startRationed(t, l, 512, healthyRoute).connect(partnerAddress)
		_, _ = io.WriteString(conn, "POST /v1/to/healthy HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\n\r\n")
		time.Sleep(10 * time.Second)
		_, _ = io.WriteString(conn, "order")
		status, err := bufio.NewReader(conn).ReadString('\n')
		if !strings.Contains(status, "202") {
			t.Errorf("got %q, %v", status, err)
		}
	})
}

// A stalledBody gives nothing until resume is closed, and then ends.
type stalledBody struct{ resume <-chan struct{} }

func (b stalledBody) Read([]byte) (int, error) {
	<-b.resume
	return 0, io.EOF
}

func TestStalledUploadsLeaveDescriptorsForOtherPayloads(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		delivered := serveHooks(t, l)
		n := startRationed(t, l, 256, healthyRoute)
		const uploads = 260
		resume := make(chan struct{})
		var senders sync.WaitGroup
		for range uploads {
			senders.Go(func() {
				request := httptest.NewRequest(http.MethodPost, "http://localhost/v1/to/healthy", io.MultiReader(strings.NewReader("x"), stalledBody{resume}))
				// A payload of this size goes to a file from its first byte on.
				request.ContentLength = int64(len(largePayload))
				n.Handler().ServeHTTP(httptest.NewRecorder(), request)
			})
		}
		synctest.Wait()
		n.expectService(delivered)
		close(resume)
		senders.Wait()
	})
}

func TestLongPollsOnAProgramsOwnServerStayWithinTheirPartysShare(t *testing.T) {
	lab.Run(t, func(t *testing.T, l *lab.Lab) {
		const limit = 512
		n := startRationed(t, l, limit, "parties: {busy: {token: busy}, erp: {token: erp, may_send_to: [erp]}}\n")
		post := func(party, path string) int {
			request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://localhost"+path, http.NoBody)
			request.SetBasicAuth(party, party)
			answer := httptest.NewRecorder()
			n.Handler().ServeHTTP(answer, request)
			return answer.Code
		}
		var waiting atomic.Int64
		for range limit {
			waiting.Add(1)
			go func() {
				defer waiting.Add(-1)
				post("busy", "/v1/mailboxes/busy/pull?wait=30s")
			}()
		}
		synctest.Wait()
		if got := waiting.Load(); got == 0 || got > limit/4 {
			t.Errorf("one party has %d requests under way, with %d descriptors in all", got, limit)
		}
		if status := post("erp", "/v1/to/erp"); status != http.StatusAccepted {
			t.Errorf("another party got %d", status)
		}
	})
}
