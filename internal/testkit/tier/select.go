package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/relay/relay/internal/testkit"
)

// A selection is some tests, and the packages that have them.
type selection struct{ names, packages []string }

var testDeclaration = regexp.MustCompile(`(?m)^func ((?:Test|Fuzz|Example)\w*)\(`)

// addedBy returns the tests in the files that are built only with tag.
func addedBy(ctx context.Context, tag string) (added selection, err error) {
	without, err := testkit.Packages(ctx, testkit.Module+"/...")
	if err != nil {
		return added, err
	}
	var untagged []string
	for _, p := range without {
		untagged = append(untagged, p.TestFiles()...)
	}
	with, err := testkit.Packages(ctx, "-tags="+tag, testkit.Module+"/...")
	if err != nil {
		return added, err
	}
	for _, p := range with {
		files := slices.DeleteFunc(p.TestFiles(), func(path string) bool { return slices.Contains(untagged, path) })
		names, err := testsIn(files)
		if err != nil {
			return added, err
		}
		if len(names) > 0 {
			added.names = append(added.names, names...)
			added.packages = append(added.packages, p.ImportPath)
		}
	}
	if len(added.names) == 0 {
		return added, fmt.Errorf("no test has the build tag %q", tag)
	}
	return added, nil
}

func testsIn(files []string) (names []string, err error) {
	for _, path := range files {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		for _, match := range testDeclaration.FindAllStringSubmatch(string(text), -1) {
			if match[1] != "TestMain" {
				names = append(names, match[1])
			}
		}
	}
	return names, nil
}
