package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/post"
	"github.com/relay/relay/internal/testkit"
)

func message(payload link.Payload) *link.Message {
	return &link.Message{Payload: payload, Attempt: 1, Envelope: hop.Envelope{
		ID: "invoice.4711", From: "acme", To: "globex", Group: "Köln", ContentType: "text/plain",
		Size: payload.Size(), Digest: payload.Digest(),
	}}
}

func small() *link.Message { return message(link.Bytes([]byte("hello"))) }

// inFile stands for a payload on disk. With a fault, that takes the place of its last byte.
type inFile struct {
	link.Payload
	fault error
}

func (inFile) Bytes() ([]byte, bool) { return nil, false }

func (f inFile) Open(offset int64) (io.ReadCloser, error) {
	r, err := f.Payload.Open(offset)
	if f.fault != nil {
		r = io.NopCloser(io.MultiReader(io.LimitReader(r, f.Size()-1), iotest.ErrReader(f.fault)))
	}
	return r, err
}

func large(size int) link.Payload {
	return inFile{Payload: link.Bytes(bytes.Repeat([]byte("x"), size))}
}

type memorySpool struct{}

func (memorySpool) SpoolFrom(_ context.Context, _ string, r io.Reader, _ int64) (link.Payload, func(), error) {
	data, err := io.ReadAll(r)
	if len(data) > 1000 {
		err = hop.Errorf(hop.TooLarge, "too large")
	}
	return link.Bytes(data), func() {}, err
}

func courier(t *testing.T, ctx context.Context, address string, options Options) *Courier {
	var err error
	if options.URL, err = url.Parse(address); err != nil {
		t.Fatal(err)
	}
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	c := New(ctx, options, memorySpool{})
	t.Cleanup(c.Close)
	return c
}

func carry(t *testing.T, address string, options Options, m *link.Message) link.Result {
	return courier(t, t.Context(), address, options).Carry(t.Context(), m)
}

func receiver(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func expect(t *testing.T, got link.Result, verdict link.Verdict, reason string) {
	t.Helper()
	if got.Verdict != verdict || !strings.Contains(got.Reason, reason) || strings.Contains(got.Reason, "s3cret") {
		t.Errorf("got %+v, want verdict %d with %q and no secret", got, verdict, reason)
	}
}

func TestStandardWebhooksLibraryVerifiesWithEitherSecret(t *testing.T) {
	secret := func(fill string) string {
		return "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(fill, 32)))
	}
	var options Options
	for _, fill := range []string{"old", "new"} {
		key, err := ParseKey(secret(fill))
		if err != nil {
			t.Fatal(err)
		}
		options.Keys = append(options.Keys, key)
	}
	address := receiver(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for fill, valid := range map[string]bool{"old": true, "new": true, "other": false} {
			verifier, _ := standardwebhooks.NewWebhook(secret(fill))
			if err := verifier.Verify(body, r.Header); (err == nil) != valid {
				t.Errorf("%d bytes with the %s secret: %v", len(body), fill, err)
			}
		}
		if r.ContentLength != int64(len(body)) {
			t.Errorf("Content-Length is %d for %d bytes", r.ContentLength, len(body))
		}
	})
	for _, payload := range []link.Payload{link.Bytes(nil), link.Bytes([]byte(`{"a": 1}`)), large(2 << 20)} {
		expect(t, carry(t, address, options, message(payload)), link.Done, "")
	}
}

func TestWebhookIDIsStableAndTellsSendersApart(t *testing.T) {
	// printf 'acme\0invoice.4711' | sha256sum
	if got := ID("acme", "invoice.4711"); got != "msg_accb1a8161971c180b87d19432e0afd0898aad7a" {
		t.Errorf("the id has changed to %s", got)
	}
	if ID("ab", "c") == ID("a", "bc") {
		t.Error("two messages share an id")
	}
}

func TestCallCarriesEnvelopeAndExtraHeaders(t *testing.T) {
	address := receiver(t, func(_ http.ResponseWriter, r *http.Request) {
		for name, want := range map[string]string{
			"Relay-Id": "invoice.4711", "Relay-From": "acme", "Relay-Group": "Köln", "Relay-Attempt": "1", "Content-Type": "text/plain",
			"Idempotency-Key": ID("acme", "invoice.4711"), "X-Key": "k", "Accept-Encoding": "", "Authorization": "Basic dTpw",
		} {
			if got := r.Header.Get(name); got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
		if r.Host != "in.example" || r.RequestURI != "/in?a=b" {
			t.Errorf("called %s%s", r.Host, r.RequestURI)
		}
	})
	options := Options{Options: post.Options{Headers: http.Header{"X-Key": {"k"}, "Host": {"in.example"}}}}
	expect(t, carry(t, strings.Replace(address, "//", "//u:p@", 1)+"/in?a=b", options, small()), link.Done, "")
}

func TestStatusDecidesTheVerdictAndRedirectsAreNotFollowed(t *testing.T) {
	address := receiver(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Location", "/200")
		http.Error(w, "s3cret", status)
	})
	for verdict, statuses := range map[link.Verdict][]int{
		link.Done: {200, 202, 204}, link.Retry: {302, 307, 400, 403, 404, 413, 500, 501},
		link.Down: {407}, link.Denied: {401, 429}, link.Unanswered: {502, 503, 504}, link.Gone: {410},
	} {
		for _, status := range statuses {
			reason := strconv.Itoa(status)
			got := carry(t, address+"/"+reason, Options{}, small())
			if verdict == link.Done {
				reason = ""
			}
			expect(t, got, verdict, reason)
		}
	}
}

func TestRetryAfterIsHeededInBothForms(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"120": 2 * time.Minute, "Mon, 01 Jan 2001 00:01:30 GMT": 90 * time.Second, "Sun, 31 Dec 2000 00:00:00 GMT": 0,
		"99999999999999999999": 24 * time.Hour, "-1": 0, "soon": 0,
	} {
		address := receiver(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
			w.Header().Set("Retry-After", value)
			w.WriteHeader(http.StatusTooManyRequests)
		})
		if got := carry(t, address, Options{}, small()).RetryAfter; got != want {
			t.Errorf("%q gives %v, want %v", value, got, want)
		}
	}
}

func TestFailureWithoutAResponseShowsNoSecret(t *testing.T) {
	expect(t, carry(t, "http://u:s3cret@"+testkit.Address(t)+"/?key=s3cret", Options{}, small()), link.Down, "connection refused")
	echo := receiver(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, r.RequestURI+"\r\n\r\n")
		conn.Close()
	})
	expect(t, carry(t, echo+"/s3cret", Options{}, small()), link.Unanswered, "without a valid answer")
}

func TestPrivateAuthorityAndClientCertificate(t *testing.T) {
	authority := testkit.NewAuthority(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{authority.Issue(t, "receiver").TLS},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: authority.Pool(), MaxVersion: tls.VersionTLS12,
	}
	server.StartTLS()
	defer server.Close()
	expect(t, carry(t, server.URL, Options{}, small()), link.Down, "unknown authority")
	expect(t, carry(t, server.URL, Options{Options: post.Options{TLS: authority.ClientConfig()}}, small()), link.Down, "tls: ")
	expect(t, carry(t, server.URL, Options{Options: post.Options{TLS: authority.ClientConfig(authority.Issue(t, "relay"))}}, small()), link.Done, "")
}

func TestProxyCarriesCallsAndItsRefusalIsDown(t *testing.T) {
	target := testkit.Address(t)
	proxy, _ := url.Parse(receiver(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect || r.URL.Host != target || r.Header.Get("Proxy-Authorization") == "" {
			w.WriteHeader(http.StatusProxyAuthRequired)
		}
	}))
	proxy.User = url.UserPassword("u", "s3cret")
	options := Options{Options: post.Options{Proxy: http.ProxyURL(proxy)}}
	expect(t, carry(t, "http://"+target, options, small()), link.Done, "")
	expect(t, carry(t, "https://"+target, options, small()), link.Down, "the proxy answered 407")
}

func TestDamagedPayloadIsRefusedAndNeverArrivesWhole(t *testing.T) {
	address := receiver(t, func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(r.Body); err == nil {
			t.Error("the receiver got a whole body")
		}
	})
	m := message(inFile{link.Bytes(make([]byte, 2<<20)), hop.Errorf(hop.Damaged, "changed")})
	for _, keys := range [][]Key{nil, {Key("key")}} {
		if got := carry(t, address, Options{Keys: keys}, m); got.Verdict != link.Refuse || got.Code != hop.Damaged {
			t.Errorf("with %d keys: %+v", len(keys), got)
		}
	}
}

func TestResponseBecomesTheReplyAsItCame(t *testing.T) {
	address := receiver(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/xml")
		w.Header().Set("Content-Encoding", "gzip")
		switch r.URL.Path {
		case "/cut":
			w.Header().Set("Content-Length", "100")
		case "/large":
			_, _ = w.Write(make([]byte, 1000))
		}
		_, _ = io.WriteString(w, "not inflated")
	})
	m := small()
	if got := carry(t, address, Options{}, m); got.Reply != nil {
		t.Error("a reply was kept that nobody wants")
	}
	m.ReplyWanted = true
	reply := carry(t, address, Options{}, m).Reply
	if body, _ := reply.Payload.Bytes(); string(body) != "not inflated" || reply.ContentType != "application/xml" || reply.ContentEncoding != "gzip" {
		t.Errorf("got %q, %+v", body, reply)
	}
	expect(t, carry(t, address+"/cut", Options{}, m), link.Retry, "broke off")
	expect(t, carry(t, address+"/large", Options{}, m), link.Done, "larger than max_payload")
}

func TestDeadlineSuitsALargePayloadAndStillNoticesAStall(t *testing.T) {
	const size = 8 << 20
	for name, c := range map[string]struct {
		reads   int // MiB, at one in 20 s
		verdict link.Verdict
		took    time.Duration
	}{
		"slow":    {8, link.Done, 160 * time.Second},
		"stalled": {2, link.Unanswered, 70 * time.Second},
		"silent":  {0, link.Unanswered, 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				defer far.Close()
				go func() {
					_, _ = far.Read(make([]byte, 4096))
					for range c.reads {
						time.Sleep(20 * time.Second)
						_ = far.SetReadDeadline(time.Now().Add(time.Nanosecond))
						_, _ = io.CopyN(io.Discard, far, 1<<20)
					}
					if c.verdict == link.Done {
						_, _ = io.WriteString(far, "HTTP/1.1 204 No Content\r\n\r\n")
					}
				}()
				ctx := host.With(t.Context(), host.Host{Dial: func(context.Context, string, string) (net.Conn, error) { return near, nil }})
				start := time.Now()
				got := courier(t, ctx, "http://127.0.0.1", Options{}).Carry(ctx, message(large(size)))
				if took := time.Since(start).Round(time.Second); got.Verdict != c.verdict || took != c.took {
					t.Errorf("got %+v after %v, want verdict %d after %v", got, took, c.verdict, c.took)
				}
			})
		})
	}
}
