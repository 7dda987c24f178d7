package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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

var constraint = regexp.MustCompile(`(?m)^//go:build (.*)`)

// A file with a mistyped tag would be run by no command, and nothing would say so.
func TestEveryTestIsInTheTierThatItsFileNames(t *testing.T) {
	selected := map[string][]string{}
	for _, tag := range testkit.TierTags {
		added, err := addedBy(t.Context(), tag)
		must(t, err)
		selected[tag] = added.names
	}
	for _, path := range testFiles(t) {
		text, err := os.ReadFile(path)
		must(t, err)
		var fileTag string
		if match := constraint.FindSubmatch(text); match != nil {
			fileTag = string(match[1])
		}
		if fileTag != "" && !slices.Contains(testkit.TierTags, fileTag) {
			t.Errorf("%s is built with %q, which is not one of %q", path, fileTag, testkit.TierTags)
		}
		names, err := testsIn([]string{path})
		must(t, err)
		for _, name := range names {
			for tag, tier := range selected {
				if runs := slices.Contains(tier, name); runs != (tag == fileTag) {
					t.Errorf("%s has the tag %q, but whether tier %s runs it is %t", name, fileTag, tag, runs)
				}
			}
		}
	}
}

// testFiles looks on the disk, since go list would not show what it leaves out.
// A file for one system says so in its name, and is left out here.
func testFiles(t *testing.T) (paths []string) {
	root, err := testkit.Root()
	must(t, err)
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return filepath.SkipDir
		}
		if strings.HasSuffix(path, "_test.go") && !strings.HasSuffix(path, "_linux_test.go") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}
