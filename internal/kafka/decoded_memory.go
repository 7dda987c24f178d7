package kafka

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The client takes so much memory for each record and header that it decodes, besides their bytes.
const recordMemory, headerMemory = 200, 48

// plainMemory is what the client will take for the records and headers of an answer's uncompressed batches.
func plainMemory(answer []byte, version int16) (size int64) {
	response := kmsg.FetchResponse{Version: version}
	body := kbin.Reader{Src: answer}
	body.Int32() // correlation id
	if response.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	if response.ReadFrom(body.Src) != nil {
		return 0 // The client cannot read it either.
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			size += plainMemoryOfBatches(p.RecordBatches)
		}
	}
	return size
}

func plainMemoryOfBatches(batches []byte) (size int64) {
	// A batch begins with its offset and its length, which does not count those two.
	const lengthEnd, compressionBits = 12, 0b111
	var batch kmsg.RecordBatch
	// The last batch may be cut off, and is then not decoded.
	for batch.ReadFrom(batches) == nil && batch.Magic == 2 {
		if batch.Attributes&compressionBits == 0 {
			size += decodedMemory(batch.Records)
		}
		batches = batches[lengthEnd+batch.Length:]
	}
	return size
}

// decodedMemory is what the client will take for the records and headers of an unpacked batch.
func decodedMemory(batch []byte) (size int64) {
	all := kbin.Reader{Src: batch}
	for len(all.Src) > 0 {
		record := kbin.Reader{Src: all.VarintBytes()}
		record.Int8()        // attributes
		record.Varlong()     // timestamp
		record.Varint()      // offset
		record.VarintBytes() // key
		record.VarintBytes() // value
		headers := max(record.VarintArrayLen(), 0)
		// The headers' names are copied.
		size += recordMemory + int64(headers)*headerMemory + int64(len(record.Src))
	}
	return size
}
