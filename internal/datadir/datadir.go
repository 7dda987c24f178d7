// Package datadir names what lies in a node's data directory, for the journal and for those who
// look at the directory without opening the journal.
package datadir

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relay/relay/internal/host"
)

// The entries of a data directory.
const (
	// Pebble is the directory of Pebble's files.
	Pebble = "journal"
	// Lock lies among Pebble's files, and is held by whoever uses the data directory.
	Lock = "LOCK"
	// Payloads is the directory of the payload files.
	Payloads = "payloads"
	// Witness says how far the journal is synced.
	Witness = "synced"
	// Unfinished is there from before the first write of a restore or salvage until after its last, so
	// that no node starts on part of a copy.
	Unfinished = "restoring"
)

// Pebble keeps its format, and which manifest is in force, in the names of two empty files that begin so.
const (
	FormatMarker   = "marker.format-version."
	ManifestMarker = "marker.manifest."
)

// CheckFinished refuses a directory that a restore or salvage has not finished writing.
func CheckFinished(disk host.Disk, dir string) error {
	if _, err := disk.Stat(disk.PathJoin(dir, Unfinished)); err == nil {
		return fmt.Errorf("a salvage or a restore into %s has not finished: wait for that, or empty the directory and begin again", dir)
	}
	return nil
}

// LacksMarker reports whether one of Pebble's markers is missing.
func LacksMarker(disk host.Disk, dir string) bool {
	names, err := disk.List(disk.PathJoin(dir, Pebble))
	has := func(marker string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, marker) })
	}
	return err == nil && (!has(FormatMarker) || !has(ManifestMarker))
}
