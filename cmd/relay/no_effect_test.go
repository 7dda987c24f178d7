package main

import (
	"path/filepath"
	"testing"
)

func TestFlagThatWouldHaveNoEffectIsRefusedByName(t *testing.T) {
	config := withParties(t)
	exits(t, exitUsage, "party", "add", "acme", "-c", config, "--admin=http://127.0.0.1:1").has("--admin has no effect without --reload")
	exits(t, exitUsage, "send", openNode(t, "").partner, "erp", config, "--wait-timeout=1m").has("--wait-timeout has no effect without --wait")
	// No directory can be made inside a file, so a node that took the flag would end too.
	exits(t, exitUsage, "serve", "-c", config, "--kafka=127.0.0.1:1", "--data", filepath.Join(config, "data")).has("--kafka has no effect")
	exits(t, exitUsage, "pull", openNode(t, "").partner, "erp", t.TempDir(), "--lease=24h").has("--lease from 0 to 12h")
	exits(t, exitUsage, "journal", "verify", "--data=").has("--data is empty")
	// Without a certificate, anybody's signature would do.
	exits(t, exitUsage, "as4", "inspect", "message.xml", "--cert=").has("--cert is empty")
}
