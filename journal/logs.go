package journal

import (
	"bytes"
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const logSuffix = ".log"

// A logReader goes through the batches that are not yet in tables, and finds where some are missing.
//
// The writer begins a batch only once the one before is synced. So a power cut can tear only the last,
// in whatever order its pages reach the disk, and whatever precedes a sound batch had been synced.
type logReader struct {
	disk vfs.FS
	// reached is the highest sync point so far. It begins as that of the tables.
	reached uint64
	// holes counts the places where batches are missing, although later ones are there.
	holes int
	// next is Pebble's number for the next write, and zero before the first batch.
	next pebble.SeqNum
	// unsure says that damage may have taken the tables' sync point.
	unsure bool
}

// read hands every sound batch of the logs to visit, in order.
func (l *logReader) read(paths []string, visit func(batch []byte) error) error {
	byNumber := map[uint64]string{}
	for _, path := range paths {
		if number, err := strconv.ParseUint(strings.TrimSuffix(l.disk.PathBase(path), logSuffix), 10, 64); err == nil {
			byNumber[number] = path
		}
	}
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		// A log is about as large as a memtable.
		data, err := readFile(l.disk, byNumber[number])
		if err == nil {
			err = l.readLog(recordFile{data, uint32(number)}, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *logReader) readLog(log recordFile, visit func(batch []byte) error) error {
	end := 0
	for r := range log.records() {
		header, ok := batchrepr.ReadHeader(r.data)
		skipped := r.start - end
		// A payload in a torn batch can look like a batch. A real one continues the numbers, which
		// have risen by less than the bytes between the two.
		if !ok || header.SeqNum < l.next || skipped > 0 && end > 0 && header.SeqNum > l.next+pebble.SeqNum(skipped) {
			continue
		}
		point := syncPointOf(r.data)
		if skipped > 0 || l.next != 0 && header.SeqNum > l.next || point > l.reached+1 && !l.unsure {
			l.holes++
		}
		end = r.end
		l.next = header.SeqNum + pebble.SeqNum(header.Count)
		l.reached = max(l.reached, point)
		l.unsure = l.unsure && point == 0
		if err := visit(r.data); err != nil {
			return err
		}
	}
	return nil
}

// syncPointOf returns zero for a batch without one. In format 1 only about one a second has one.
func syncPointOf(batch []byte) (point uint64) {
	for writes := batchrepr.Read(batch); ; {
		kind, key, value, ok, err := writes.Next()
		if !ok || err != nil {
			return point
		}
		if kind == pebble.InternalKeyKindSet && bytes.Equal(key, syncPointKey) {
			point, _ = binary.Uvarint(value)
		}
	}
}

func readFile(disk vfs.FS, path string) ([]byte, error) {
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(file, data)
	return data, err
}
