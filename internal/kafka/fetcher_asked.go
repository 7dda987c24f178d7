package kafka

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// noteAsked is shown each fetch request. Nothing else tells that the client has passed offsets
// that give it no record, such as those of a batch that compaction has emptied.
func (f *fetcher) noteAsked(request []byte) {
	body := kbin.Reader{Src: request}
	body.Int32() // size
	body.Int16() // key
	fetch := kmsg.FetchRequest{Version: body.Int16()}
	body.Int32()          // correlation id
	body.NullableString() // client id
	if fetch.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	if fetch.ReadFrom(body.Src) != nil {
		return // The broker cannot read it either.
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range fetch.Topics {
		for _, p := range t.Partitions {
			f.asked[p.Partition] = p.FetchOffset
		}
	}
}

// hasReached reports whether the client has handed over all of a partition's records before an offset.
func (f *fetcher) hasReached(partition int32, offset int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.asked[partition] >= offset
}
