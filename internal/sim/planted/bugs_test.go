package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// This runs in the first tier, so that the change which outdates a bug also mends it. make planted tries them.
func TestEveryBugCanStillBePlanted(t *testing.T) {
	planted, err := plantInShipped(t.Context())
	must(t, err)
	overlay, err := writeOverlay(t.TempDir(), planted)
	must(t, err)
	build := []string{"build", "-overlay", overlay}
	for path := range planted {
		build = append(build, filepath.Dir(path))
	}
	_, err = testkit.Go(t.Context(), build...)
	must(t, err)
	_, err = findSimulator(t.Context())
	must(t, err)
}

var shouting = []bug{{name: "shouting", edits: []edit{before("greet", "return text", "text = strings.ToUpper(text)", "strings")}}}

const (
	greeting = "func greet(text string) string { return text }\n"
	printing = "import \"strings\"\nfunc main() { os.Stdout.WriteString(greet(strings.TrimSpace(\" hello \"))) }\n"
)

func TestBugFollowsItsFunctionToAnotherFile(t *testing.T) {
	const head = "package main\nimport \"os\"\n"
	for name, files := range map[string]map[string]string{
		"beside its caller":             {"main.go": head + printing + greeting},
		"in a file without that import": {"renamed.go": head + printing, "moved.go": "package main\n" + greeting},
	} {
		t.Run(name, func(t *testing.T) {
			// An overlay names files as go sees them, and on macOS the way to a temporary folder has a link.
			dir, err := filepath.EvalSymlinks(t.TempDir())
			must(t, err)
			sources := testkit.Sources{}
			must(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module greeter\n"), 0o600))
			for name, text := range files {
				sources[filepath.Join(dir, name)] = text
				must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
			}
			planted, err := plant(sources, shouting)
			must(t, err)
			overlay, err := writeOverlay(t.TempDir(), planted)
			must(t, err)
			for onTrial, want := range map[string]string{"shouting": "HELLO", "another": "hello"} {
				t.Setenv(trialVariable, onTrial)
				if got, err := testkit.Go(t.Context(), "run", "-C", dir, "-overlay", overlay, "."); got != want {
					t.Errorf("with %q on trial it printed %q, want %q (%v)", onTrial, got, want, err)
				}
			}
		})
	}
}

func TestBugWithoutExactlyOnePlaceIsRefused(t *testing.T) {
	for want, sources := range map[string]testkit.Sources{
		"0 times": {"/a/a.go": "package a\n" + strings.ReplaceAll(greeting, "greet", "hail")},
		"2 times": {"/a/a.go": "package a\n" + greeting, "/b/b.go": "package b\n" + greeting},
	} {
		if _, err := plant(sources, shouting); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
