package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/testkit"
)

// joined returns a file that holds the others, one after another.
func joined(t *testing.T, paths ...string) string {
	var all []byte
	for _, path := range paths {
		data, err := os.ReadFile(path)
		succeed(t, err)
		all = append(all, data...)
	}
	return saved(t, "joined.pem", string(all))
}

func TestPinnedFileHoldsOneCertificateAndAtMostItsChain(t *testing.T) {
	key := as4test.Key("gateway").Key
	old := as4test.Files(t, as4test.Certify(key, "b", time.Now().AddDate(0, 6, 0)))
	renewed := as4test.Files(t, as4test.Certify(key, "b", time.Now().AddDate(1, 0, 0)))
	ca := testkit.NewAuthority(t)
	files := strings.NewReplacer("CERT", old.Cert, "KEY", old.Key, "TWO", joined(t, old.Cert, renewed.Cert), "CHAIN", joined(t, ca.Issue(t, "b").CertFile, ca.CertFile))
	config := func(text string) string { return saved(t, "relay.yaml", files.Replace(text)) }
	const serving = "tls: {cert: CERT, key: KEY}\n"
	exits(t, 0, "check", config(serving+"parties: {b: {certificate: CHAIN}}"))
	exits(t, exitFailure, "check", config(serving+"parties: {b: {certificate: TWO}}")).has("a file of its own")
	exits(t, exitFailure, "check", config("as4: {id: a, keys: [{cert: CERT, key: KEY}]}\nparties: {b: {as4: {id: b, certificate: TWO}}}")).has("a file of its own")
}

func TestStatusDoctorAndMetricsAgreeOnAnExpiredCertificate(t *testing.T) {
	key := as4test.Key("gateway").Key
	old := as4test.Files(t, as4test.Certify(key, "old", time.Now().AddDate(0, 0, -1)))
	good := as4test.Files(t, as4test.Certify(key, "good", time.Now().AddDate(1, 0, 0)))
	files := strings.NewReplacer("OLD", old.Cert, "GOOD", good.Cert, "KEY", good.Key, "BOTH", joined(t, good.Cert, old.Cert))
	const serving, gateway = "tls: {cert: GOOD, key: KEY}\n", "as4: {id: a, keys: [{cert: GOOD, key: KEY}]}\n"
	for _, c := range []struct {
		config, setting string
		// replaced says that another of its list is valid.
		replaced bool
	}{
		{"tls: {cert: OLD, key: KEY}", "tls.cert", false},
		{"tls: {cert: BOTH, key: KEY}", "tls.cert", false},
		{"tls: {cert: GOOD, key: KEY, client_ca: OLD}\nparties: {b: {subject: b}}", "tls.client_ca", false},
		{"routes: [{to: b, webhook: {url: 'https://127.0.0.1:1', tls: {cert: OLD, key: KEY}}}]", "routes[0].webhook.tls.cert", false},
		{"routes: [{to: b, webhook: {url: 'https://127.0.0.1:1', tls: {ca: OLD}}}]", "routes[0].webhook.tls.ca", false},
		{serving + "parties: {b: {certificate: OLD}}", "parties.b.certificate[0]", false},
		{serving + "parties: {b: {certificate: [OLD, GOOD]}}", "parties.b.certificate[0]", true},
		{"as4: {id: a, keys: [{cert: OLD, key: KEY}]}", "as4.keys[0]", false},
		{"as4: {id: a, keys: [{cert: OLD, key: KEY}, {cert: GOOD, key: KEY}]}", "as4.keys[0]", true},
		{gateway + "parties: {b: {as4: {id: b, certificate: OLD}}}", "parties.b.as4.certificate[0]", false},
	} {
		t.Run(c.config, func(t *testing.T) {
			n := openNode(t, files.Replace(c.config))
			statusCode, level := exitTrouble, "failure"
			if c.replaced {
				statusCode, level = 0, "warning"
			}
			exits(t, statusCode, "status", n.admin).has(c.setting + " expired on")
			exits(t, exitFailure, "check", "--strict", n.config).has(c.setting + ": ")

			var findings strings.Builder
			run(t.Context(), []string{"doctor", n.config}, &findings, io.Discard)
			if !regexp.MustCompile(level + ` +` + regexp.QuoteMeta(strings.TrimSuffix(c.setting, "[0]")) + `.*(expired on|outside its dates)`).MatchString(findings.String()) {
				t.Errorf("doctor has no %s for it:\n%s", level, &findings)
			}
			if expiry := n.metric(t, fmt.Sprintf("relay_certificate_expiry_timestamp_seconds{setting=%q}", c.setting)); expiry > float64(time.Now().Unix()) {
				t.Errorf("by the metrics it lasts until %v", expiry)
			}
		})
	}
	exits(t, 0, "status", openNode(t, files.Replace("routes: [{to: b, webhook: {url: 'https://127.0.0.1:1', tls: {ca: BOTH}}}]")).admin)
}

func (n testNode) metric(t *testing.T, sample string) float64 {
	t.Helper()
	response, err := http.Get(strings.TrimPrefix(n.admin, "--admin=") + "/metrics")
	succeed(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	succeed(t, err)
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(sample) + ` (.*)`).FindSubmatch(page)
	if match == nil {
		t.Fatalf("the metrics lack %s", sample)
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	succeed(t, err)
	return value
}
