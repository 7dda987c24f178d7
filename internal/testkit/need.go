// Package testkit holds what tests against real programs share: skipping
// loudly, ports, child processes, certificates and the project's source. It imports
// nothing of the product, so the tests of any package may use it.
package testkit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// SkipsVariable names a file that collects the reasons for skipping. go test
// hides them, so the command that runs a tier sets it, and ends with ReportSkips.
const SkipsVariable = "RELAY_TEST_SKIPS"

// Need returns the path of program. If it is missing the test is skipped, with
// the advice to install the Debian package aptPackage; under CI=true it fails.
func Need(t testing.TB, program, aptPackage string) string {
	t.Helper()
	return need(t, program, "Debian and Ubuntu: apt-get install "+aptPackage)
}

// NeedConda is Need for a program that conda-forge has and Debian lacks.
func NeedConda(t testing.TB, program, condaPackage string) string {
	t.Helper()
	return need(t, program, "micromamba install -c conda-forge "+condaPackage)
}

func need(t testing.TB, program, advice string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Skip(t, fmt.Sprintf("%s is not on PATH (%s)", program, advice))
	}
	return path
}

// Skip skips a test that this machine cannot run, so that the run reports
// it. Under CI=true it fails the test instead: there, everything must run.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot run, and CI=true forbids skipping: %s", reason)
	}
	SkipOptional(t, reason)
}

// SkipOptional is Skip for what no machine can install, and so is allowed under CI=true too.
func SkipOptional(t testing.TB, reason string) {
	t.Helper()
	if err := recordSkip(t.Name(), reason); err != nil {
		t.Fatalf("cannot report the skip (%s): %v", reason, err)
	}
	t.Skip(reason)
}

func recordSkip(test, reason string) error {
	path := os.Getenv(SkipsVariable)
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = fmt.Fprintf(file, "%s\t%s\n", reason, test)
	return err
}

// ReportSkips lists the tests that the file at path has collected, by their reasons.
func ReportSkips(path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	var report strings.Builder
	var previous string
	for _, line := range slices.Sorted(strings.Lines(string(text))) {
		reason, test, _ := strings.Cut(line, "\t")
		if reason != previous {
			fmt.Fprintf(&report, "\nSKIPPED, because %s:\n", reason)
		}
		report.WriteString("    " + test)
		previous = reason
	}
	return report.String(), nil
}
