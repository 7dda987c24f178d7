package api

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/enginetest"
	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/journal"
)

// patience is how long a test waits for what should happen at once.
const patience = 20 * time.Second

// A client calls a real server, as one party or as nobody.
type client struct {
	t       *testing.T
	engine  *engine.Engine
	server  *httptest.Server
	headers []string
}

func mailboxes() []engine.Route {
	return []engine.Route{{To: "*", Kind: engine.Mailbox, Name: "all", Retention: time.Hour, Lease: time.Minute}}
}

func openNode(t *testing.T) client { return start(t, engine.Config{}) }

// withParties gives acme the terms as changed. It and globex may send to anyone; erp only reads.
func withParties(change func(*engine.Terms)) engine.Config {
	terms := engine.DefaultTerms()
	if change != nil {
		change(&terms)
	}
	return engine.Config{Parties: map[string]engine.Party{
		"acme":   {MaySendTo: pattern.List{"*"}, Terms: terms},
		"globex": {MaySendTo: pattern.List{"*"}, Terms: engine.DefaultTerms()},
		"erp":    {MaySendTo: pattern.List{"acme"}, Terms: engine.DefaultTerms()},
	}}
}

func start(t *testing.T, config engine.Config, changes ...func(*PartnerOptions)) client {
	t.Helper()
	options := partnerOptions(t, config, changes...)
	return listen(t, options.Engine, Partner(options))
}

type protocol string

const (
	http1 protocol = "HTTP/1.1"
	http2 protocol = "HTTP/2"
)

// simulate is start in simulated time, for a test that must get somewhere before a time is up.
// On the real clock a busy machine would decide that.
func simulate(t *testing.T, config engine.Config, over protocol, test func(*testing.T, client)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		options, listener := partnerOptions(t, config), testkit.NewListener("127.0.0.1:80")
		server := &httptest.Server{Listener: listener, Config: NewServer(Partner(options), zerolog.Nop()), EnableHTTP2: over == http2}
		if over == http2 {
			server.StartTLS()
		} else {
			server.Start()
		}
		t.Cleanup(server.Close)
		server.Client().Transport.(*http.Transport).DialContext = listener.Dial
		test(t, client{t: t, engine: options.Engine, server: server})
	})
}

func partnerOptions(t *testing.T, config engine.Config, changes ...func(*PartnerOptions)) PartnerOptions {
	t.Helper()
	if config.Routes == nil {
		config.Routes = mailboxes()
	}
	credentials := map[string]auth.Credentials{}
	for name := range config.Parties {
		credentials[name] = auth.Credentials{Tokens: []string{name + "-token"}}
	}
	parties, err := auth.NewDirectory(credentials)
	must(t, err)
	options := PartnerOptions{Engine: enginetest.New(t, config), Parties: parties, Log: zerolog.Nop()}
	for _, change := range changes {
		change(&options)
	}
	return options
}

// startOnDisk runs an open node on the real disk, until stop or the end of the test.
func startOnDisk(t *testing.T, dir string, minFree int64) (c client, stop func()) {
	t.Helper()
	j, err := journal.Open(t.Context(), journal.Options{Dir: dir, Node: "test", MinFree: minFree})
	must(t, err)
	e, err := engine.Open(t.Context(), j, engine.Config{Routes: mailboxes(), Defaults: engine.DefaultTerms(), MaxPayload: engine.DefaultMaxPayload})
	must(t, err)
	stopped := false
	stop = func() {
		if !stopped {
			stopped = true
			e.Close()
			must(t, j.Close())
		}
	}
	t.Cleanup(stop)
	return listen(t, e, Partner(PartnerOptions{Engine: e})), stop
}

func listen(t *testing.T, e *engine.Engine, h http.Handler) client {
	server := httptest.NewUnstartedServer(nil)
	server.Config = NewServer(h, zerolog.Nop())
	server.Start()
	server.Client().Timeout = patience
	server.Client().Transport.(*http.Transport).DisableCompression = true
	t.Cleanup(server.Close)
	return client{t: t, engine: e, server: server}
}

func (c client) as(party string) client {
	c.headers = []string{"Authorization: Bearer " + party + "-token"}
	return c
}

type answer struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// call takes headers as "Name: value". It may be used in any goroutine.
func (c client) call(method, path string, body io.Reader, headers ...string) answer {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.server.URL+path, body)
	if err != nil {
		c.t.Error(err)
		return answer{t: c.t}
	}
	for _, header := range append(headers, c.headers...) {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	response, err := c.server.Client().Do(request)
	return readAnswer(c.t, response, err)
}

func readAnswer(t *testing.T, response *http.Response, err error) answer {
	t.Helper()
	if err != nil {
		t.Error(err)
		return answer{t: t}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Error(err)
	}
	return answer{t, response.StatusCode, response.Header, string(body)}
}

func (c client) post(path, body string, headers ...string) answer {
	c.t.Helper()
	return c.call(http.MethodPost, path, strings.NewReader(body), headers...)
}

func (c client) get(path string, headers ...string) answer {
	c.t.Helper()
	return c.call(http.MethodGet, path, nil, headers...)
}

// later posts in the background.
func (c client) later(path, body string, headers ...string) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- c.post(path, body, headers...) }()
	return done
}

func decode[T any](a answer, status int) (value T) {
	a.t.Helper()
	if a.status != status {
		a.t.Fatalf("status %d, want %d: %.500s", a.status, status, a.body)
	}
	must(a.t, json.Unmarshal([]byte(a.body), &value))
	return value
}

func (a answer) receipt() hop.Receipt {
	a.t.Helper()
	return decode[hop.Receipt](a, http.StatusAccepted)
}

func (a answer) receipts() []hop.Receipt {
	a.t.Helper()
	return decode[struct {
		Receipts []hop.Receipt `json:"receipts"`
	}](a, http.StatusAccepted).Receipts
}

// refused checks that the answer is a whole problem whose detail holds cause.
func (a answer) refused(status int, code hop.Code, cause string) problem {
	a.t.Helper()
	p := decode[problem](a, status)
	later := status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
	if p.Code != code || !strings.Contains(p.Detail, cause) {
		a.t.Errorf("got %s; want %s and %q", a.body, code, cause)
	}
	if p.Status != status || p.Type == "" || p.Title == "" || p.Severity == "" || p.Detail == "" ||
		a.header.Get("Content-Type") != "application/problem+json" ||
		p.Retryable != (later || code == tooSlow) || later != (a.header.Get("Retry-After") != "") {
		a.t.Errorf("not a proper problem: %v %s", a.header, a.body)
	}
	return p
}

func (c client) pull(mailbox, query string) leaseAnswer {
	c.t.Helper()
	return decode[leaseAnswer](c.post("/v1/mailboxes/"+mailbox+"/pull?"+query, ""), http.StatusOK)
}

func (c client) ack(mailbox, lease string) engine.Ack {
	c.t.Helper()
	return decode[engine.Ack](c.post("/v1/mailboxes/"+mailbox+"/ack", `{"lease":"`+lease+`"}`), http.StatusOK)
}

// drain takes and acknowledges all that a mailbox holds.
func (c client) drain(mailbox string) (all []leasedMessage) {
	c.t.Helper()
	for lease := c.pull(mailbox, "max=1000"); lease.Lease != ""; lease = c.pull(mailbox, "max=1000") {
		all = append(all, lease.Messages...)
		c.ack(mailbox, lease.Lease)
	}
	return all
}

func (c client) listed(query string) (ids []string) {
	c.t.Helper()
	for after := ""; ; {
		page := decode[messageList](c.get("/v1/messages?"+query+"&after="+after), http.StatusOK)
		for _, status := range page.Messages {
			ids = append(ids, status.ID)
		}
		if after = page.Next; after == "" {
			return ids
		}
	}
}

func (c client) storedNothing() {
	c.t.Helper()
	if ids := c.listed(""); len(ids) > 0 {
		c.t.Errorf("stored %q", ids)
	}
}

func bodies(messages []leasedMessage) (texts []string) {
	for _, m := range messages {
		texts = append(texts, string(m.Body))
	}
	return texts
}

// A wire is a TCP connection to the server, for requests that no HTTP client would send.
type wire struct {
	*net.TCPConn
	t       *testing.T
	answers *bufio.Reader
}

// dial sends a request's line and headers.
func (c client) dial(target string, headers ...string) wire {
	c.t.Helper()
	conn, err := net.Dial("tcp", c.server.Listener.Addr().String())
	must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	must(c.t, conn.SetDeadline(time.Now().Add(patience)))
	w := wire{conn.(*net.TCPConn), c.t, bufio.NewReader(conn)}
	lines := append(append([]string{target + " HTTP/1.1", "Host: localhost"}, headers...), c.headers...)
	w.send(strings.Join(lines, "\r\n") + "\r\n\r\n")
	return w
}

func (w wire) send(text string) {
	w.t.Helper()
	_, err := io.WriteString(w, text)
	must(w.t, err)
}

func (w wire) answer() answer {
	w.t.Helper()
	response, err := http.ReadResponse(w.answers, nil)
	return readAnswer(w.t, response, err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}
