package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/datadir"
)

// ErrDamaged is wrapped by the error of a journal that has lost or spoilt something that was synced. See Salvage.
var ErrDamaged = errors.New(`the journal is damaged; "relay journal verify" says what is left, and "relay journal salvage" makes a sound journal of that`)

// inspect refuses a journal that has lost something that was synced. It changes nothing, and must come
// first: Pebble takes damage in a log or the manifest for their end, and deletes the files that seem left over.
func (j *Journal) inspect() error {
	if _, err := j.disk.Stat(j.path(datadir.Pebble)); errors.Is(err, fs.ErrNotExist) {
		return j.checkUnused()
	}
	var manifestHasHole bool
	tables, logs, err := j.openTables(j.pebbleOptions(), func(manifest recordFile) { manifestHasHole = manifest.hasHole() })
	if err == nil {
		defer tables.Close()
	}
	switch {
	case manifestHasHole:
		return fmt.Errorf("part of its list of files is unreadable: %w", ErrDamaged)
	case errors.Is(err, pebble.ErrDBDoesNotExist):
		return j.checkUnused()
	case err != nil:
		return err
	}
	reader := logReader{disk: j.disk}
	reader.reached, err = j.syncPointIn(tables)
	if err == nil {
		err = reader.read(logs, func([]byte) error { return nil })
	}
	synced, _ := readWitness(j.disk, j.options.Dir)
	switch {
	case err != nil:
		return err
	case reader.holes > 0:
		return fmt.Errorf("writes are missing from its log, although later ones are there: %w", ErrDamaged)
	case reader.reached < synced:
		return fmt.Errorf("it ends at sync point %d, but had reached %d: %w", reader.reached, synced, ErrDamaged)
	}
	return nil
}

// checkUnused keeps a journal that has lost its list of files from being taken for a new one.
func (j *Journal) checkUnused() error {
	names, _ := j.disk.List(j.path(datadir.Pebble)) // it may be missing
	hasTables := slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, ".sst") })
	if synced, _ := readWitness(j.disk, j.options.Dir); synced > 0 || hasTables {
		return fmt.Errorf("it has been used, but its list of files is missing: %w", ErrDamaged)
	}
	return nil
}

// openTables opens the tables for reading, and returns the paths of the logs that hold the rest.
// Pebble reads the manifest as onManifest leaves it.
func (j *Journal) openTables(options *pebble.Options, onManifest func(recordFile)) (tables *pebble.DB, logs []string, err error) {
	disk := &tablesOnly{FS: options.FS, onManifest: onManifest}
	options.FS, options.ReadOnly = disk, true
	err = j.guard(0, func() (err error) {
		tables, err = pebble.Open(j.path(datadir.Pebble), options)
		return explainOpen(err)
	})
	return tables, disk.logs, err
}

// tablesOnly shows Pebble empty logs, and notes which it asked for. It reads them only while it opens.
type tablesOnly struct {
	vfs.FS
	onManifest func(recordFile)
	logs       []string
}

func (d *tablesOnly) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	switch name := d.PathBase(path); {
	case strings.HasSuffix(name, logSuffix):
		d.logs = append(d.logs, path)
		return vfs.NewMemFile(nil), nil
	case strings.HasPrefix(name, "MANIFEST-"):
		data, err := readFile(d.FS, path)
		if err != nil {
			return nil, err
		}
		d.onManifest(recordFile{data: data})
		return vfs.NewMemFile(data), nil
	}
	return d.FS.Open(path, options...)
}
