package journal

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/datadir"
)

// markerGuard syncs the directory before Pebble names a new manifest in a marker. Pebble syncs both names
// at once, and a power cut that kept the marker alone would leave a journal that cannot be opened.
type markerGuard struct {
	vfs.FS
	syncDirectory func(path string) error
}

func (g markerGuard) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasPrefix(g.PathBase(path), datadir.ManifestMarker) {
		if err := g.syncDirectory(g.PathDir(path)); err != nil {
			return nil, err
		}
	}
	return g.FS.Create(path, category)
}

// spareMarkers lists a stand-in for each of Pebble's markers: one for the only format that a journal has
// ever had, and one for the newest manifest. They have the number zero, so a real marker overrules them.
type spareMarkers struct {
	vfs.FS
	format pebble.FormatMajorVersion
}

func (d spareMarkers) List(dir string) ([]string, error) {
	names, err := d.FS.List(dir)
	var newest uint64
	for _, name := range names {
		digits, isManifest := strings.CutPrefix(name, "MANIFEST-")
		if number, err := strconv.ParseUint(digits, 10, 64); isManifest && err == nil {
			newest = max(newest, number)
		}
	}
	if newest > 0 {
		names = append(names, fmt.Sprintf("%s0.%d", datadir.FormatMarker, d.format), fmt.Sprintf("%s0.MANIFEST-%06d", datadir.ManifestMarker, newest))
	}
	return names, err
}
