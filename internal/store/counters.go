package store

// A Counter names one of the journal's counters.
type Counter string

// The node's own counters.
const (
	// Positions numbers all messages in the order in which they became deliverable.
	Positions Counter = "position"
	// HeldLanes and WatchedIdentities spare the usual message a look-up while they are zero.
	HeldLanes         Counter = "held"
	WatchedIdentities Counter = "watched"
	DeadLetters       Counter = "dead"
	// RetainedBytes is about how much space the retained records would give back.
	RetainedBytes Counter = "retained-bytes"
	// RevivedIdentities rises whenever an id that could have been forgotten is in use again.
	RevivedIdentities Counter = "revived"

	// PauseLinks, if not zero, has every last-hop link and source paused when the engine next opens.
	PauseLinks Counter = "pause"

	retainedNumbers Counter = "retained"
)

// PauseRestored is the value of PauseLinks after a restore. Any other stands for a salvage.
const PauseRestored = 2

// Tail is the last number that the queue gave out.
func (q Queue) Tail() Counter { return Counter("tail/" + q) }

// Cursor is a number up to which the queue holds nothing unsettled. It may lag.
func (q Queue) Cursor() Counter { return Counter("cursor/" + q) }

// Departed counts the queue's messages that were settled or taken out.
func (q Queue) Departed() Counter { return Counter("departed/" + q) }

// Mark is the number up to which a stream's far end is known to hold everything.
func (q Queue) Mark() Counter { return Counter("mark/" + q) }

// HighestMark is the highest that Mark has been. It is ahead of Mark only after a rewind.
func (q Queue) HighestMark() Counter { return Counter("highest/" + q) }

// Offered is the highest number that a stream's far end may hold.
func (q Queue) Offered() Counter { return Counter("offered/" + q) }

// Exposed is the highest number that was in doubt at a rewind, and so never resolved.
func (q Queue) Exposed() Counter { return Counter("exposed/" + q) }

// Withdrawals counts how often a stream has taken back what it had offered.
func (q Queue) Withdrawals() Counter { return Counter("withdrawals/" + q) }

// InSequence is 1 if a queue's peer has asked for numbered messages only in their turn.
func (q Queue) InSequence() Counter { return Counter("in-sequence/" + q) }

// Usage is the unsettled bytes charged to an account.
func Usage(account string) Counter { return Counter("usage/" + account) }

// Remembered is the bytes of the ids that are charged to an account.
func Remembered(account string) Counter { return Counter("remembered/" + account) }

// Accepted numbers a sender's messages, for a window that counts.
func Accepted(from string) Counter { return Counter("accepted/" + from) }

// FileReferences counts what needs a payload file: unsettled records, retained ones, and fragments.
func FileReferences(name string) Counter { return Counter("file/" + name) }

// Count returns a counter's value.
func (r Reader) Count(c Counter) uint64 { return uint64(max(r.raw.Count(string(c)), 0)) }

// Add changes a counter and returns its new value.
func (t Tx) Add(c Counter, delta int64) uint64 { return uint64(max(t.tx.Add(string(c), delta), 0)) }

// SetCount gives a counter a value.
func (t Tx) SetCount(c Counter, value uint64) { t.Add(c, int64(value)-t.raw.Count(string(c))) }
