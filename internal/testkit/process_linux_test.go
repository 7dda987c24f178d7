//go:build soak

package testkit_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit"
)

func TestChildDiesWithAKilledTestBinary(t *testing.T) {
	const logVariable = "RELAY_TEST_CHILD_LOG"
	if logPath := os.Getenv(logVariable); logPath != "" {
		sleep := exec.Command("sleep", "60")
		sleep.Stdout = os.Stdout
		child, err := testkit.StartProcess(sleep, logPath)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Println("started")
		t.Fatalf("not killed: %v", child.Wait())
	}

	// The pipe ends only when both parent and child are gone.
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer read.Close()
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), logVariable+"="+filepath.Join(t.TempDir(), "child.log"))
	cmd.Stdout = write
	parent, err := testkit.StartProcess(cmd, filepath.Join(t.TempDir(), "parent.log"))
	write.Close()
	if err != nil {
		t.Fatal(err)
	}
	if err := read.SetReadDeadline(time.Now().Add(30 * time.Second)); err != nil {
		t.Fatal(err)
	}
	line, err := bufio.NewReader(read).ReadString('\n')
	parent.Kill()
	if line != "started\n" {
		t.Fatalf("the parent said %q, %v", line, err)
	}
	if _, err := io.ReadAll(read); err != nil {
		t.Fatalf("the child lives on: %v", err)
	}
}
