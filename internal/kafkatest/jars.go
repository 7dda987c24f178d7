package kafkatest

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/relay/relay/internal/testkit"
)

//go:embed pom.xml
var pom []byte

// Classpath returns the Java class path of a broker, which has the Java client too.
func Classpath(ctx context.Context) (string, error) { return ResolveJars(ctx, pom) }

// ResolveJars returns a class path with the dependencies of a POM. Maven puts
// them in the user's cache directory once, however many processes ask at a time.
func ResolveJars(ctx context.Context, pom []byte) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "relay-test")
	jars := filepath.Join(cache, fmt.Sprintf("jars-%.8x", sha256.Sum256(pom)))
	classpath := filepath.Join(jars, "*")
	if _, err := os.Stat(jars); err == nil {
		return classpath, nil
	}

	// One lock for all POMs, since Maven's own repository is not safe to share.
	lock, err := lockDirectory(cache)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(jars); err == nil {
		return classpath, nil
	}
	if err := download(ctx, pom, jars); err != nil {
		return "", fmt.Errorf("resolve jars: %w", err)
	}
	return classpath, nil
}

// download creates the directory jars whole or not at all.
func download(ctx context.Context, pom []byte, jars string) error {
	work, err := os.MkdirTemp(filepath.Dir(jars), "download-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), pom, 0o600); err != nil {
		return err
	}
	maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
		"dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=jars")
	maven.Dir = work
	if err := testkit.Run(maven); err != nil {
		return err
	}
	return os.Rename(filepath.Join(work, "jars"), jars)
}

// lockDirectory creates dir and holds it until the result is closed or the process ends.
func lockDirectory(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		lock.Close()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return lock, nil
}
