package main

import "testing"

func TestEveryBugCanStillBePlanted(t *testing.T) {
	if err := withBugs(t.Context(), "../../..", t.TempDir(), "build", "./relay"); err != nil {
		t.Fatal(err)
	}
}
