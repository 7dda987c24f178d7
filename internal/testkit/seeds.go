package testkit

import (
	"flag"
	"testing"
)

// Seeds returns how many seeds a slow random test should try: count, or one under -short.
// make test-race passes -short, since the race detector makes each seed about fifteen times slower.
func Seeds(count uint64) uint64 {
	if testing.Short() {
		return 1
	}
	return count
}

// FixRapidSeed makes the tests that use rapid try the same cases every time. Call it in TestMain.
// -rapid.seed=0 tries a new seed, and a failure prints the one to replay.
func FixRapidSeed() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	_ = flag.Set("rapid.nofailfile", "true")
}
