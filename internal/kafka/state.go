package kafka

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/relay/relay/internal/memory"
)

const (
	// statePartition is fixed, so that adding partitions to the state topic cannot hide a mark.
	statePartition = 0
	// scanTimeout is how long a scan waits for its next records; under a broker's quota, all of it can take
	// far longer. It outlasts another node's abandoned transaction, which hides all that follows it.
	scanTimeout = transactionTimeout + 25*time.Second
)

// stateSettings keep the state topic short: every transaction adds a mark and a commit marker to it.
func stateSettings() map[string]string {
	return map[string]string{
		"cleanup.policy":            "compact",
		"segment.bytes":             "16777216",
		"segment.ms":                "3600000",
		"min.cleanable.dirty.ratio": "0.1",
		"delete.retention.ms":       "600000",
	}
}

// A stateEntry is the value of a mark or of a barrier. Its JSON and its key are a stored format.
type stateEntry struct {
	Store string `json:"store"`
	// Run is random for each start of a node, and shows up two that run under one name.
	Run   string  `json:"run"`
	Mark  *uint64 `json:"mark,omitempty"`
	Nonce string  `json:"nonce,omitempty"`
	// Withdrawals goes with a mark; see link.Stream.
	Withdrawals uint64 `json:"withdrawals,omitempty"`
	// Disputed stands in place of a mark that two copies of one store have written.
	Disputed bool `json:"disputed,omitempty"`
	// Peer goes with the mark of a link to a peer.
	Peer *peerMark `json:"peer,omitempty"`
}

// A ledger is one link's part of the state topic.
type ledger struct {
	cluster *Cluster
	budget  *memory.Budget
	// id is the transactional id, and begins the link's keys.
	id         string
	store, run string
	// barrier is the offset up to which this run has accounted for the link's entries, or -1.
	barrier int64
	// unmarked is the barrier of this run's last reading, if no mark lay before it. A scan that meets
	// that very record is in the same log, and need not reach further back.
	unmarked *kgo.Record
}

func transactionalID(node, segment string) string {
	return "relay/" + url.PathEscape(node) + "/" + segment
}

// A semicolon in a route's name is escaped, so no route has a peer's segment.
func peerSegment(name string) string { return "peer;" + name }

// newLedger takes the link's name as one segment of a path.
func newLedger(cluster *Cluster, store Store, segment string) *ledger {
	return &ledger{cluster: cluster, budget: store.Memory(), id: transactionalID(store.Node(), segment), store: store.StoreID(), run: rand.Text(), barrier: -1}
}

func (l *ledger) markKey() string { return l.id + "/mark/" + l.store }

func (l *ledger) markRecord(mark, withdrawals uint64) *kgo.Record {
	return l.record(l.markKey(), stateEntry{Mark: &mark, Withdrawals: withdrawals})
}

func (l *ledger) dispute() *kgo.Record { return l.record(l.markKey(), stateEntry{Disputed: true}) }

func (l *ledger) record(key string, entry stateEntry) *kgo.Record {
	entry.Store, entry.Run = l.store, l.run
	value, _ := json.Marshal(entry) // Strings and a number cannot fail.
	return &kgo.Record{Topic: l.cluster.stateTopic(), Partition: statePartition, Key: []byte(key), Value: value}
}

// findings are what the state topic says of a link.
type findings struct {
	// entry holds this store's mark, and is nil if there is none.
	entry *stateEntry
	// disputed says that there is none because it could not be trusted, not because nothing was sent.
	disputed bool
	// noneEarlier says that no mark lies before the part that was scanned.
	noneEarlier bool
	// otherStore is the id of another store that has written under the link's name.
	otherStore string
	// rivalStore is the id of a store whose node has done so while this one ran. It may be this store's.
	rivalStore string
	// ofRun is the last mark that the run soughtRun has written, for this store or one that it was restored from.
	soughtRun string
	ofRun     *stateEntry
}

// mark is zero if there is none.
func (f findings) mark() uint64 {
	if f.entry == nil {
		return 0
	}
	return *f.entry.Mark
}

var errNotAMark = errors.New("something other than a mark")

// read finds the last committed mark. p has fenced its predecessors, so no later one can appear.
//
// A read_committed reader stops at anybody's open transaction, and cannot tell that from the end.
// So read commits a barrier, and believes only a scan that reaches it.
func (l *ledger) read(ctx context.Context, p *producer) (findings, error) {
	return l.readWithRun(ctx, p, "")
}

// readWithRun also looks for the last mark of a run, unless that is empty.
func (l *ledger) readWithRun(ctx context.Context, p *producer, run string) (findings, error) {
	barrier := l.record(l.id+"/barrier", stateEntry{Nonce: rand.Text()})
	if err := p.commit(nil, barrier); err != nil {
		return findings{}, err
	}
	// The mark is nearly always close to the end, so the scan starts there and reaches ever further back.
	for span := int64(1 << 10); ; span <<= 5 {
		from := max(barrier.Offset-span, 0)
		found, err := l.scan(ctx, from, barrier, run)
		if err != nil {
			return findings{}, fmt.Errorf("reading the mark from topic %q: %w", barrier.Topic, err)
		}
		complete := (found.entry != nil || found.disputed || found.noneEarlier) && (run == "" || found.ofRun != nil)
		if complete || from == 0 {
			// A copy of this store stays in evidence until an operator has given a position.
			if found.rivalStore != l.store {
				l.barrier, l.unmarked = barrier.Offset, nil
				if found.entry == nil && !found.disputed {
					l.unmarked = barrier
				}
			}
			return found, nil
		}
	}
}

func (l *ledger) scan(ctx context.Context, from int64, barrier *kgo.Record, run string) (findings, error) {
	client, err := l.cluster.openFetcher(ctx, l.budget, l.id,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{barrier.Topic: {statePartition: kgo.NewOffset().At(from)}}),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.DisableFetchSessions(),
		kgo.FetchMaxWait(250*time.Millisecond),
	)
	if err != nil {
		return findings{}, err
	}
	defer client.close()
	found := findings{soughtRun: run}
	for {
		fetches := client.pollWithin(ctx, scanTimeout)
		if err := fetches.Err(); errors.Is(err, context.DeadlineExceeded) {
			return findings{}, errors.New("timed out; another producer's open transaction on that topic may hide it")
		} else if err != nil {
			return findings{}, err
		}
		for r := range fetches.RecordsAll() {
			if r.Offset >= barrier.Offset {
				if !bytes.Equal(r.Value, barrier.Value) {
					return findings{}, errors.New("the barrier that was just committed is gone")
				}
				return found, nil
			}
			if err := l.note(&found, r); err != nil {
				return findings{}, err
			}
		}
	}
}

func (l *ledger) note(found *findings, r *kgo.Record) error {
	key := string(r.Key)
	if !strings.HasPrefix(key, l.id+"/") {
		return nil
	}
	if l.unmarked != nil && r.Offset == l.unmarked.Offset && bytes.Equal(r.Value, l.unmarked.Value) {
		found.noneEarlier = true
	}
	var entry stateEntry
	readable := json.Unmarshal(r.Value, &entry) == nil
	if key == l.markKey() {
		// A tombstone deletes the mark. Anything else that is no mark must not pass for "none".
		if r.Value != nil && (!readable || entry.Mark == nil && !entry.Disputed) {
			return fmt.Errorf("offset %d holds %w under key %q", r.Offset, errNotAMark, key)
		}
		if found.entry, found.disputed = nil, entry.Disputed; entry.Mark != nil {
			found.entry = &entry
		}
	}
	if readable && entry.Mark != nil && entry.Run == found.soughtRun {
		found.ofRun = &entry
	}
	if readable && entry.Store != l.store {
		found.otherStore = entry.Store
	}
	if readable && entry.Run != l.run && l.barrier >= 0 && r.Offset > l.barrier {
		found.rivalStore = entry.Store
	}
	return nil
}
