package relay

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/testkit"
)

// scrape returns each sample by its name and labels, as they are written.
func (s served) scrape(t *testing.T) map[string]float64 {
	t.Helper()
	status, page := exchange(http.DefaultClient, http.MethodGet, s.adminURL+"/metrics", "")
	problems, err := promlint.New(strings.NewReader(page)).Lint()
	if status != http.StatusOK || err != nil || len(problems) > 0 {
		t.Fatalf("%d %v %v\n%s", status, err, problems, page)
	}
	samples := map[string]float64{}
	for line := range strings.Lines(page) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			samples[line[:at]], _ = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
		}
	}
	return samples
}

func (s served) wantMetrics(t *testing.T, want map[string]float64) {
	t.Helper()
	got := s.scrape(t)
	for name, value := range want {
		if sample, ok := got[name]; !ok || sample != value {
			t.Errorf("%s is %v (present: %v), want %v", name, sample, ok, value)
		}
	}
}

func TestMetricsShowWhatIsStuckAndForHowLong(t *testing.T) {
	var seconds atomic.Int64
	start := time.Now().Truncate(time.Second)
	clock := host.Host{Now: func() time.Time { return start.Add(time.Duration(seconds.Load()) * time.Second) }}
	node := serveConfig(t, host.With(context.Background(), clock), mustLoad(t, "routes: [{to: 'b*', name: boxes, mailbox: {}}]"))
	node.send(t, "a", "b", "one", "two", "three", "one")
	node.post(t, "/v1/to/nobody", "", http.StatusNotFound, "Relay-From", "a")
	var lease struct{ Lease string }
	if err := json.Unmarshal([]byte(node.post(t, "/v1/mailboxes/b/pull", "", http.StatusOK)), &lease); err != nil {
		t.Fatal(err)
	}
	node.post(t, "/v1/mailboxes/b/ack", fmt.Sprintf(`{"lease":%q,"refuse":[{"from":"a","id":"two","reason":"no"}]}`, lease.Lease), http.StatusOK)
	seconds.Add(10)
	node.post(t, "/v1/to/b?group=g&sequence=2", "", http.StatusAccepted, "Relay-From", `say "hi"`)
	seconds.Add(10)
	node.send(t, "a", "b2", "four")
	node.operate(t, "/links/mailbox/boxes/pause")
	seconds.Add(10)

	const link = `{link="mailbox/boxes"}`
	node.wantMetrics(t, map[string]float64{
		"relay_link_oldest_age_seconds" + link: 10, "relay_link_backlog" + link: 1,
		"relay_link_accepted_total" + link: 5, "relay_link_delivered_total" + link: 1,
		"relay_link_bytes_total" + link: 3, "relay_link_failed_total" + link: 1,
		`relay_link_health{health="paused",link="mailbox/boxes"}`: 1, `relay_link_health{health="up",link="mailbox/boxes"}`: 0,
		`relay_intake_accepted_total{way="party/a"}`: 4, `relay_intake_bytes_total{way="party/a"}`: 15,
		`relay_intake_duplicates_total{way="party/a"}`: 1, `relay_intake_refused_total{way="party/a"}`: 1,
		`relay_intake_accepted_total{way="party/say \"hi\""}`: 1,
		"relay_ready": 1, "relay_dead_letters": 1,
		"relay_held_groups": 1, "relay_held_group_oldest_age_seconds": 30, "relay_gaps": 1, "relay_gap_oldest_age_seconds": 20,
	})
	if got := node.scrape(t); got["relay_journal_sync_duration_seconds_count"] < 6 || got["relay_disk_headroom_bytes"] <= 0 {
		t.Errorf("syncs or headroom are missing: %v", got)
	}
}

func TestMetricsFollowReloadsAndNeedTheToken(t *testing.T) {
	const expiry = `relay_certificate_expiry_timestamp_seconds{setting="parties.%s.certificate[0]"}`
	authority := testkit.NewAuthority(t)
	server, client := authority.Issue(t, "server"), authority.Issue(t, "client")
	endOf := func(c *x509.Certificate) float64 { return float64(c.NotAfter.Unix()) }
	with := func(party string) string {
		return fmt.Sprintf("tls: {cert: '%s', key: '%s'}\nparties: {%s: {certificate: '%s'}}\n", server.CertFile, server.KeyFile, party, client.CertFile)
	}
	node := serveFile(t, with("a"))
	node.try(with("b") + "unknown: 1")
	node.wantMetrics(t, map[string]float64{
		"relay_config_last_reload_successful": 0, fmt.Sprintf(expiry, "a"): endOf(client.TLS.Leaf),
		`relay_certificate_expiry_timestamp_seconds{setting="tls.cert"}`: endOf(server.TLS.Leaf),
	})
	node.become(with("b"))
	node.wantMetrics(t, map[string]float64{"relay_config_last_reload_successful": 1, fmt.Sprintf(expiry, "b"): endOf(client.TLS.Leaf)})
	for name := range node.scrape(t) {
		if strings.Contains(name, "parties.a") || strings.Contains(name, "party/a") {
			t.Errorf("%s has outlived its party", name)
		}
	}
	node.become(with("b") + "admin: {token: token-of-the-operators}")
	if status, _ := exchange(http.DefaultClient, http.MethodGet, node.adminURL+"/metrics", ""); status != http.StatusUnauthorized {
		t.Errorf("without the token: %d", status)
	}
}

func TestAlertsDashboardAndRunbookAgreeWithTheMetrics(t *testing.T) {
	server := testkit.NewAuthority(t).Issue(t, "server")
	node := serveText(t, fmt.Sprintf("tls: {cert: '%s', key: '%s'}\nparties: {a: {}}", server.CertFile, server.KeyFile))
	named := func(pattern, text string) (names []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			names = append(names, match[1])
		}
		if len(names) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		return slices.Compact(slices.Sorted(slices.Values(names)))
	}
	read := func(path string) string {
		text, err := os.ReadFile("../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	alerts, dashboard, runbook := read("examples/monitoring/alerts.yaml"), read("examples/monitoring/dashboard.json"), read("docs/operations.md")
	if !json.Valid([]byte(dashboard)) {
		t.Error("the dashboard is not JSON")
	}
	samples := strings.Join(slices.Collect(maps.Keys(node.scrape(t))), "\n")
	served := named(`(?m)^(\w+)`, samples)
	for _, name := range named(`\b((?:relay|go|process)_\w+)`, alerts+dashboard) {
		if !slices.Contains(served, name) && (runtime.GOOS == "linux" || !strings.HasPrefix(name, "process_")) {
			t.Errorf("an alert or panel names %s, which the node does not serve", name)
		}
	}
	own := named(`(?m)^(relay_\w+?)(?:_bucket|_sum|_count)?(?:\{|$)`, samples)
	if documented := named("`(relay_\\w+)", runbook); !slices.Equal(own, documented) {
		t.Errorf("the node serves\n%v\nand the runbook lists\n%v", own, documented)
	}
	if rules, sections := named(`alert: (\w+)`, alerts), named(`(?m)^### (Relay\w+)`, runbook); !slices.Equal(rules, sections) {
		t.Errorf("the alerts are\n%v\nand the runbook explains\n%v", rules, sections)
	}
}
