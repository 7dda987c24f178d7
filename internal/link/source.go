package link

import "time"

// A SourceIntake is the engine as a source sees it. A source can leave a recipient's records where
// they are while that recipient has no room, and so need not wait with all the others.
type SourceIntake interface {
	Intake
	// HasRoom reports whether a good amount more would now be accepted for a recipient.
	HasRoom(source, from, to string) bool
	// Holder returns who has a recipient's name now.
	Holder(from, to string) (Holder, error)
	// LatestHolder returns the highest Holder of any name, and a channel that is closed when that may have changed.
	LatestHolder() (latest Holder, outdated <-chan struct{}, err error)
	// Recognises reports whether a message's id is stored, and whether for the same payload and group.
	Recognises(m *Submission) (known, same bool, err error)
	// ShowDeferred tells operators what the source has left for later.
	ShowDeferred(source string, deferred []Deferred)
}

// A Holder stands for the party that has a name. It rises each time that the name passes on, and so tells
// whom a record was for without its producer's clock. Zero is unknown.
type Holder int64

// FirstHolder had a name before it ever passed on.
const FirstHolder Holder = 1

// HolderSince returns the Holder who got a name at some time, in microseconds since 1970.
func HolderSince(passedOn int64) Holder { return FirstHolder + Holder(passedOn) }

// Since undoes HolderSince.
func (h Holder) Since() time.Time { return time.UnixMicro(int64(h - FirstHolder)) }

// Deferred is the records for one recipient that a source has left in Kafka.
type Deferred struct {
	To string `json:"to"`
	// Records is how many there are. It is too high if Kafka has removed some.
	Records int64 `json:"records"`
	// Oldest is the timestamp of the first, and Expires when the topic's retention ends for it, if it does.
	Oldest  time.Time `json:"oldest"`
	Expires time.Time `json:"expires,omitzero"`
}

// The keys of a source's checkpoints begin with these: how far it has read, and what it has left for later.
const (
	SourceOffsets  = "kafka/source/"
	SourceDeferred = "kafka/deferred/"
)

// BeforeLoss is the key under which a salvage leaves what a source's checkpoint held before writes were
// lost. For offsets that did not exist by then, it leaves JSON's null.
func BeforeLoss(key string) string { return "before-loss/" + key }
