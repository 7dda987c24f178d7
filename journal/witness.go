package journal

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/relay/relay/internal/datadir"
)

// Nothing in a log tells a damaged last batch from a torn one. So each batch holds a rising number, its
// sync point, which is written to a file of its own once the batch is synced. A journal that ends before
// this witness has lost writes that were acknowledged. The file is synced only once a second: after a
// power cut it may be behind, but it is never ahead.
const (
	witnessFile     = datadir.Witness
	witnessInterval = time.Second
)

var syncPointKey = []byte{identityPrefix, 'w'}

type witness struct {
	file vfs.File
	// point is that of the last batch, and belongs to the writer.
	point uint64
	// identity is the journal's, which is settled before the first batch.
	identity []byte
	unsynced atomic.Bool
}

func (j *Journal) syncPointIn(db *pebble.DB) (point uint64, err error) {
	r := Reader{journal: j, source: db}
	defer r.close()
	err = r.run(func() error {
		point, _ = binary.Uvarint(r.Get(syncPointKey))
		return nil
	})
	return point, err
}

func (j *Journal) openWitness() (err error) {
	j.witness.point, err = j.syncPointIn(j.db)
	if err != nil {
		return err
	}
	file, err := j.disk.OpenReadWrite(j.path(witnessFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err := j.syncDirectory(j.options.Dir); err != nil {
		return errors.Join(err, file.Close())
	}
	j.witness.file = file
	return nil
}

// stamp gives a batch the next sync point.
func (w *witness) stamp(batch *pebble.Batch) (point uint64, err error) {
	w.point++
	return w.point, batch.Set(syncPointKey, binary.AppendUvarint(nil, w.point), nil)
}

// tellWitness is called once a batch is synced.
func (j *Journal) tellWitness(point uint64) {
	if j.witness.identity == nil {
		j.witness.identity = j.identity.encode()
	}
	data := append(binary.BigEndian.AppendUint64(make([]byte, 0, 128), point), j.witness.identity...)
	// The batch is safe whatever becomes of this write, and the next sync tells of a failing disk.
	_, _ = j.witness.file.WriteAt(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), 0)
	j.witness.unsynced.Store(true)
}

func (j *Journal) keepWitnessSynced(ctx context.Context) { every(ctx, witnessInterval, j.syncWitness) }

func (j *Journal) syncWitness() {
	if !j.witness.unsynced.Swap(false) {
		return
	}
	if err := j.witness.file.SyncData(); err != nil {
		j.witness.unsynced.Store(true)
		j.options.Log.Warn().Err(err).Msg("the journal could not note how far it is synced")
	}
}

// readWitness returns the sync point, and a spare copy of the journal's identity. A file that is missing
// or torn proves nothing.
func readWitness(disk vfs.FS, dir string) (point uint64, identity []byte) {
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
