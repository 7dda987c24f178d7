package journal

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble can take damage in its newest log for a torn tail, and open without what followed. So once a
// second, and at Close, the journal writes a rising number, and when that is synced tells a file of
// its own. A journal that opens behind this witness has lost writes that were acknowledged.
const (
	witnessFile     = "synced"
	witnessInterval = time.Second
	// evidenceDirectory keeps the logs that Open has read until the witness agrees, since Pebble deletes them.
	evidenceDirectory = "replayed"
)

var witnessKey = []byte{identityPrefix, 'w'}

// ErrDamaged is wrapped by the error of a journal that has lost or spoilt something that was synced. See Salvage.
var ErrDamaged = errors.New(`the journal is damaged; "relay journal verify" says what is left`)

type witness struct {
	// commits counts the writer's batches, and told those that the file answers for.
	commits, told atomic.Uint64
	// telling is set while the file is being brought up to date.
	telling atomic.Bool
}

func witnessed(r *Reader) uint64 {
	number, _ := binary.Uvarint(r.Get(witnessKey))
	return number
}

func (j *Journal) tellWitness(ctx context.Context) {
	if j.witness.commits.Load() == j.witness.told.Load() || !j.witness.telling.CompareAndSwap(false, true) {
		return
	}
	defer j.witness.telling.Store(false)
	var number, commits uint64
	err := j.Update(ctx, func(tx *Tx) error {
		number, commits = witnessed(&tx.Reader)+1, j.witness.commits.Load()+1
		return tx.batch.Set(witnessKey, binary.AppendUvarint(nil, number), nil)
	})
	if err == nil {
		err = j.writeWitness(number)
	}
	if err == nil {
		j.witness.told.Store(commits)
	} else if ctx.Err() == nil && j.Err() == nil {
		j.options.Log.Warn().Err(err).Msg("the journal could not note how far it is synced")
	}
}

func (j *Journal) writeWitness(number uint64) error {
	file, err := j.disk.OpenReadWrite(j.path(witnessFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	data := append(binary.BigEndian.AppendUint64(nil, number), j.identity.encode()...)
	if _, err = file.WriteAt(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), 0); err == nil {
		err = file.SyncData()
	}
	if err == nil && j.witness.told.Load() == 0 {
		err = j.syncDirectory(j.options.Dir)
	}
	return errors.Join(err, file.Close())
}

// readWitness returns the number, and a spare copy of the journal's identity. A file that is missing
// or torn proves nothing.
func readWitness(disk vfs.FS, dir string) (number uint64, identity []byte) {
	file, err := disk.Open(disk.PathJoin(dir, witnessFile))
	if err != nil {
		return 0, nil
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 4<<10))
	end := len(data) - crc32.Size
	if err != nil || end < 8 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return 0, nil
	}
	return binary.BigEndian.Uint64(data), data[8:end]
}

// hearWitness must come before the first write, which would spoil the evidence.
func (j *Journal) hearWitness() error {
	err := j.View(func(r *Reader) error {
		synced, _ := readWitness(j.disk, j.options.Dir)
		if reached := witnessed(r); reached < synced {
			return fmt.Errorf("it ends at sync point %d, but had reached %d: %w", reached, synced, ErrDamaged)
		}
		return nil
	})
	if _, missing := j.disk.Stat(j.path(evidenceDirectory)); err != nil || errors.Is(missing, fs.ErrNotExist) {
		return err
	}
	if err := j.disk.RemoveAll(j.path(evidenceDirectory)); err != nil {
		return err
	}
	return j.syncDirectory(j.options.Dir)
}

// keepEvidence links a log that Pebble is about to replay. Without hard links, Salvage finds less.
func (j *Journal) keepEvidence(path string) (vfs.File, error) {
	if j.disk.MkdirAll(j.path(evidenceDirectory), 0o700) == nil {
		_ = j.disk.Link(path, j.path(evidenceDirectory, j.disk.PathBase(path)))
	}
	return j.disk.Open(path)
}

// replayWatcher has a say in which logs Pebble reads. It reads them only while it opens.
type replayWatcher struct {
	vfs.FS
	openLog func(path string) (vfs.File, error)
}

func (w replayWatcher) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	if strings.HasSuffix(path, logSuffix) {
		return w.openLog(path)
	}
	return w.FS.Open(path, options...)
}
