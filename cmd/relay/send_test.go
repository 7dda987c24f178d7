package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit"
)

var large = strings.Repeat("0123456789abcdef", 100_000)

func TestSendAgainIsOneMessageUnlessSomethingDiffers(t *testing.T) {
	n, a, b := openNode(t, ""), saved(t, "a.xml", "same"), saved(t, "b.xml", "same")
	for _, c := range []struct {
		args       []string
		duplicates []bool
	}{
		{[]string{"erp", a}, []bool{false}},
		{[]string{"erp", a, b, "--expires=1h"}, []bool{true, false}},
		{[]string{"crm", a}, []bool{false}},
		{[]string{"erp", a, "--in-reply-to=1"}, []bool{false}},
		{[]string{"erp", a, a, "--id-from=Random"}, []bool{false, false}},
		{[]string{"erp", a, a, "--group=g", "--sequence=1", "--last"}, []bool{false, false}},
		{[]string{"erp", a, a, "--id-from=name"}, []bool{false, true}},
	} {
		var got []bool
		for _, receipt := range jsonLines[hop.Receipt](exits(t, 0, append([]string{"send", n.partner, "--json"}, c.args...)...)) {
			got = append(got, receipt.Duplicate)
		}
		if !slices.Equal(got, c.duplicates) {
			t.Errorf("%q: duplicates %v", c.args, got)
		}
	}
	// An id that changed between releases would double a message that is sent again after an upgrade.
	exits(t, 0, "send", n.partner, "erp", a).has("stored a.xml-da24cfa11e1eadee375e385c (a duplicate")
	exits(t, exitFailure, "send", n.partner, "erp", "--id-from=name", saved(t, "a.xml", "other"), b).has("IDConflict", "1 file after it went unsent")
	exits(t, exitFailure, "send", n.partner, "none", a, a+".missing").has("nothing was sent")
	exits(t, 0, "pull", n.partner, "none", t.TempDir()).has("Pulled 0")
}

func TestNumbersOnTheCommandLineMeanWhatTheySay(t *testing.T) {
	n, file := openNode(t, ""), saved(t, "a", "a")
	exits(t, 0, "send", n.partner, "erp", file, "--id=tenth", "--group=g", "--sequence=0010")
	exits(t, 0, "trace", n.admin, "tenth").has("Sequence 10")
	exits(t, exitUsage, "send", n.partner, "erp", file, "--group=g", "--sequence=0").has("at least 1")
	exits(t, exitUsage, "send", n.partner, "erp", file, "--wait-timeout=10m").has("to 5m")
	exits(t, exitUsage, "pull", n.partner, "erp", t.TempDir(), "--wait=10m").has("to 5m")
}

func TestSendWhoseAnswerIsLostStoresAPipeOnce(t *testing.T) {
	n, inbox := openNode(t, ""), t.TempDir()
	var calls atomic.Int32
	lossy := n.behind(t, func(w http.ResponseWriter, r *http.Request, node http.Handler) {
		switch calls.Add(1) {
		case 1:
			node.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case 2:
			w.WriteHeader(http.StatusBadGateway)
		default:
			node.ServeHTTP(w, r)
		}
	})
	if o := piped(t, 0, strings.NewReader(large), "send", lossy, "erp", "--id-from=random").has("trying again", "duplicate"); strings.Contains(o.stderr, "\r") {
		t.Errorf("a bar without a terminal: %q", o.stderr)
	}
	piped(t, exitFailure, strings.NewReader(""), "send", n.partner, "erp").has("--allow-empty")
	exits(t, 0, "pull", n.partner, "erp", inbox)
	if got := emptied(t, inbox); !slices.Equal(got, []string{large}) {
		t.Errorf("got %d files", len(got))
	}
}

func TestSendTellsHowFarTheMessageCame(t *testing.T) {
	recipient := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "re: %s", body)
	}))
	defer recipient.Close()
	n, file := openNode(t, "routes: [{to: hook, webhook: {url: "+recipient.URL+"}}, {to: erp, mailbox: {}}]"), saved(t, "a", "hello")
	exits(t, 0, "send", n.partner, "hook", file, "--wait=delivered").has("delivered a-")
	if o := exits(t, 0, "send", n.partner, "hook", file, "--wait=reply", "--id=question"); o.stdout != "re: hello" {
		t.Errorf("the reply is %q", o.stdout)
	}
	exits(t, exitTrouble, "send", n.partner, "erp", file, "--wait=delivered", "--wait-timeout=1ms").has("is stored, but not delivered")
	exits(t, exitFailure, "send", n.partner, "nobody", saved(t, "large", large)).has("UnknownRecipient")
	exits(t, exitAgain, "send", "--url=http://"+testkit.Address(t), "erp", file, "--retry-for=1ms").has("Is the node running?", "is safe")
	silent := n.behind(t, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	exits(t, exitAgain, "send", silent, "erp", file, "--retry-for=0", "--timeout=20ms", "--wait-timeout=0").has("nothing has moved")
	stranger := n.behind(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { fmt.Fprint(w, "{}") })
	exits(t, exitFailure, "send", stranger, "erp", file).has("not a node's receipt")
}

func TestCredentialsComeFromFlagsFilesAndTheEnvironment(t *testing.T) {
	const token = "a-token-of-some-length"
	authority := testkit.NewAuthority(t)
	server, client := authority.Issue(t, "relay", "127.0.0.1"), authority.Issue(t, "globex")
	n := openNode(t, fmt.Sprintf(`tls: {cert: %s, key: %s}
admin: {token: the-token-of-the-operator, tls: {cert: %[1]s, key: %[2]s}}
parties: {erp: {}, acme: {token: %s, may_send_to: erp}, globex: {certificate: %s, may_send_to: erp}}`, server.CertFile, server.KeyFile, token, client.CertFile))
	send := func(code int, flags ...string) output {
		t.Helper()
		return exits(t, code, append([]string{"send", "erp", saved(t, "a", "a"), "--json"}, flags...)...)
	}
	t.Setenv("RELAY_URL", n.url)
	send(exitFailure).has("--ca")
	send(exitFailure, "--ca", authority.CertFile).has("Unauthenticated", "$RELAY_TOKEN")
	t.Setenv("RELAY_CA", authority.CertFile)
	send(0, "--cert", client.CertFile, "--key", client.KeyFile).has(`"from":"globex"`)
	send(0, "--token-file", saved(t, "token", "\ufeff"+token+" \r\n")).has(`"from":"acme"`)
	if o := send(exitFailure, "--token-file", saved(t, "token", token+"\n"+token)).has("one word"); strings.Contains(o.stderr, token) {
		t.Error("the token is shown")
	}
	t.Setenv("RELAY_TOKEN", token)
	send(0, "--id=mine").has(`"from":"acme"`)
	exits(t, 0, "trace", "mine", n.partner).has("From acme")
	exits(t, exitFailure, "status", n.admin).has("$RELAY_ADMIN_TOKEN")
	t.Setenv("RELAY_CA", "")
	exits(t, 0, "status", n.admin, "--config", n.config).has("mailbox/* up 3")
}

func TestProgressBarIsWipedAndStaysSo(t *testing.T) {
	var screen bytes.Buffer
	bar := newProgress(&screen, "a\x1b", 4)
	bar.terminal, bar.due = &screen, time.Time{}
	fmt.Fprint(bar, "ab")
	bar.end()
	bar.due = time.Time{}
	fmt.Fprint(bar, "cd")
	if got := screen.String(); !strings.HasPrefix(got, "\ra\\x1b [==========          ]  50% 2 B") || !strings.HasSuffix(got, "   \r") {
		t.Errorf("got %q", got)
	}
}
