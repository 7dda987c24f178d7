package testkit

import "testing"

// Bulky marks a test that needs much data to show a limit. It is left out under -short, where the race
// detector would make it ten times slower. make test runs it, and make soak races it.
func Bulky(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too bulky for -short")
	}
}
