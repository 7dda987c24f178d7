package nodeproc

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

const module = "github.com/relay/relay"

var binary struct {
	once sync.Once
	dir  string
	err  error
}

// Binary returns the path of the relay command, which the first call builds as
// it is shipped: without cgo, and so without the race detector.
func Binary() (string, error) {
	binary.once.Do(func() {
		if binary.dir, binary.err = os.MkdirTemp("", "relay-binary-"); binary.err == nil {
			binary.err = build(binary.dir)
		}
	})
	return filepath.Join(binary.dir, "relay"), binary.err
}

// RemoveBinary deletes what Binary built. Defer it in TestMain or main.
func RemoveBinary() {
	if binary.dir != "" {
		os.RemoveAll(binary.dir)
	}
}

func build(into string) error {
	root, err := goCommand("", "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return err
	}
	// go test repeats a cached result unless a file that the test itself opened has changed.
	sources, err := goCommand(root, "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", "./cmd/relay")
	if err != nil {
		return err
	}
	for dir := range strings.SplitSeq(sources, "\n") {
		if _, err := os.ReadDir(dir); err != nil {
			return err
		}
	}
	_, err = goCommand(root, "build", "-o", into, "./cmd/relay")
	return err
}

func goCommand(dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}
