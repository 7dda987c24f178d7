package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/record"
)

// The form of Pebble's logs: blocks, each beginning with a chunk whose header names its log.
const (
	logSuffix    = ".log"
	logBlockSize = 32 << 10
	logNumberAt  = 7
)

// replayLogs applies every batch that can still be read, in order. Those that a failed Open has
// already moved into tables come again, which does no harm: nothing was written after them.
func (s *salvage) replayLogs() error {
	disk := s.source.disk
	evidence, _ := disk.List(s.source.path(evidenceDirectory)) // there is none unless an Open has failed
	for _, name := range evidence {
		s.logs = append(s.logs, s.source.path(evidenceDirectory, name))
	}
	byNumber := map[uint64]string{}
	for _, path := range s.logs {
		if number, err := strconv.ParseUint(strings.TrimSuffix(disk.PathBase(path), logSuffix), 10, 64); err == nil {
			byNumber[number] = path
		}
	}
	var next pebble.SeqNum
	lostStart := false
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		file, err := disk.Open(byNumber[number])
		if err != nil {
			return err
		}
		// A log is about as large as a memtable.
		log, err := io.ReadAll(file)
		if _ = file.Close(); err != nil {
			return err
		}
		batches, intactStart := readBatches(log, number)
		lostStart = lostStart || !intactStart
		for _, repr := range batches {
			header, ok := batchrepr.ReadHeader(repr)
			if !ok || header.Count == 0 || header.SeqNum < next {
				continue
			}
			if next == 0 && lostStart || next != 0 && header.SeqNum > next {
				s.Holes++
			}
			next = header.SeqNum + pebble.SeqNum(header.Count)
			batch := s.target.db.NewBatch()
			if err := batch.SetRepr(repr); err != nil {
				return err
			}
			if err := batch.Commit(pebble.NoSync); err != nil {
				return err
			}
		}
	}
	return nil
}

// readBatches returns a log's whole records. After damage it goes on at the next block.
func readBatches(log []byte, number uint64) (batches [][]byte, intactStart bool) {
	for start := 0; start+logNumberAt+4 <= len(log); start += logBlockSize {
		// A reused log ends in the blocks of an older one.
		if start > 0 && binary.LittleEndian.Uint32(log[start+logNumberAt:]) != uint32(number) {
			continue
		}
		records, whole := newLogReader(record.NewReader, bytes.NewReader(log[start:]), number), 0
		for {
			next, err := records.Next()
			var batch []byte
			if err == nil {
				batch, err = io.ReadAll(next)
			}
			if intactStart = intactStart || start == 0 && (err == nil || errors.Is(err, io.EOF)); err != nil {
				break
			}
			batches, whole = append(batches, batch), int(records.Offset())
		}
		start += max(whole-1, 0) / logBlockSize * logBlockSize
	}
	return batches, intactStart || len(log) == 0
}

// newLogReader exists because the type of a log's number is internal to Pebble.
func newLogReader[N ~uint64](open func(io.Reader, N) *record.Reader, r io.Reader, number uint64) *record.Reader {
	return open(r, N(number))
}
