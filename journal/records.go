package journal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"iter"
)

// Pebble's logs and its manifest are records, cut into chunks that never cross the end of a block.
// Pebble's own reader ends at the first chunk that is not sound. This one goes on, to see what follows.
const (
	blockSize = 32 << 10
	// The header of a chunk has a checksum, a length, a type and, in a log, the log's number.
	lengthAt, typeAt, logNumberAt = 4, 6, 7
	longestHeader                 = 19
)

// Each size of header has four types of chunk, in the order of these constants.
var headerSizes = [...]int{7, 11, longestHeader}

const (
	onlyChunk = iota
	firstChunk
	middleChunk
	lastChunk
	chunkKinds
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A recordFile is the content of a log or a manifest.
type recordFile struct {
	data []byte
	// logNumber is zero for a manifest. A reused log ends in the chunks of an older one.
	logNumber uint32
}

type chunk struct {
	kind, end int
	data      []byte
}

func endOfBlock(at int) int { return (at/blockSize + 1) * blockSize }

// chunkAt returns the chunk that begins at an offset, if a sound one does.
func (f recordFile) chunkAt(at int) (c chunk, sound bool) {
	rest := f.data[at:min(endOfBlock(at), len(f.data))]
	if len(rest) <= typeAt || rest[typeAt] == 0 || int(rest[typeAt]) > chunkKinds*len(headerSizes) {
		return c, false
	}
	header := headerSizes[(rest[typeAt]-1)/chunkKinds]
	size := header + int(binary.LittleEndian.Uint16(rest[lengthAt:]))
	if size > len(rest) {
		return c, false
	}
	var logNumber uint32
	if header > logNumberAt {
		logNumber = binary.LittleEndian.Uint32(rest[logNumberAt:])
	}
	if logNumber != f.logNumber || checksum(rest[typeAt:size]) != binary.LittleEndian.Uint32(rest) {
		return c, false
	}
	return chunk{kind: int(rest[typeAt]-1) % chunkKinds, end: at + size, data: rest[header:size]}, true
}

// checksum is the masked CRC that Pebble has from LevelDB.
func checksum(data []byte) uint32 {
	sum := crc32.Checksum(data, castagnoli)
	return (sum>>15 | sum<<17) + 0xa282ead8
}

// skipPadding passes over the zeros that end a block in which no other chunk fits.
func (f recordFile) skipPadding(at int) int {
	end := endOfBlock(at)
	if end-at < longestHeader && end <= len(f.data) && len(bytes.TrimLeft(f.data[at:end], "\x00")) == 0 {
		return end
	}
	return at
}

// A soundRecord is whole. The next one begins at end, unless there is damage between them.
type soundRecord struct {
	data       []byte
	start, end int
}

// records yields every sound record, wherever it lies.
func (f recordFile) records() iter.Seq[soundRecord] {
	return func(yield func(soundRecord) bool) {
		var begun *soundRecord
		for at := 0; at < len(f.data); {
			c, sound := f.chunkAt(at)
			switch {
			case !sound:
				begun = nil
				at++
				continue
			case c.kind == onlyChunk || c.kind == firstChunk:
				begun = &soundRecord{data: bytes.Clone(c.data), start: at}
			case begun != nil:
				begun.data = append(begun.data, c.data...)
			}
			at = f.skipPadding(c.end)
			if begun != nil && (c.kind == onlyChunk || c.kind == lastChunk) {
				begun.end = at
				if !yield(*begun) {
					return
				}
				begun = nil
			}
		}
	}
}

// hasHole reports whether a sound record follows damage.
func (f recordFile) hasHole() bool {
	end := 0
	for r := range f.records() {
		if r.start > end {
			return true
		}
		end = r.end
	}
	return false
}

// mend puts right each chunk in which one bit has flipped, up to the first that is worse off. It returns how many it changed.
func (f recordFile) mend() (mended int) {
	for at := 0; at < len(f.data); {
		if c, sound := f.chunkAt(at); sound {
			at = f.skipPadding(c.end)
		} else if f.mendChunk(at) {
			mended++
		} else {
			break
		}
	}
	return mended
}

func (f recordFile) mendChunk(at int) bool {
	for i := at; i < min(endOfBlock(at), len(f.data)); i++ {
		for bit := range 8 {
			f.data[i] ^= 1 << bit
			if _, sound := f.chunkAt(at); sound {
				return true
			}
			f.data[i] ^= 1 << bit
		}
	}
	return false
}
