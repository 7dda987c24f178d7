package kafkatest

import (
	"context"
	"os"
	"path/filepath"
)

// classArchive returns a file with a broker's classes as the JVM holds them, which halves the work
// of a start. One broker is run to make it, once for all processes. The JVM does without an archive
// that is missing or that another version of Java made, so a failure here only costs time.
func classArchive(ctx context.Context, classpath string) string {
	archive := filepath.Dir(classpath) + ".jsa"
	if _, err := os.Stat(archive); err == nil {
		return archive
	}
	lock, err := lockDirectory(filepath.Dir(archive))
	if err != nil {
		return archive
	}
	defer lock.Close()
	if _, err := os.Stat(archive); err == nil {
		return archive
	}
	unfinished := archive + ".new"
	defer os.Remove(unfinished)
	c, err := launch(ctx, Options{}, classpath, "-XX:ArchiveClassesAtExit="+unfinished)
	if err != nil {
		return archive
	}
	defer c.Close()
	c.Stop()
	_ = os.Rename(unfinished, archive)
	return archive
}
