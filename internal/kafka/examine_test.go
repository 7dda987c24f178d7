package kafka

import (
	"strings"
	"testing"

	"github.com/relay/relay/internal/checkup"
	"github.com/relay/relay/internal/host"
)

func TestExaminationNamesEachRightOfAMember(t *testing.T) {
	withFake(t, func(t *testing.T, k *testCluster) {
		n, needs := k.node(""), Needs{Member: map[string]int32{k.topic(1): 1}}
		for _, right := range []string{"Read", "Write", "Delete"} {
			expectFinding(t, n, needs, checkup.OK, "has the right "+right)
		}
	})
}

func examined(t *testing.T, n *node, needs Needs, level checkup.Level) (text string) {
	var report checkup.Report
	n.cluster().Examine(host.With(t.Context(), host.Host{Dial: n.kafka.dial}), n.name, needs, &report)
	for _, finding := range report.Findings {
		if finding.Level == level {
			text += finding.Detail + ": " + finding.Mend + "\n"
		}
	}
	return text
}

func expectFinding(t *testing.T, n *node, needs Needs, level checkup.Level, want string) {
	t.Helper()
	if found := examined(t, n, needs, level); !strings.Contains(found, want) {
		t.Errorf("no %s has %q in\n%s", level, want, found)
	}
}
