package journal

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// markerGuard syncs the directory before Pebble names a new manifest in a marker. Pebble syncs both names
// at once, and a power cut that kept the marker alone would leave a journal that cannot be opened.
type markerGuard struct {
	vfs.FS
	syncDirectory func(path string) error
}

func (g markerGuard) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasPrefix(g.PathBase(path), "marker.manifest.") {
		if err := g.syncDirectory(g.PathDir(path)); err != nil {
			return nil, err
		}
	}
	return g.FS.Create(path, category)
}
