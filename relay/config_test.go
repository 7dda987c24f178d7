package relay

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/testkit"
	"github.com/relay/relay/ordering"
)

// loadText loads a file called relay.yaml. Its problems name files without their folder.
func loadText(t *testing.T, text string, edits ...func(*Config)) (config Config, problems string) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "relay.yaml"), []byte(cmp.Or(text, "{}")), 0o600); err != nil {
		t.Fatal(err)
	}
	config, err := LoadConfig(filepath.Join(dir, "relay.yaml"), edits...)
	if err != nil {
		problems = strings.ReplaceAll(err.Error(), dir+"/", "")
	}
	return config, problems
}

func mustLoad(t *testing.T, text string) Config {
	t.Helper()
	config, problems := loadText(t, text)
	if problems != "" {
		t.Fatal(problems)
	}
	return config
}

func TestAllProblemsAreReportedAtOnceWithoutEchoes(t *testing.T) {
	_, got := loadText(t, `listen: 8080
parties:
  acme:
    tokn: abc
    idempotent: sometimes
routes:
  - to: "*"
    mailbx: {}
  - to: orders
    webhook: {url: "${NO_SUCH_VARIABLE}", timeout: 5}
`)
	want := `relay.yaml:1: listen: "8080" is not a host and port, such as 127.0.0.1:8080
relay.yaml:4: parties.acme: unknown key "tokn"; did you mean "token"?
relay.yaml:5: parties.acme.idempotent: "sometimes" is not one of true, false, perMessage
relay.yaml:8: routes[0]: unknown key "mailbx"; did you mean "mailbox"?
relay.yaml:9: routes[1].to: "orders" is never reached, because routes[0] matches first; move it above that one
relay.yaml:10: routes[1].webhook.url: the environment variable NO_SUCH_VARIABLE is not set
relay.yaml:10: routes[1].webhook.timeout: "5" is not a duration such as 500ms, 30s, 10m, 12h or 7d`
	if got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestWhatCannotWorkIsRefusedWithoutShowingASecret(t *testing.T) {
	t.Setenv("SECRET", "s3cret")
	authority := testkit.NewAuthority(t)
	one, other := authority.Issue(t, "one"), authority.Issue(t, "other")
	hook := func(keys string) string {
		return "routes: [{to: a, webhook: {url: 'https://a.example', " + keys + "}}]"
	}
	member := func(keys string) string {
		return "kafka: {brokers: ['k:9092']}\ncluster: {token: s3cret, members: {relay: 'http://a'" + keys + "}"
	}
	for _, c := range [][2]string{
		{"cluster: {token: s3cret, members: {relay: 'http://a'}}", "kafka"},
		{"kafka: {brokers: ['k:9092']}\ncluster: {members: {relay: 'http://a'}}", "cluster.token: is missing"},
		{"node: b\n" + member("}"), `lacks this node, "b"`},
		{member(", b: 'http://a/'}"), "not a load balancer's"},
		{member(", b: 'http://u:s3cret@b'}"), "takes no credentials"},
		{member(", 'b c': 'http://b'}"), "is not a node's name"},
		{member("}, name: a.b"), "is not a name of"},
		{member("}, homes: {erp: b}"), "is not one of cluster.members"},
		{member("}") + "\nparties: {a: {token: s3cret}}", "is also a token of"},
		{member(", b: 'http://b'}") + "\npeers: {b: {token: x}}", "is also one of cluster.members"},
		{member("}") + "\npeers: {b: {kafka: {send: x, receive: y}}}", "cannot go with cluster"},
		{member("}") + "\nroutes: [{to: a, kafka: {topic: relay.register}}]", "relay.register"},
		{"listen: 0.0.0.0:8080", "without parties asks for no credentials"},
		{"listen: ':8080'", "without parties"},
		{"listen: 'relay.example:80'\nparties:", "without parties"},
		{"admin: {listen: '[::]:8081'}", "admin.token must be set"},
		{"listen: 127.0.0.1:8081", "each needs its own"},
		{"listen: ${SECRET}", "listen: the value with ${SECRET} is not a host and port"},
		{"node: my node", "is not a name of"},
		{"log: {level: loud}", "is not one of debug"},
		{"parties: {'relay:x': {}}", "reserved"},
		{"parties: {'a*': {}}", "belong to patterns"},
		{"parties: {a/b: {}}", "one segment"},
		{"parties: {' a': {}}", "cannot be a name"},
		{"parties: {a: {token: ''}}", "not empty"},
		{"parties: {a: {token: 'Bearer s3cret'}}", "without spaces"},
		{"parties: {a: {token: s3cret}, b: {token: [x, s3cret]}}", "parties.b.token[1]: is also a token of parties.a"},
		{"parties: {a: {token: s3cret}}\nadmin: {token: s3cret}", "admin.token: is also a token of parties.a"},
		{"parties: {a: {subject: x}, b: {subject: x}}", "is also a subject of"},
		{"parties: {a: {may_send_to: '!b'}}", "only exclusions"},
		{"parties: {a: {extract: {id: eventId}}}", "neither a JSON Pointer"},
		{"parties: {a: {extract: {group: /a~b}}}", "is not a JSON Pointer"},
		{"parties: {a: {overrides: [{to: 'e*'}, {to: 'erp*'}]}}", "overrides[0] matches first"},
		{"defaults: {duplicate_count: -1}", "cannot be negative"},
		{"routes: [{mailbox: {}}]", "routes[0].to: is missing"},
		{"routes: [{to: a}]", "needs a link"},
		{"routes: [{to: a, mailbox: {}, webhook: {}}]", "exactly one link"},
		{"routes: [{to: 'a*z', mailbox: {}}, {to: 'ab*yz', mailbox: {}}]", "never reached"},
		{"routes: [{to: a, mailbox: {}}, {to: b, name: a, mailbox: {}}]", "already the name of routes[0]"},
		{"routes: [{to: a, mailbox: {}, retry: {interval: 2m, max_interval: 1m}}]", "at least the interval"},
		{"routes: [{to: a, mailbox: {}, convert: {utf8: true, charset: klingon}}]", "not a supported charset"},
		{"routes: [{to: a, webhook: {url: 'ftp://u:s3cret@a'}}]", "must begin with https://"},
		{"routes: [{to: a, webhook: {url: 'https://u:s3cret%@a'}}]", "is not a URL"},
		{hook("signing_secret: my-s3cret"), "is not whsec_"},
		{hook("headers: {X-Key:s3cret}"), `a space after the colon`},
		{"parties: {acme:s3cret}", "a space after the colon"},
		{hook("headers: {relay-from: a}"), "set by the link"},
		{hook("headers: {webhook-hops: '7'}"), "set by the link"},
		{hook("headers: {Host: 'https://api.example/'}"), "a name or an address"},
		{hook(`headers: {A: "s3cret\r\nB: c"}`), "line break"},
		{hook("tls: {ca: none.pem}"), `"none.pem" cannot be read`},
		{hook("tls: {ca: relay.yaml}"), "holds no certificate"},
		{"tls: {cert: " + one.CertFile + "}", "needs both cert and key"},
		{"tls: {cert: " + one.CertFile + ", key: '-----BEGIN s3cret'}", "not its content"},
		{"tls: {cert: " + one.CertFile + ", key: " + other.KeyFile + "}", "not the certificate's private key"},
	} {
		if _, got := loadText(t, c[0]); !strings.Contains(got, c[1]) || !strings.HasPrefix(got, "relay.yaml") || strings.Contains(got, "s3cret") {
			t.Errorf("%s\n got %s\nwant %s", c[0], got, c[1])
		}
	}
}

func TestEditsComeBeforeTheCheckAndAreNotBlamedOnTheFile(t *testing.T) {
	if _, problems := loadText(t, "listen: 0.0.0.0:80", func(c *Config) { c.Listen = "127.0.0.1:80" }); problems != "" {
		t.Error(problems)
	}
	if _, problems := loadText(t, "listen: 127.0.0.1:80", func(c *Config) { c.Listen = "80" }); !strings.HasPrefix(problems, `listen: "80"`) {
		t.Errorf("got %q", problems)
	}
}

func TestTermsAreInheritedAndZeroDiffersFromAbsent(t *testing.T) {
	p := newPlan(mustLoad(t, `
max_payload: 10MiB
defaults: {idempotent: true, group: main, gap_timeout: 1m}
parties:
  acme:
    duplicates: flag
    duplicate_window: 30d
    duplicate_count: 5
    extract: {id: digest, group: /order}
    wait: delivered
    max_waiting: 7
    skip_gaps: true
    group_idle: 2d
    group_remember: 60d
    receipt_timeout: 1h
    notify_failure: true
    notify_delivery: true
    overrides:
      - {to: bulk, group: "", quota: 0, idempotent: perMessage, notify_delivery: false}
      - {to: "*"}
`), zerolog.Nop())
	const day = 24 * time.Hour
	acme := engine.Terms{
		Idempotent: ordering.Always, FlagDuplicates: true, Window: ordering.Window{Time: 30 * day, Count: 5}, Quota: 1 << 30,
		Group: "main", Extract: engine.Extract{IDFromDigest: true, Group: "/order"}, Wait: engine.WaitDelivered,
		Sequencing: ordering.Limits{MaxWaiting: 7, GapTimeout: time.Minute, Idle: 2 * day, Remember: 60 * day},
		SkipGaps:   true, ReceiptTimeout: time.Hour, NotifyFailure: true, NotifyDelivery: true,
	}
	bulk := acme
	bulk.Group, bulk.Quota, bulk.Idempotent, bulk.NotifyDelivery = "", 0, ordering.PerMessage, false
	bulk.QuotaIsSet = true
	want := engine.Party{Terms: acme, Overrides: []engine.Override{{To: "bulk", Terms: bulk, OwnQuota: true}, {To: "*", Terms: acme}}}
	want.Subscriptions = engine.SubscriberTerms{Max: 100, Quota: 1 << 30}
	if got := p.engine.Parties["acme"]; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if p.engine.Defaults.Quota != 0 {
		t.Error("a sender that is no party has a quota")
	}
}

func TestDefaultQuotaHoldsTheLargestPayload(t *testing.T) {
	p := newPlan(mustLoad(t, "max_payload: 5GiB\nparties: {acme: {}}"), zerolog.Nop())
	if quota := p.engine.Parties["acme"].Terms.Quota; quota <= 5<<30 {
		t.Errorf("the quota is %d", quota)
	}
}

func TestRetentionZeroScrubs(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"":             engine.DefaultRetention,
		"retention: 0": 0,
		"retention: 0\nroutes: [{to: a, mailbox: {}, retention: 1h}]": time.Hour,
		"retention: 1h\nroutes: [{to: a, mailbox: {}, retention: 0}]": 0,
	} {
		p := newPlan(mustLoad(t, text), zerolog.Nop())
		if got := p.engine.Routes[0].Retention; got != want || p.scrubs() != strings.Contains(text, "retention: 0") {
			t.Errorf("%q: retention %v, scrubs %t", text, got, p.scrubs())
		}
	}
}

func TestPrintingAConfigShowsNoSecret(t *testing.T) {
	config := mustLoad(t, "admin: {token: s3cret1}\nparties: {a: {token: s3cret2}}")
	encoded, err := json.Marshal(config)
	if shown := fmt.Sprintf("%v %+v %#v %s", config, config, config, encoded); err != nil || strings.Contains(shown, "s3cret") {
		t.Errorf("%v %s", err, shown)
	}
}
