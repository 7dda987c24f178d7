package as4test

import (
	"os"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

const capturesVariable = "RELAY_TEST_AS4_CAPTURES"

// Captures returns the folder of messages that other products sent. They are other people's files
// and no part of this repository, so the test is skipped unless the environment names it.
func Captures(t testing.TB) string {
	t.Helper()
	folder := os.Getenv(capturesVariable)
	if folder == "" {
		testkit.SkipOptional(t, capturesVariable+" does not name the folder of AS4 captures")
	}
	if _, err := os.Stat(folder); err != nil {
		t.Fatalf("%s: %v", capturesVariable, err)
	}
	return folder
}
