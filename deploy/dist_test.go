//go:build real

package deploy

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/relay/relay/internal/testkit"
)

// Another target, or -trimpath, would compile every package again.
func TestDistBuildsAStaticVersionedArchiveForThisMachine(t *testing.T) {
	dir := t.TempDir()
	dist := func(target string) *exec.Cmd {
		return inRoot(t, testkit.Need(t, "make", "make"), "dist", "VERSION=v1.2.3", "DISTFLAGS=", "DIST="+dir, "TARGETS="+target)
	}
	if out, err := dist("linux").CombinedOutput(); err == nil || !strings.Contains(string(out), `TARGETS has "linux"`) {
		t.Errorf("with half a target: %v\n%s", err, out)
	}
	output(t, dist(runtime.GOOS+"/"+runtime.GOARCH))

	name := "relay-v1.2.3-" + runtime.GOOS + "-" + runtime.GOARCH
	archive, err := os.ReadFile(filepath.Join(dir, name+".tar.gz"))
	must(t, err)
	sums, err := os.ReadFile(filepath.Join(dir, "relay-v1.2.3-checksums.txt"))
	must(t, err)
	if want := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name); string(sums) != want {
		t.Errorf("the checksums are %q, want %q", sums, want)
	}

	output(t, exec.Command("tar", "-C", dir, "-xzf", filepath.Join(dir, name+".tar.gz")))
	relay := filepath.Join(dir, name, "relay")
	if version := string(output(t, exec.Command(relay, "version"))); !strings.HasPrefix(version, "relay v1.2.3,") {
		t.Errorf("the version is %q", version)
	}
	for _, linked := range []string{"SECURITY.md", "docs/deployment.md", "charts/relay/examples/edge.yaml"} {
		_, err = os.Stat(filepath.Join(dir, name, linked))
		must(t, err)
	}
	if runtime.GOOS != "linux" {
		return
	}
	_, err = os.Stat(filepath.Join(dir, name, "relay.service"))
	must(t, err)
	program, err := elf.Open(relay)
	must(t, err)
	defer program.Close()
	if program.Section(".interp") != nil {
		t.Error("it needs a dynamic loader")
	}
}
