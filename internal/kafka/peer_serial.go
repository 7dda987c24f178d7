package kafka

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
)

// A broker can lose the end of a partition before anybody has read it, and offsets then show nothing.
// So a writer numbers its records in each partition, and its peer starts over at a number that is missing.

// rollCallInterval is how often a writer adds a record to each partition that it has used. Without
// that, a loss would stay hidden until the partition's next message.
const rollCallInterval = 30 * time.Second

// A serial is a record's number in its partition. Numbers begin at 1 when either end's epoch changes.
// Its JSON is a stored format.
type serial struct {
	Writer string `cbor:"1,keyasint" json:"writer"`
	Reader string `cbor:"2,keyasint" json:"reader"`
	Number uint64 `cbor:"3,keyasint" json:"number"`
}

// number gives each record the next serial of its partition. Until the peer has greeted, nobody could check them.
func (m *peerMark) number(records []*kgo.Record) {
	if m.For == "" {
		return
	}
	if m.Written == nil {
		m.Written = map[int32]uint64{}
	}
	for _, r := range records {
		m.Written[r.Partition]++
		value, _ := peerEncoding.Marshal(serial{m.Epoch, m.For, m.Written[r.Partition]}) // Text and a number cannot fail.
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: headerPeerSerial, Value: value})
	}
}

// rollCall commits a greeting, in case the last was lost, and an empty record for every other partition in use.
// The first under new epochs is for all partitions, which shows the peer where the earlier epoch's records end.
func (s *peerSender) rollCall(ctx context.Context) error {
	own, err := s.ownGreeting()
	if err != nil {
		return err
	}
	records := []*kgo.Record{s.announce(own)}
	for partition := range s.destination.allPartitions {
		first := s.state.For != "" && len(s.state.Written) == 0
		if partition != newsPartition && (first || s.state.Written[partition] > 0) {
			r := s.empty(peerHead{})
			r.Partition = partition
			records = append(records, r)
		}
	}
	return s.commit(ctx, records)
}

// empty returns a record that every release takes for one without outcomes.
func (s *peerSender) empty(head peerHead) *kgo.Record {
	noOutcomes, _ := peerEncoding.Marshal([]hop.Outcome{}) // An empty array cannot fail.
	head.Outcomes = true
	return s.news(head, noOutcomes)
}

// lastSerials holds the last serial that was read in each partition. Its JSON is a stored format.
type lastSerials map[int32]serial

// follow notes a record's serial, and returns a *breach if that is not the next one. It passes over
// records for another epoch, and those of releases that number nothing.
func (last lastSerials) follow(r *kgo.Record, epoch string) error {
	var got serial
	if peerDecoding.Unmarshal(header(r, headerPeerSerial), &got) != nil || got.Reader != epoch {
		return nil
	}
	want := serial{got.Writer, epoch, 1}
	if before := last[r.Partition]; before.Writer == got.Writer && before.Reader == epoch {
		want.Number = before.Number + 1
	}
	if got != want {
		return &breach{fmt.Sprintf("%s has number %d where %d was due: Kafka has lost records", describeRecord(r), got.Number, want.Number), lostInKafka}
	}
	last[r.Partition] = got
	return nil
}

// writers returns the epochs that have the last record of some partition.
func (last lastSerials) writers() map[string]bool {
	writers := map[string]bool{}
	for _, s := range last {
		writers[s.Writer] = true
	}
	return writers
}

// checkSerials returns the checkpoint that passes records, or a *breach if any before them is missing.
// ended are the writer's epochs that have now been followed by another in every partition.
func (in *peerReceiver) checkSerials(records []*kgo.Record) (passed link.Checkpoint, ended []string, err error) {
	last := lastSerials{}
	stored, err := loadCheckpoint(in.store, in.key("serials"), &last)
	if err != nil {
		return passed, nil, err
	}
	writers := last.writers()
	for _, r := range records {
		if err := last.follow(r, in.epoch); err != nil {
			return passed, nil, err
		}
		writers[last[r.Partition].Writer] = true
	}
	remaining := last.writers()
	for writer := range writers {
		if writer != "" && !remaining[writer] {
			ended = append(ended, writer)
		}
	}
	encoded, _ := json.Marshal(last) // Text and numbers cannot fail.
	return link.Checkpoint{Key: in.key("serials"), Old: stored, New: encoded}, ended, nil
}

// isBetweenEpochs reports whether an outcome may answer another epoch of the peer's than the one for which it
// would be numbered, and which then could not miss it. Messages can overtake their greeting, in another partition.
// It ends once the new epoch's first roll call has been read, and its greeting taken up.
func (s *peerSender) isBetweenEpochs() (bool, error) {
	last := lastSerials{}
	if _, err := loadCheckpoint(s.peer.store, s.peer.key("serials"), &last); err != nil {
		return false, err
	}
	for _, read := range last {
		if read.Reader == s.state.Epoch && read.Writer != s.far.Epoch {
			return true, nil
		}
	}
	// A released node numbers nothing, and shows a new epoch only by its greeting.
	far, _, err := s.peer.farGreeting()
	if err != nil || far.Epoch == s.far.Epoch {
		return false, err
	}
	s.peer.noteGreeting()
	return true, nil
}
