package testkit_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

// ending notes how a test would have ended.
type ending struct {
	testing.TB
	how string
}

func (e *ending) Skip(...any)           { e.note("skipped") }
func (e *ending) Fatalf(string, ...any) { e.note("failed") }

func (e *ending) note(how string) {
	if e.how == "" {
		e.how = how
	}
}

func TestMissingProgramIsAReportedSkip(t *testing.T) {
	skips := filepath.Join(t.TempDir(), "skips")
	t.Setenv("RELAY_TEST_SKIPS", skips)
	t.Setenv("CI", "")
	test := &ending{TB: t}
	testkit.Need(test, "no-such-program", "its-package")
	report, err := testkit.ReportSkips(skips)
	if test.how != "skipped" || !strings.HasSuffix(report, "apt-get install its-package):\n    "+t.Name()+"\n") {
		t.Errorf("the test %s, and reported %q (%v)", test.how, report, err)
	}
}

func TestMissingProgramFailsInCI(t *testing.T) {
	t.Setenv("RELAY_TEST_SKIPS", "")
	t.Setenv("CI", "true")
	test := &ending{TB: t}
	testkit.Need(test, "no-such-program", "its-package")
	if test.how != "failed" {
		t.Errorf("the test %s", test.how)
	}
}
