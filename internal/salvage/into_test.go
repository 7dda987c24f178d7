package salvage_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/relay/relay/internal/salvage"
)

func TestSalvageIntoAFileIsRefusedAndLeavesIt(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "edge.backup")
	if err := os.WriteFile(file, []byte("all that is left"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := salvage.Salvage(t.Context(), filepath.Join(dir, "data"), file, func(salvage.Finding) {}); err == nil {
		t.Error("it was not refused")
	}
	if _, err := os.Stat(file); err != nil {
		t.Error(err)
	}
}
