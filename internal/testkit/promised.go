package testkit

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Recording reports whether tests are to write down what is new, as RELAY_TEST_RECORD asks.
func Recording() bool { return os.Getenv("RELAY_TEST_RECORD") != "" }

// Promised compares what the program offers, a line each, with a file of all that it has ever offered.
// Recording adds to that file, and never takes from it.
func Promised(t testing.TB, path string, offered []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil && !Recording() {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range promised {
		if !slices.Contains(offered, line) {
			t.Errorf("programs may rely on this, which is gone or has changed:\n\t%s", line)
		}
	}
	added := slices.DeleteFunc(slices.Clone(offered), func(line string) bool { return slices.Contains(promised, line) })
	switch {
	case len(added) == 0:
	case Recording():
		all := slices.Compact(slices.Sorted(slices.Values(append(promised, added...))))
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	default:
		t.Errorf("these are new; to promise them for good, run the test with RELAY_TEST_RECORD=1:\n\t%s", strings.Join(added, "\n\t"))
	}
}
