package nodeproc

import (
	"context"
	"os"
	"path/filepath"
	"sync"

	"github.com/relay/relay/internal/testkit"
)

// BinaryVariable names a relay command that is built already, so that packages of tests can share one.
const BinaryVariable = "RELAY_TEST_BINARY"

var binary struct {
	once sync.Once
	dir  string
	err  error
}

// Binary returns the path of the relay command. Unless BinaryVariable names one, the first
// call builds it as it is shipped: without cgo, and so without the race detector.
func Binary() (string, error) {
	if path := os.Getenv(BinaryVariable); path != "" {
		return path, nil
	}
	binary.once.Do(func() {
		if binary.dir, binary.err = os.MkdirTemp("", "relay-binary-"); binary.err == nil {
			binary.err = build(context.Background(), binary.dir)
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

func build(ctx context.Context, into string) error {
	// This makes go test run the caller again once the command has changed.
	if _, err := testkit.Packages(ctx, "-deps", testkit.Command); err != nil {
		return err
	}
	_, err := testkit.Go(ctx, "build", "-o", into, testkit.Command)
	return err
}
