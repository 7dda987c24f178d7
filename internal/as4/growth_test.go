package as4_test

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/hop"
)

func (w world) gzip(text string) string {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err := zipper.Write([]byte(text))
	w.check(err)
	w.check(zipper.Close())
	return zipped.String()
}

// gzipMegabytes returns a few kilobytes that unpack to so many MiB.
func (w world) gzipMegabytes(count int) string {
	return strings.Repeat(w.gzip(strings.Repeat("x", 1<<20)), count)
}

func TestGzipThatGrowsOutOfProportionBecomesADeadLetter(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		bomb := w.gzip("--b\r\n\r\n") + w.gzipMegabytes(17) + w.gzip("\r\n--b--\r\n")
		erp := w.east(setup{}).As("erp")
		for id, contentType := range map[string]string{"whole": "text/plain", "parts": "multipart/related; boundary=b"} {
			erp.Send("west", id, bomb, "Content-Type", contentType, "Content-Encoding", "gzip", "Relay-Group", id)
			wantInTrail(t, erp.Await(id, hop.Failed), hop.ConversionFailed, "unpacks to more than")
		}
	})
}

func TestMessageThatOutgrowsItsSendersShareOfTheDiskFailsByItself(t *testing.T) {
	run(t, func(t *testing.T, w world) {
		disk := vfs.NewCrashableMem()
		disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 256<<20 + 12<<20, TotalBytes: 1 << 30})
		erp := w.StartOn(disk, "east", setup{route: "as4: {}, retry: {attempts: 1}"}.config(t, "east", "west")).As("erp")
		erp.Send("west", "1", w.gzipMegabytes(10), "Content-Encoding", "gzip")
		wantInTrail(t, erp.Await("1", hop.Failed), hop.RetriesExhausted, "share of the node's disk")
	})
}
