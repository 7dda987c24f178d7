//go:build real

package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/testkit"
)

// A story is what Prometheus scrapes, a sample a minute, and the alerts that then fire at some times.
type story struct {
	series map[string]string
	// firing lists each alert as its name, and its instance if it has one.
	firing map[string][]string
}

// tell has Prometheus's own engine judge the stories by the rules.
func tell(t *testing.T, rules []byte, stories map[string]story) {
	type fields = map[string]any
	var tests []fields
	for name, s := range stories {
		var series, checks []fields
		for labels, values := range s.series {
			series = append(series, fields{"series": labels, "values": values})
		}
		for at, alerts := range s.firing {
			samples := []fields{}
			for _, alert := range alerts {
				name, instance, _ := strings.Cut(alert, " ")
				samples = append(samples, fields{"value": 1, "labels": strings.TrimSuffix(`{alertname="`+name+`",instance="`+instance+`"`, `,instance=""`) + "}"})
			}
			checks = append(checks, fields{"expr": `count by (alertname, instance) (ALERTS{alertstate="firing"})`, "eval_time": at, "exp_samples": samples})
		}
		tests = append(tests, fields{"name": name, "interval": "1m", "input_series": series, "promql_expr_test": checks})
	}
	text, err := yaml.Marshal(fields{"rule_files": []string{"rules.yaml"}, "evaluation_interval": "1m", "tests": tests})
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rules, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "tests.yaml"), text, 0o600))
	output(t, exec.CommandContext(t.Context(), testkit.Need(t, "promtool", "prometheus"), "test", "rules", filepath.Join(dir, "tests.yaml")))
}

const onA, onB = `{job="relay",instance="a"}`, `{job="relay",instance="b"}`

func TestAlertsFireForANodeThatIsAwayInAnyWay(t *testing.T) {
	tell(t, []byte(read(t, "examples/monitoring/alerts.yaml")), map[string]story{
		"sound":          {map[string]string{"up" + onA: "1x30"}, map[string][]string{"30m": nil}},
		"restarted once": {map[string]string{"up" + onA: "1x5 stale 1x9", "process_start_time_seconds" + onA: "1x5 stale 400x9"}, map[string][]string{"7m": nil, "15m": nil}},
		"not answering":  {map[string]string{"up" + onA: "1x5 0x9"}, map[string][]string{"10m": {"RelayDown a"}}},
		"never seen":     {map[string]string{`up{job="other"}`: "1x9"}, map[string][]string{"5m": {"RelayDown"}}},
		"one of two gone": {
			map[string]string{"up" + onA: "1x30", "up" + onB: "1x5 stale _x9 1x9"},
			map[string][]string{"10m": {"RelayDown b"}, "20m": nil},
		},
		"the only one gone": {map[string]string{"up" + onA: "1x5 stale"}, map[string][]string{"10m": {"RelayDown a"}, "25h": {"RelayDown"}}},
		"crashing again and again": {
			map[string]string{"up" + onA: "1x15", "process_start_time_seconds" + onA: "0+60x15"},
			map[string][]string{"10m": {"RelayRestarting a"}},
		},
	})
}

func TestEveryOtherAlertFiresOnASickNodeAndNoneOnASoundOne(t *testing.T) {
	sick, sound := story{series: map[string]string{"up" + onA: "1x250"}}, story{map[string]string{"up" + onA: "1x250"}, map[string][]string{"250m": nil}}
	var alerts []string
	for _, c := range []struct{ alert, metric, labels, sick, sound string }{
		{"RelayNotReady", "relay_ready", "", "0", "1"},
		{"RelayDiskFilling", "relay_disk_headroom_bytes", "", "1000", "9000000000"},
		{"", "relay_journal_sync_duration_seconds_bucket", `le="1",`, "0", "0+1"},
		{"", "relay_journal_sync_duration_seconds_bucket", `le="0.01",`, "0", "0+1"},
		{"RelaySyncSlow", "relay_journal_sync_duration_seconds_bucket", `le="+Inf",`, "0+1", "0+1"},
		{"RelaySyncHangs", "relay_journal_sync_under_way_seconds", "", "60", "0.01"},
		{"RelayLinkStopped", "relay_link_health", `health="stopped",`, "1", "0"},
		{"RelayLinkDown", "relay_link_health", `health="down",`, "1", "0"},
		{"RelayLinkPaused", "relay_link_health", `health="paused",`, "1", "0"},
		{"RelayBacklogOld", "relay_link_oldest_age_seconds", "", "1000", "1"},
		{"RelayDeadLetters", "relay_dead_letters", "", "1", "0"},
		{"RelayMessagesFailing", "relay_failing_messages", "", "3", "0"},
		{"RelayGroupHeld", "relay_held_group_oldest_age_seconds", "", "2000", "1"},
		{"RelayGapOpen", "relay_gap_oldest_age_seconds", "", "1000", "1"},
		{"RelayRecordsDeferred", "relay_deferred_records", "", "1", "0"},
		{"", "relay_deferred_oldest_age_seconds", "", "400000", "1000"},
		{"RelayRecordsExpiring", "relay_deferred_time_left_seconds", "", "200000", "600000"},
		{"RelaySubscriptionMisses", "relay_subscriptions", `state="full",`, "1", "0"},
		{"", "relay_intake_accepted_total", "", "0", "0+100"},
		{"", "relay_intake_duplicates_total", "", "0", "0"},
		{"RelayIntakeRefused", "relay_intake_refused_total", "", "0+1", "0+1"},
		{"RelayAuthFailing", "relay_auth_failures_total", `credentials="wrong",`, "0+2", "3"},
		{"RelayCertificateExpiring", "relay_certificate_expiry_timestamp_seconds", "", "86400", "9000000"},
		{"RelayReloadFailed", "relay_config_last_reload_successful", "", "0", "1"},
	} {
		series := c.metric + "{" + c.labels + onA[1:]
		sick.series[series], sound.series[series] = c.sick+"x250", c.sound+"x250"
		if c.alert != "" {
			alerts = append(alerts, c.alert+" a")
		}
	}
	sick.firing = map[string][]string{"250m": alerts}
	tell(t, []byte(read(t, "examples/monitoring/alerts.yaml")), map[string]story{"sick": sick, "sound": sound})
}

func TestChartAlertsOnAPodThatHasNeverRunWhileOthersDo(t *testing.T) {
	rendered := output(t, helm(t, "template", "relay", chart, "--namespace", namespace, "--show-only", "templates/podrule.yaml",
		"--set", "serviceMonitor.enabled=true,networkPolicy.enabled=false"))
	var rule struct{ Spec any }
	must(t, yaml.Unmarshal(rendered, &rule))
	rules, err := yaml.Marshal(rule.Spec)
	must(t, err)
	tell(t, rules, map[string]story{
		"pending": {map[string]string{"up" + onA: "1x9"}, map[string][]string{"5m": {"RelayDown b2b/relay-0"}}},
		"running": {map[string]string{`up{job="relay",instance="b2b/relay-0"}`: "1x9"}, map[string][]string{"5m": nil}},
	})
}
